//! A revision whose files were damaged.

use std::fs;

use super::scene::*;
use crate::delivery::scene::{NAME, issued_web, require_root};
use crate::harness::*;
use crate::monitoring::status::as_nobody;

#[test]
fn a_leaf_that_has_lost_every_copy_of_its_chain_is_replaced() {
    let pebble = Pebble::start();
    for is_store_lost in [false, true] {
        let host = Host::with_web(&pebble);
        host.renew();
        for file in ["1/meta.json", "1/chain.pem", "1/fullchain.pem"] {
            host.write(host.file("web", file), "");
        }
        if is_store_lost {
            fs::remove_dir_all(host.state("store")).unwrap();
        }

        host.run(&["status"]).expect_code(1);
        host.renew();

        Certificate::assert_chain(&host.file("web", "fullchain.pem"), &pebble.root());
    }
    assert_eq!(pebble.orders(), 4);
}

#[test]
fn copies_that_agree_on_a_shorter_chain_are_not_believed() {
    let ca = PrivateCa::new();
    let host = buyer();
    let whole = ca.give(&host);
    host.renew();

    host.write(host.file("web", "1/meta.json"), "");
    host.write(host.file("web", "1/chain.pem"), "");
    host.write(host.file("web", "1/fullchain.pem"), host.leaf("web").pem);

    host.run(&["status"]).expect_code(1);
    host.renew();
    assert_eq!(installed(&host), whole);
}

#[test]
fn another_user_does_not_call_a_key_healthy_that_was_emptied_or_overwritten() {
    require_root();
    for key in [String::new(), Party::site(&[NAME]).key()] {
        let host = issued_web("");
        let status = || as_nobody(&host, &["status"]);
        status().expect_success();

        host.write(host.file("web", "1/privkey.pem"), key);
        status().expect_code(1).expect_text("key");

        host.renew();
        status().expect_success();
    }
}

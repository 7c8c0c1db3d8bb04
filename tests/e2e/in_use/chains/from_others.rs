//! What another client has left behind, and what another host of a fleet has got.

use super::scene::*;
use crate::delivery::scene::{DAYS, NAME, assert_error};
use crate::fleet::etcd::{Etcd, Release};
use crate::fleet::scene::{Balancing, Member, WEB, balancer};
use crate::harness::*;
use crate::switching::clients::{OLD, lego};

#[test]
fn an_imported_chain_is_put_in_order_and_renewed_if_it_has_expired() {
    let pebble = Pebble::start();
    let ca = PrivateCa::new();
    let valid = ca.sub_for(900);

    for has_valid_copy in [true, false] {
        let host = Host::new();
        host.configure(&pebble, "");
        let options = format!(
            "--http --http.port 127.0.0.1:{} -d {NAME}",
            pebble.http_port
        );
        lego(&host, &pebble, &options, "run");
        let file = format!("{OLD}/certificates/{NAME}.crt");
        let mut chain = ca.root_pem() + &ca.sub.reissue(&Certificate::read(host.path(&file)));
        chain += &ca.sub_for(-1);
        if has_valid_copy {
            chain += &valid;
        }
        host.write(&file, chain);

        host.run(&["import", "lego", OLD]);

        if has_valid_copy {
            host.assert_state(NAME, "ok");
            assert!(host.read(host.file(NAME, "chain.pem")).starts_with(&valid));
        } else {
            assert_error(&host.assert_state(NAME, "expired"), &["Private Sub"]);
            host.renew();
            host.assert_issued_by(NAME, &pebble);
        }
    }
}

#[test]
fn a_host_does_not_take_the_fleets_certificate_once_its_intermediate_has_expired() {
    let pebble = Pebble::start();
    let etcd = Etcd::start(Release::System, 1);
    let members: [_; 2] = Member::several(&pebble, &etcd, WEB);
    let _haproxy = balancer(&pebble, &members, Balancing::Retrying);
    let [first, mut second] = members;
    let ca = PrivateCa::new();
    send(&pebble, move |real| ca.sub.reissue(real) + &ca.sub_for(40));
    first.renew();

    pebble.proxy.clear();
    second.host.set_clock(41 * DAYS);
    second.renew();

    second.assert_issued_by("web", &pebble);
    assert_eq!((second.revision("web"), pebble.issued()), (1, 2));
}

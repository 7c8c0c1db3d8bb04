//! `add --dry-run` and `add --key-type`.

use x509_parser::public_key::PublicKey;

use super::sites::{NAME, add_site, assert_served};
use crate::harness::files_under;
use crate::web_servers::scene::Scene;

with_both!(
    a_dry_run_changes_and_orders_nothing,
    the_key_type_is_declared_and_served
);

fn a_dry_run_changes_and_orders_nothing(scene @ Scene { stock, host, ca }: &Scene<'_>) {
    add_site(stock, &[NAME]);
    stock.start();
    let tree = stock.tree();
    let files = files_under(&host.path(""));

    scene
        .add("web", &[NAME, "--redirect", "--dry-run"])
        .expect_success()
        .expect_text("[certificate.web]")
        .expect_text("redirect = true")
        .expect_text("\n+++ /etc/")
        .expect_text("certs/web/current/privkey.pem");
    host.run(&["add", &format!("--{}", stock.name()), "--all", "--dry-run"])
        .expect_success()
        .expect_text(&format!("certs/{NAME}/current/privkey.pem"));
    scene
        .add("web", &["exmaple.test", "--dry-run"])
        .expect_code(2)
        .expect_text("no site for exmaple.test");

    stock.assert_tree(&tree);
    assert_eq!(files_under(&host.path("")), files);
    assert!(!host.path("state").exists());
    assert_eq!((ca.accounts(), ca.orders(), stock.reloads()), (0, 0, 0));
}

fn the_key_type_is_declared_and_served(scene @ Scene { stock, host, .. }: &Scene<'_>) {
    add_site(stock, &[NAME]);
    stock.start();

    scene
        .add("web", &[NAME, "--key-type", "rsa-2048"])
        .expect_success();

    let declaration = host.read("conf.d/web.toml");
    assert!(
        declaration.contains("key_type = \"rsa-2048\""),
        "{declaration}"
    );
    let is_rsa = host
        .leaf("web")
        .inspect(|leaf| matches!(leaf.public_key().parsed(), Ok(PublicKey::RSA(_))));
    assert!(is_rsa);
    assert_served(scene, NAME, "web");
}

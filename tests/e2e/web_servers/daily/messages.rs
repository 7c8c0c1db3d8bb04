//! What `sites`, `status` and `attach` print can be pasted into a shell.

use std::fs;

use super::printed::{follow_advice, printed_commands, run_line};
use super::sites::{NAME, WWW, add_site, assert_served, edit, https_page, reload_until};
use crate::web_servers::scene::Scene;

with_both!(
    sites_prints_the_command_for_each_site,
    sites_prints_accept_terms_on_a_fresh_host,
    the_advice_issues_a_certificate_and_restores_a_rewritten_site,
    the_advice_refreshes_a_copy,
    the_diff_of_attach_applies_with_patch,
);

fn sites_prints_the_command_for_each_site(scene @ Scene { stock, host, .. }: &Scene<'_>) {
    add_site(stock, &[NAME, WWW]);
    add_site(stock, &["blog.test"]);
    stock.start();

    let sites = host
        .run(&["sites"])
        .expect_success()
        .expect_text("\n  for HTTPS, run: certkeeper add ");
    let commands = follow_advice(host, &sites);

    assert_eq!(commands.len(), 2, "{commands:?}");
    assert_served(scene, NAME, NAME);
    assert_served(scene, WWW, NAME);
    assert_served(scene, "blog.test", "blog.test");
    let sites = host.run(&["sites"]).expect_success();
    assert!(printed_commands(&sites.text()).is_empty(), "{sites}");
}

fn sites_prints_accept_terms_on_a_fresh_host(scene @ Scene { stock, host, ca }: &Scene<'_>) {
    let without_issuer = format!("state_dir = {:?}\n", host.path("state"));
    host.write("config.toml", without_issuer);
    add_site(stock, &[NAME]);
    stock.start();

    let sites = host.run(&["sites"]).expect_success();
    let commands = printed_commands(&sites.text());

    assert_eq!(commands.len(), 1, "{sites}");
    assert!(commands[0].contains(" --accept-terms"), "{sites}");
    // Without these options, the command would go to Let's Encrypt.
    let test_ca = format!("--issuer {} --ca-file {:?}", ca.directory(), ca.ca_file());
    run_line(host, &format!("{} {test_ca}", commands[0])).expect_success();
    assert_served(scene, NAME, NAME);
}

fn the_advice_issues_a_certificate_and_restores_a_rewritten_site(
    scene @ Scene { stock, host, .. }: &Scene<'_>,
) {
    let file = add_site(stock, &[NAME]);
    let original = stock.read(&file);
    scene.declare("web", NAME);
    stock.start();

    follow_advice(host, &host.run(&["attach"]).expect_success());
    assert_served(scene, NAME, "web");

    fs::write(&file, original).unwrap();
    follow_advice(host, &host.run(&["status"]).expect_code(1));

    assert_served(scene, NAME, "web");
    assert_eq!(host.assert_state("web", "ok")["verified"], true);
}

fn the_advice_refreshes_a_copy(scene @ Scene { stock, host, .. }: &Scene<'_>) {
    // The wildcard is not covered, so nginx needs a copy too.
    let file = add_site(stock, &[NAME, "*.other.test"]);
    stock.start();
    scene.add("web", &[NAME]).expect_success();
    edit(&file, "/var/www/site", "/var/www/app");
    reload_until(stock, NAME, "app");

    let status = host
        .run(&["status"])
        .expect_success()
        .expect_text("has changed since it was copied");
    let commands = follow_advice(host, &status);

    assert_eq!(commands, ["certkeeper attach web"]);
    assert_eq!(https_page(scene, NAME), "app");
    let status = host.run(&["status"]).expect_success();
    assert!(printed_commands(&status.text()).is_empty(), "{status}");
}

fn the_diff_of_attach_applies_with_patch(scene @ Scene { stock, host, .. }: &Scene<'_>) {
    add_site(stock, &[NAME]);
    let enabled = format!("sites-enabled/{NAME}.conf");
    stock.start();
    scene.add("web", &[NAME]).expect_success();
    let attached = stock.read(&enabled);
    host.run(&["detach"]).expect_success();
    assert_ne!(stock.read(&enabled), attached);

    let line = "certkeeper attach --dry-run | patch -p0 --follow-symlinks -d / --fuzz 0";
    run_line(host, line).expect_success();

    assert_eq!(stock.read(&enabled), attached);
    stock.test().expect_success();
}

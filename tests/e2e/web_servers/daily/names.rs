//! A site gains a name.

use std::fs;

use super::printed::{follow_advice, printed_commands};
use super::sites::{NAME, WWW, add_site, add_www, assert_served, edit, reload_until};
use crate::harness::{Host, Pebble};
use crate::switching::clients::{OLD, certbot};
use crate::web_servers::scene::Scene;

/// Lines of the operator's in a declaration.
const OWN_LINES: &str = "# Asked for by the shop team.\nrenew_before = \"20d\" # not later\n";

with_both!(
    a_first_word_that_is_a_name_of_the_site_is_certified,
    a_name_that_the_certificate_lacks_is_told_with_its_command,
    a_name_that_the_server_has_not_loaded_fails_no_validation,
    a_name_that_fails_leaves_the_site_as_it_was,
);

fn a_first_word_that_is_a_name_of_the_site_is_certified(
    scene @ Scene { stock, host, .. }: &Scene<'_>,
) {
    add_site(stock, &[NAME, WWW]);
    stock.start();

    scene.add(NAME, &[WWW]).expect_success();

    assert_eq!(host.leaf(NAME).names, [NAME, WWW]);
    assert_served(scene, NAME, NAME);
    assert_served(scene, WWW, NAME);
}

fn a_name_that_the_certificate_lacks_is_told_with_its_command(
    scene @ Scene { stock, host, ca }: &Scene<'_>,
) {
    let file = add_site(stock, &[NAME]);
    stock.start();
    scene.add("web", &[NAME]).expect_success();
    host.write("conf.d/web.toml", host.read("conf.d/web.toml") + OWN_LINES);
    let declaration = host.read("conf.d/web.toml");
    add_www(stock, &file);
    reload_until(stock, WWW, "site");

    let resolver = ca.dns.address.to_string();
    let reports: [&[&str]; 3] = [
        &["status"],
        &["doctor", "--resolver", &resolver],
        &["sites"],
    ];
    let expand = format!("certkeeper add web {WWW} --expand");
    for report in reports {
        let output = host.run(report).expect_success().expect_text("lacks");
        let commands = printed_commands(&output.text());
        assert!(commands.contains(&expand), "{output}");
    }

    follow_advice(host, &host.run(&["status"]));

    assert_served(scene, NAME, "web");
    assert_served(scene, WWW, "web");
    assert_only_names_differ(&declaration, &host.read("conf.d/web.toml"));
    for report in reports {
        let output = host.run(report).expect_success();
        assert!(!output.text().contains("lacks"), "{output}");
    }
}

fn a_name_that_the_server_has_not_loaded_fails_no_validation(
    scene @ Scene { stock, ca, .. }: &Scene<'_>,
) {
    let file = add_site(stock, &[NAME]);
    stock.start();
    scene.add("web", &[NAME]).expect_success();
    add_www(stock, &file);

    scene.add("web", &[NAME, WWW, "--replace"]).expect_success();

    assert_eq!((ca.orders(), ca.failed_validations()), (2, 0));
    assert_served(scene, WWW, "web");
}

fn a_name_that_fails_leaves_the_site_as_it_was(scene @ Scene { stock, host, ca }: &Scene<'_>) {
    let file = add_site(stock, &[NAME]);
    stock.start();
    scene.add("web", &[NAME]).expect_success();
    add_www(stock, &file);
    reload_until(stock, WWW, "site");
    ca.dns.servfail(WWW);
    let tree = stock.tree();
    let declaration = host.read("conf.d/web.toml");

    let attempts: [&[&str]; 2] = [&[NAME, WWW, "--replace"], &[WWW, "--expand"]];
    for arguments in attempts {
        let output = scene
            .add("web", arguments)
            .expect_code(1)
            .expect_text("put back");

        assert!(!output.text().contains("certkeeper detach"), "{output}");
        stock.assert_tree(&tree);
        assert_eq!(host.read("conf.d/web.toml"), declaration);
        assert_served(scene, NAME, "web");
        host.assert_state("web", "ok");
    }
}

#[test]
fn expand_keeps_the_rest_of_an_imported_file() {
    let ca = Pebble::start();
    let host = Host::new();
    host.configure(&ca, "");
    certbot(&host, &ca, &format!("certonly --standalone -d {NAME}"), &[]);
    host.run(&["import", "certbot", OLD]).expect_success();
    let file = host.path(format!("conf.d/{NAME}.toml"));
    edit(&file, "\nnames = ", &format!("\n{OWN_LINES}names = "));
    let declaration = fs::read_to_string(&file).unwrap();

    host.run(&["add", NAME, WWW, "--expand"]).expect_success();
    host.renew();

    assert_eq!(host.leaf(NAME).names, [NAME, WWW]);
    assert_only_names_differ(&declaration, &host.read(&file));
}

#[track_caller]
fn assert_only_names_differ(before: &str, after: &str) {
    let is_kept = |line: &&str| !line.starts_with("names = ");
    assert_eq!(
        after.lines().filter(is_kept).collect::<Vec<_>>(),
        before.lines().filter(is_kept).collect::<Vec<_>>()
    );
}

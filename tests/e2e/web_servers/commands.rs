use std::fs;

use super::scene::{Scene, write_pair};
use super::stock::{Server, with_stock};
use crate::harness::{served, wait_until};

const NAME: &str = "example.test";

/// Runs each check with both servers.
macro_rules! with_both {
    ($($check:ident),* $(,)?) => {
        mod nginx { $(#[test] fn $check() { super::with_stock(super::Server::Nginx, |it| super::$check(&super::Scene::new(it))); })* }
        mod apache { $(#[test] fn $check() { super::with_stock(super::Server::Apache, |it| super::$check(&super::Scene::new(it))); })* }
    };
}

with_both!(
    the_stock_site_gets_https_and_a_redirect,
    renewing_three_sites_edits_nothing_and_reloads_once,
    a_site_that_is_written_again_is_reported,
    a_failed_reload_puts_everything_back,
    a_crash_at_any_step_is_taken_back,
    an_ambiguous_or_unknown_name_changes_nothing,
    a_stopped_server_can_start_before_the_first_issuance,
    an_odd_state_directory_works,
    the_shipped_snippet_wins_over_a_redirect,
);

fn the_shipped_snippet_wins_over_a_redirect(Scene { stock, host, ca }: &Scene<'_>) {
    let site = match stock.server {
        Server::Nginx => format!(
            "server {{ listen 80; server_name {NAME};\n{}\nif ($host = {NAME}) {{ return 301 https://$host; }} return 404; }}",
            include_str!("../../../config/snippets/nginx.conf")
        ),
        Server::Apache => {
            stock.enable_modules(&["proxy", "proxy_http", "rewrite"]);
            format!(
                "<VirtualHost *:80>\nServerName {NAME}\n{}\nRewriteEngine on\nRewriteRule ^ https://{NAME} [END,R=301]\n</VirtualHost>\n",
                include_str!("../../../config/snippets/apache.conf")
            )
        }
    };
    stock.add_site("site", site);
    stock.start();
    host.configure(
        ca,
        &(crate::harness::certificate("web", &[NAME]) + "[http01]\nlisten = '127.0.0.1:8402'\n"),
    );
    host.renew();
    assert_eq!(stock.get(NAME, "/").status, 301);
}

fn the_stock_site_gets_https_and_a_redirect(scene @ Scene { stock, host, .. }: &Scene<'_>) {
    let tree = stock.tree();
    stock.start();

    scene
        .add("web", &[NAME, "--redirect"])
        .expect_success()
        .expect_text("now serves it over HTTPS");

    assert_eq!(scene.https_status(NAME), 200);
    let redirect = stock.get(NAME, "/a%20b?c=d");
    assert_eq!(
        (redirect.status, redirect.headers.get("location")),
        (301, Some("https://example.test/a%20b?c=d"))
    );
    assert_eq!(stock.get("unknown.test", "/").status, 200);
    host.force("web");
    host.run(&["attach", "--redirect"])
        .expect_success()
        .expect_text("nothing was changed");
    host.run(&["files"]).expect_success().expect_text("default");
    host.run(&["detach"]).expect_success();
    stock.assert_tree(&tree);
}

fn renewing_three_sites_edits_nothing_and_reloads_once(
    scene @ Scene { stock, host, .. }: &Scene<'_>,
) {
    let names = ["a.test", "b.test", "c.test"];
    let files = names.map(|name| scene.add_plain_site(name, name));
    let original = stock.tree();
    stock.start();
    host.run(&["sites"])
        .expect_success()
        .expect_text(&format!("certkeeper add a.test a.test --{}", stock.name()));
    names
        .iter()
        .for_each(|name| drop(scene.add(name, &[name]).expect_success()));
    let (tree, reloads) = (stock.tree(), stock.reloads());

    host.run(&["renew", "--force", "--all"]).expect_success();

    stock.assert_tree(&tree);
    assert_eq!(stock.reloads(), reloads + 1);
    let sites = host.run(&["sites", "--json"]).expect_success().json();
    assert!(
        sites["sites"]
            .as_array()
            .unwrap()
            .iter()
            .any(|it| it["certificate"] == "b.test" && it["not_after"].is_string())
    );
    fs::remove_file(host.path("conf.d/a.test.toml")).unwrap();
    host.run(&["prune"])
        .expect_code(1)
        .expect_text("a.test.conf:");
    host.run(&["detach", "a.test"]).expect_success();
    host.run(&["prune"]).expect_success();
    assert_eq!(scene.https_status("b.test"), 200);
    fs::write(&files[1], format!("# mine\n{}", stock.read(&files[1]))).unwrap();
    host.run(&["detach"]).expect_success();
    fs::write(
        &files[1],
        stock.read(&files[1]).strip_prefix("# mine\n").unwrap(),
    )
    .unwrap();
    stock.assert_tree(&original);
}

fn a_site_that_is_written_again_is_reported(scene @ Scene { stock, host, .. }: &Scene<'_>) {
    let file = scene.add_plain_site("web", NAME);
    let original = stock.read(&file);
    stock.start();
    scene.add("web", &[NAME]).expect_success();

    fs::write(&file, &original).unwrap();

    host.run(&["status"])
        .expect_code(1)
        .expect_text("certkeeper attach web");
    host.run(&["doctor"])
        .expect_code(1)
        .expect_text("certkeeper attach web");
    host.run(&["renew"]).expect_code(1);
    assert_eq!(stock.read(&file), original);
    host.run(&["attach", "--dry-run"])
        .expect_success()
        .expect_text("@@")
        .expect_text("+++ /etc/");
    assert_eq!(stock.read(&file), original);
    host.run(&["attach"]).expect_success();
    assert_eq!(host.assert_state("web", "ok")["verified"], true);
}

fn a_failed_reload_puts_everything_back(scene @ Scene { stock, host, ca }: &Scene<'_>) {
    scene.add_plain_site("web", NAME);
    let tree = stock.tree();
    stock.start();
    stock.refuse_next_reload();

    scene
        .add("web", &[NAME])
        .expect_code(1)
        .expect_text("put back");

    stock.assert_tree(&tree);
    assert!(ca.orders() == 0 && !host.path("conf.d/web.toml").exists());
    stock.add_site("broken", "no_such_directive on;\n");
    scene
        .add("web", &[NAME])
        .expect_code(1)
        .expect_text("already broken");
}

fn a_crash_at_any_step_is_taken_back(scene @ Scene { stock, host, .. }: &Scene<'_>) {
    for name in ["a.test", "b.test"] {
        scene.add_plain_site(name, name);
        scene.declare(name, name);
    }
    let tree = stock.tree();
    stock.start();
    host.run(&["attach"]).expect_success();
    for step in 1.. {
        host.run(&["detach"]).expect_success();
        stock.assert_tree(&tree);
        let attach = crate::harness::Process::run(
            host.command(&["attach"])
                .env("CERTKEEPER_CRASH_AT", step.to_string()),
        );
        stock.test().expect_success();
        if !attach.was_killed() {
            return assert!(step > 3 && attach.status.success(), "{attach}");
        }
    }
}

fn an_ambiguous_or_unknown_name_changes_nothing(scene @ Scene { stock, .. }: &Scene<'_>) {
    ["one", "two"]
        .into_iter()
        .for_each(|file| drop(scene.add_plain_site(file, NAME)));
    let tree = stock.tree();
    stock.start();

    scene
        .add("web", &[NAME])
        .expect_code(2)
        .expect_text("one.conf:1")
        .expect_text("two.conf:1");
    scene
        .add("web", &["exmaple.test"])
        .expect_code(2)
        .expect_text("no site for exmaple.test");

    stock.assert_tree(&tree);
}

fn a_stopped_server_can_start_before_the_first_issuance(
    scene @ Scene { stock, host, ca }: &Scene<'_>,
) {
    scene.add_plain_site("web", NAME);
    scene.declare("web", NAME);

    host.run(&["attach"])
        .expect_success()
        .expect_text("not running");

    assert_eq!(ca.orders(), 0);
    stock.start();
    host.renew();
    assert_eq!(scene.https_status(NAME), 200);
}

fn an_odd_state_directory_works(scene @ Scene { stock, host, .. }: &Scene<'_>) {
    let config: Vec<_> = host
        .read("config.toml")
        .lines()
        .filter(|it| !it.starts_with("state_dir"))
        .map(String::from)
        .collect();
    host.write(
        "config.toml",
        format!(
            "state_dir = {:?}\n{}",
            host.path("a {$b} \"%1'"),
            config.join("\n")
        ),
    );
    let tree = stock.tree();
    stock.start();

    scene.add("web", &[NAME]).expect_success();

    assert_eq!(scene.https_status(NAME), 200);
    host.run(&["detach"]).expect_success();
    stock.assert_tree(&tree);
}

#[test]
fn a_site_keeps_its_old_certificate_until_the_first_issuance() {
    with_stock(Server::Nginx, |stock| {
        let scene = Scene::new(stock);
        write_pair("/run/old", &[NAME]);
        let pair = "ssl_certificate /run/old.pem; ssl_certificate_key /run/old.key;";
        stock.add_site(
            "web",
            format!(
                "server {{ listen 80; listen 443 ssl; server_name {NAME}; {pair} return 200; }}"
            ),
        );
        scene.declare("web", NAME);
        stock.start();
        let old = served(443, NAME).unwrap().public_key();

        scene.host.run(&["attach"]).expect_success();

        assert_eq!(served(443, NAME).unwrap().public_key(), old);
        let (tree, _daemon) = (stock.tree(), scene.host.daemon());
        wait_until("it is verified", || {
            scene.host.status_of("web")["verified"] == true
        });
        assert_eq!(scene.https_status(NAME), 200);
        stock.assert_tree(&tree);
    });
}

#[test]
fn a_taken_port_443_is_refused_before_apache_would_end() {
    with_stock(Server::Apache, |stock| {
        let (scene, _taken) = (
            Scene::new(stock),
            std::net::TcpListener::bind("0.0.0.0:443").unwrap(),
        );
        stock.start();

        scene
            .add("web", &[NAME])
            .expect_code(1)
            .expect_text("port 443");

        assert_eq!(stock.get(NAME, "/").status, 200);
    });
}

use super::clients::*;
use crate::harness::*;

fn add(host: &Host, words: &str) -> Output {
    host.run(
        &["add"]
            .into_iter()
            .chain(words.split(' '))
            .collect::<Vec<_>>(),
    )
}

/// With no config file at all.
fn fresh_host() -> Host {
    let mut host = Host::new();
    host.launcher
        .env
        .push(("STATE_DIRECTORY".into(), host.path("state").into()));
    host
}

#[test]
fn one_command_gets_a_certificate_while_nginx_holds_the_port() {
    let (ca, host) = (Pebble::start(), fresh_host());
    let nginx = web_server(&host, &ca, &["example.test"]);
    host.write("conf.d/nginx.toml", nginx.service_section("nginx"));
    let words = format!(
        "web example.test --service nginx --webroot www/example.test --accept-terms --wait \
         --issuer {} --ca-file {}",
        ca.directory(),
        ca.ca_file().display()
    );

    for _ in 0..2 {
        let line = format!(
            "ssl_certificate_key {};",
            host.file("web", "privkey.pem").display()
        );
        add(&host, &words).expect_success().expect_text(&line);
    }

    host.assert_issued_by("web", &ca);
    host.assert_state("web", "ok");
    wait_until("nginx has reloaded once", || nginx.reloads() == 1);
    assert_eq!(ca.orders(), 1);
    host.run(&["files"]).expect_text("conf.d/web.toml");
}

/// Nothing here orders, so the public CA is only named.
#[test]
fn lets_encrypt_is_the_default_once_its_terms_are_accepted() {
    let host = fresh_host();
    host.write("config.toml", "");
    add(&host, "web example.org")
        .expect_code(2)
        .expect_text("--accept-terms");
    assert_eq!(files_under(&host.path("")), [host.path("config.toml")]);

    add(&host, "web Example.org bücher.example --accept-terms").expect_success();
    add(&host, "shop.example.org shop.example.org").expect_success();

    host.run(&["check"]).expect_success();
    assert_eq!(host.read("config.toml"), "");
    assert_eq!(
        section(&host, "web")["names"][1].as_str(),
        Some("xn--bcher-kva.example")
    );
    assert_eq!(
        section(&host, "shop.example.org")["issuer"].as_str(),
        Some("letsencrypt")
    );
}

#[test]
fn a_mistake_writes_nothing() {
    let host = Host::new();
    host.configure_local(&certificate("main", &["main.test"]));
    add(&host, "web a.test").expect_success();
    host.write("conf.d/notes.toml", "# mine\n");
    let before = snapshot(&host.path(""));
    for (words, said) in [
        ("../x a.test", "cannot contain"),
        ("x https://a.test/", "URL"),
        ("x a.test --service ngnix", "did you mean `nginx`"),
        ("x a.test --verify a:b:c", "not an address"),
        ("x a.test --dns nowhere", "nowhere"),
        ("x a.test --issuer nobody", "nobody"),
        ("x a.test --webroot missing", "missing"),
        ("x *.a.test --issuer letsencrypt --accept-terms", "wildcard"),
        ("x a.test --issuer zerossl --accept-terms", "eab"),
        ("web b.test", "conf.d/web.toml"),
        ("main b.test", "config.toml"),
        ("notes a.test", "conf.d/notes.toml"),
    ] {
        add(&host, words).expect_code(2).expect_text(said);
        assert_eq!(snapshot(&host.path("")), before, "{words}");
    }
}

#[test]
fn a_daemon_takes_it_up_and_a_further_issuer_disturbs_nobody() {
    let (ca, host) = (Pebble::start(), Host::new());
    host.configure_local(&format!(
        "watch = false\nhttp01.listen = '127.0.0.1:{}'\n{}",
        ca.http_port,
        certificate("main", &["main.test"])
    ));
    let _daemon = host.daemon();
    let issuer = format!(
        "--issuer {} --ca-file {} --accept-terms",
        ca.directory(),
        ca.ca_file().display()
    );

    add(&host, &format!("web a.test {issuer}")).expect_success();

    host.wait_for_state("web", "ok");
    assert_eq!(host.wait_for_state("main", "ok")["issuer"], "local");
    ca.dns.servfail("b.test");
    add(&host, &format!("bad b.test {issuer} --wait"))
        .expect_code(1)
        .expect_text("conf.d/bad.toml");
    assert_eq!(
        section(&host, "bad")["issuer"],
        section(&host, "web")["issuer"]
    );
}

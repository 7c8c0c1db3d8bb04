//! One order for all hosts.

use super::etcd::{Etcd, Release};
use super::scene::*;
use crate::harness::*;

#[test]
fn three_hosts_cause_one_account_and_one_order_and_each_reloads_its_own_server() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::System, 3));
    let members: [_; 3] = Member::several(&ca, &etcd, "");
    let (_haproxy, ports) = (
        balancer(&ca, &members, Balancing::Blind),
        [(); 3].map(|()| free_port()),
    );
    let _daemons = members.each_ref().map(Member::join);
    let gate = ca.proxy.hold(Kind::NewOrder);
    let servers = members.iter().zip(ports).map(|(member, port)| {
        member.configure(&ca, &format!("{WEB}placeholder = true"));
        wait_until("the placeholder is there", || {
            member.file("web", "cert.pem").exists()
        });
        let nginx = Nginx::serve(member, port, "web");
        let delivery =
            format!("placeholder = true\nservices = 'app'\nverify = '127.0.0.1:{port}'\n");
        member.configure(
            &ca,
            &format!("{WEB}{delivery}{}", nginx.service_section("app")),
        );
        member.run(&["reload"]).expect_success();
        nginx
    });
    let _servers: Vec<_> = servers.collect();
    gate.open();

    let leaf = wait_for_all(&ca, &members, 1);
    assert_eq!(
        (ca.accounts(), ca.orders(), ca.failed_validations()),
        (1, 1, 0)
    );
    for (member, port) in members.iter().zip(ports) {
        assert_eq!(served(port, "example.test").unwrap(), leaf);
        assert_eq!(member.status_of("web")["verified"], true);
        wait_until("the port is given back", || !is_listening(member.port));
    }
    wait_until("nobody lags", || {
        members[0].spawn(&["fleet"]).wait().status.success()
    });
    members[1]
        .run(&["fleet"])
        .expect_text("3 hosts, 3 running; 1 certificate");
    members[2]
        .run(&["doctor", "--resolver", &ca.dns.address.to_string()])
        .expect_success()
        .expect_text("the fleet default has 3 hosts");
    assert_eq!(ca.proxy.count(Kind::RenewalInfo), 1);
}

#[test]
fn each_host_answers_in_its_own_way_and_twins_take_turns() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let others = "[certificate.rsa]\nnames = ['example.test']\nkey_type = 'rsa-2048'\n\
                  [certificate.alpn]\nnames = ['alpn.test']\nchallenge = 'tls-alpn-01'\n";
    let members: [_; 3] = Member::several(&ca, &etcd, "");
    let [a, b, c] = &members;
    std::fs::create_dir(c.path("www")).unwrap();
    let _nginx = Nginx::start(
        c,
        c.port,
        &format!(
            "server {{ listen 127.0.0.1:{}; root {:?}; }}",
            c.port,
            c.path("www")
        ),
    );
    let (_haproxy, _daemons) = (
        balancer(&ca, &members, Balancing::Blind),
        members.each_ref().map(Member::join),
    );
    let gate = ca.proxy.hold(Kind::NewOrder);
    c.configure(
        &ca,
        &format!("{WEB}{others}").replace("['example.test']", "['example.test']\nwebroot = 'www'"),
    );
    [a, b]
        .iter()
        .for_each(|member| member.configure(&ca, &format!("{WEB}{others}")));
    members
        .iter()
        .for_each(|member| drop(member.run(&["reload"]).expect_success()));
    gate.open();

    for name in ["web", "rsa", "alpn"] {
        let serials = members
            .each_ref()
            .map(|member| member.wait_for_revision(name, 1)["serial"].clone());
        assert!(
            serials.iter().all(|serial| *serial == serials[0]),
            "{name}: {serials:?}"
        );
    }
    assert_eq!(
        (
            ca.accounts(),
            ca.orders(),
            ca.issued(),
            ca.failed_validations()
        ),
        (1, 3, 3, 0)
    );
    wait_until("the webroot is empty", || {
        files_under(&c.path("www")).is_empty()
    });
}

#[test]
fn one_shots_that_run_together_share_one_order() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let members: [_; 3] = Member::several(&ca, &etcd, WEB);
    let _haproxy = balancer(&ca, &members, Balancing::Retrying);

    for mut renew in members.each_ref().map(|member| member.spawn(&["renew"])) {
        renew.wait().expect_success();
    }

    wait_for_all(&ca, &members, 1);
    assert_eq!((ca.accounts(), ca.orders()), (1, 1));
    assert!(etcd.under("/certkeeper/default/live/").is_empty());
}

#[test]
fn a_host_that_only_receives_needs_no_issuer_and_can_ask_for_a_renewal() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let members: [_; 2] = Member::several(&ca, &etcd, "");
    let [trusted, user] = &members;
    trusted.configure(
        &ca,
        &format!(
            "[certificate.web]\nnames = ['*.example.test']\ndns = 'zone'\n{}",
            dns_section(&ca, trusted)
        ),
    );
    let fleet = format!(
        "[fleet]\netcd = {:?}\nsecret_file = 'fleet.secret'\nhost = 'b'\n",
        etcd.urls()
    );
    let receiving = "[certificate.web]\nreceive = true\nservices = 'app'\n";
    user.write(
        "config.toml",
        format!(
            "state_dir = 'state'\n{fleet}{receiving}{}",
            user.recording_service("app")
        ),
    );
    user.run(&["renew"])
        .expect_code(1)
        .expect_text("as soon as another host of the fleet has it");

    let _daemon = trusted.join();
    wait_for_all(&ca, [trusted], 1);
    user.renew();
    user.force("web").expect_success();

    assert_eq!(wait_for_all(&ca, &members, 2).names, ["*.example.test"]);
    assert_eq!(
        (user.reloads("app").len(), user.state("accounts").exists()),
        (2, false)
    );
    user.run(&["revoke", "web"])
        .expect_code(1)
        .expect_text("only receives");
}

#[test]
fn a_failed_validation_counts_once_for_all() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let members: [_; 3] = Member::several(&ca, &etcd, &format!("preflight = false\n{WEB}"));
    let _haproxy = balancer(&ca, &members, Balancing::Retrying);
    ca.dns.servfail("example.test");
    let _daemons = members.each_ref().map(Member::join);

    // The first back-off is over 11 seconds.
    let errors = members
        .each_ref()
        .map(|member| member.wait_for_state("web", "failing"));
    assert!(
        errors
            .iter()
            .all(|it| it["error"].as_str().unwrap().contains("failed validation")),
        "{errors:?}"
    );
    wait_until("every failure has counted once", || {
        let failed = ca.failed_validations();
        members
            .iter()
            .all(|member| member.status_of("web")["failures"] == failed)
    });

    ca.dns.repair("example.test");
    members[2]
        .run(&["renew", "--ignore-budget"])
        .expect_success();
    wait_for_all(&ca, &members, 1);
}

#[test]
fn a_hold_of_the_ca_binds_every_host() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let members: [_; 2] = Member::several(&ca, &etcd, WEB);
    ca.proxy.once(Kind::NewOrder, |_| {
        Answer::problem(429, "rateLimited", "too many orders").with_header("Retry-After", 3600)
    });

    for member in &members {
        member
            .run(&["renew"])
            .expect_code(1)
            .expect_text("the CA asked to wait");
    }

    assert_eq!(ca.proxy.count(Kind::NewOrder), 1);
}

#[test]
fn hosts_that_declare_different_names_do_not_replace_each_others_certificate() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let members: [_; 2] = Member::several(&ca, &etcd, WEB);
    let ([a, b], wider) = (
        &members,
        certificate("web", &["example.test", "www.example.test"]),
    );
    let (_haproxy, _daemons) = (
        balancer(&ca, &members, Balancing::Retrying),
        members.each_ref().map(Member::join),
    );
    let old = wait_for_all(&ca, &members, 1);

    a.configure(&ca, &wider);
    wait_for_all(&ca, [a], 2);
    b.renew();
    assert_eq!(b.leaf("web"), old);

    b.configure(&ca, &wider);
    assert_eq!(wait_for_all(&ca, &members, 2).names.len(), 2);
}

#[test]
fn what_is_not_shared_stays_out_of_etcd() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let own = format!(
        "{WEB}issuer = 'pebble'\nshared = false\n[issuer.own]\nkind = 'local'\n[certificate.peer]\nnames = ['peer.test']\nissuer = 'own'"
    );
    let members: [_; 2] = Member::several(&ca, &etcd, &own);
    let _haproxy = balancer(&ca, &members, Balancing::Retrying);

    members.iter().for_each(|member| drop(member.renew()));

    assert_eq!(
        (
            ca.issued(),
            etcd.under("/certkeeper/default/certificate/").len()
        ),
        (2, 0)
    );
}

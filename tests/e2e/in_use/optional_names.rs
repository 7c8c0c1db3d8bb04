//! One optional name's trouble, wherever it arises, costs only that name, and hides nothing.

use serde_json::json;

use crate::fleet::etcd::{Etcd, Release};
use crate::fleet::scene::{Member, dns_section};
use crate::harness::*;
use crate::protocol::bind::Bind;

const NAMES: [&str; 4] = ["a.test", "b.test", "www.c.test", "d.test"];
const REFUSED: &str = "www.c.test";

/// All names but the first are optional, and only the CA can make one fail.
fn host_with(ca: &Pebble, more: &str) -> Host {
    let host = Host::new();
    let web = certificate("web", &NAMES);
    let optional = &NAMES[1..];
    host.configure(
        ca,
        &format!("preflight = false\n{web}optional = {optional:?}\n{more}"),
    );
    host
}

fn refuse_orders_with(ca: &Pebble, name: &'static str, answer: fn() -> Answer) {
    ca.proxy.on(Kind::NewOrder, move |call| {
        if call.request.names().iter().any(|asked| asked == name) {
            return answer().into();
        }
        call.pass()
    });
}

fn with_subproblem() -> Answer {
    let problem = json!({
        "type": "urn:ietf:params:acme:error:rejectedIdentifier",
        "detail": "Refer to the subproblems",
        "subproblems": [{
            "type": "urn:ietf:params:acme:error:rejectedIdentifier",
            "detail": "forbidden by policy",
            "identifier": { "type": "dns", "value": REFUSED },
        }],
    });
    Answer::new(400, "application/problem+json", problem.to_string())
}

fn without_any_name() -> Answer {
    Answer::problem(400, "rejectedIdentifier", "forbidden by policy")
}

#[track_caller]
fn assert_lacks(host: &Host, name: &str, cause: &str) {
    let health = host.assert_state("web", "partial");
    assert_eq!(health["missing_names"], json!([name]));
    assert!(health["notes"].to_string().contains(cause), "{health}");
    assert!(!host.leaf("web").names.iter().any(|has| has == name));
}

#[test]
fn a_name_that_the_ca_takes_no_order_for_is_left_out() {
    let in_words = || {
        let detail = "Cannot issue for \"www.c.test\": forbidden by policy";
        Answer::problem(400, "rejectedIdentifier", detail)
    };
    let ca = Pebble::start();
    let answers: [fn() -> Answer; 3] = [with_subproblem, in_words, without_any_name];

    for (earlier, answer) in answers.into_iter().enumerate() {
        refuse_orders_with(&ca, REFUSED, answer);
        let host = host_with(&ca, "");
        host.renew();
        assert_lacks(&host, REFUSED, "forbidden by policy");

        // A timer's next run asks for nothing.
        let requests = ca.proxy.count(Kind::NewOrder);
        host.renew();
        assert_eq!(ca.proxy.count(Kind::NewOrder), requests);
        assert_eq!(ca.issued(), earlier + 1);
    }
}

#[test]
fn a_required_name_that_is_refused_fails_the_certificate() {
    let ca = Pebble::start();
    let host = host_with(&ca, "");
    refuse_orders_with(&ca, "a.test", without_any_name);

    host.run(&["renew"]).expect_code(1);
    assert_eq!(host.assert_state("web", "failing")["notes"], json!([]));
    assert_eq!(ca.orders(), 0);
}

#[test]
fn a_caa_record_that_is_found_at_finalize_costs_only_its_name() {
    let ca = Pebble::start();
    let host = host_with(&ca, "");
    ca.proxy.once(Kind::Finalize, |_| {
        let detail = "While processing CAA for www.c.test: CAA record for c.test prevents issuance";
        Answer::problem(403, "caa", detail)
    });

    host.renew();
    assert_lacks(&host, REFUSED, "CAA record");
    assert_eq!((ca.orders(), ca.issued()), (2, 1));
}

#[test]
fn a_limit_on_one_domain_binds_only_its_name_whatever_the_command() {
    let ca = Pebble::start();
    let host = host_with(&ca, "");
    refuse_orders_with(&ca, REFUSED, || {
        let detail = "too many certificates (50) already issued for \"c.test\" in the last 168h: \
                      see https://letsencrypt.org/docs/rate-limits/";
        Answer::problem(429, "rateLimited", detail).with_header("Retry-After", 86_400)
    });

    host.renew();
    assert_lacks(&host, REFUSED, "too many certificates");

    host.run(&["renew", "--ignore-budget"]).expect_success();
    host.force("web").expect_success();
    assert_eq!((ca.proxy.orders_for(REFUSED), ca.issued()), (1, 2));
}

#[test]
fn a_zone_that_bind_refuses_is_left_out() {
    isolated(|| {
        let bind = Bind::primary("");
        let (ca, host) = (bind.ca(), Host::new());
        let records = bind.records();
        let web = certificate("web", &["customer.test", "example.test"]);
        let section = bind.section();
        host.configure(
            &ca,
            &format!("{web}optional = true\ndns = 'office'\n{section}"),
        );

        host.renew();
        assert_lacks(&host, "customer.test", "[dns.office]");
        assert_eq!((ca.failed_validations(), bind.records()), (0, records));
    });
}

#[test]
fn a_name_whose_txt_record_never_becomes_visible_is_left_out() {
    isolated(|| {
        // Only `example.test` has this secondary, which hears of no change.
        let primary = Bind::primary("@ NS ns2\nns2 A 127.0.0.2");
        let _secondary = Bind::secondary();
        let (ca, host) = (primary.ca(), Host::new());
        let records = primary.records();
        let web = certificate("web", &["acme.test", "example.test"]);
        let config = format!("preflight = false\n{web}optional = 'example.test'\ndns = 'office'\n");
        let section = primary.section() + "propagation_timeout = '2s'\n";
        host.configure(&ca, &(config + &section));

        host.renew();
        assert_lacks(&host, "example.test", "ns2.example.test");
        assert_eq!((ca.failed_validations(), ca.issued()), (0, 1));
        assert_eq!(primary.records(), records);
    });
}

#[test]
fn a_provider_that_is_down_costs_no_name_and_one_refused_zone_only_its_own() {
    for mode in ["sequential = false", "sequential = true"] {
        let (ca, host) = (Pebble::start(), Host::new());
        let section = dns_section(&ca, &host);
        let refusing = format!(
            "case \"$1 $2\" in present*c.test.) exit 1 ;; esac\n{}",
            host.read("dns")
        );
        host.script("dns", &refusing);
        let web = certificate("web", &[REFUSED, "a.test"]);
        let config = format!("preflight = false\n{web}optional = true\ndns = 'zone'\n");
        host.configure(&ca, &format!("{config}{section}{mode}\n"));

        let outage = host.write("no-dns-secret", "");
        host.run(&["renew"]).expect_code(1);
        assert_eq!(host.assert_state("web", "failing")["notes"], json!([]));

        std::fs::remove_file(outage).unwrap();
        host.renew();
        assert_lacks(&host, REFUSED, "[dns.zone]");
    }
}

#[test]
fn both_commands_try_a_name_that_is_left_out() {
    let ca = Pebble::start();
    for command in ["--ignore-budget", "--force"] {
        let host = host_with(&ca, "");
        ca.dns.servfail(REFUSED);
        host.renew();
        ca.dns.repair(REFUSED);
        host.renew();
        assert_lacks(&host, REFUSED, "failed validation");

        host.run(&["renew", command, "web"]).expect_success();
        host.assert_state("web", "ok");
        assert_eq!((host.leaf("web").names.len(), host.revision("web")), (4, 2));
    }
}

#[test]
fn a_name_with_no_budget_left_holds_up_no_replacement() {
    let ca = Pebble::start();
    let budget = "[issuer.pebble]\nfailed_validations_per_hour = 2\n";
    let host = host_with(&ca, budget);
    ca.dns.servfail(REFUSED);
    host.renew();

    // The first force spends the last failure. The second ends the back-off, but finds no budget.
    host.run(&["renew", "--force", "web"]).expect_success();
    assert_eq!(ca.failed_validations(), 2);
    host.run(&["renew", "--force", "web"]).expect_success();
    let revoked = host.leaf("web");
    host.run(&["revoke", "web"]).expect_success();

    assert_eq!(ca.certificate_status(&revoked)["Status"], "Revoked");
    assert_lacks(&host, REFUSED, "failed validation");
    assert_eq!((host.revision("web"), ca.failed_validations()), (4, 2));
}

#[test]
fn a_broken_webroot_is_a_risk_once_no_name_is_left() {
    isolated(|| {
        let (host, dns) = (Host::new(), MockDns::on_port(53));
        let _nginx = crate::early_warning::web_server(&host);
        let ca = crate::early_warning::ca(160, Some(dns.address));
        let web = certificate("web", &["a.test", "b.test"]);
        host.configure(&ca, &format!("{web}optional = true\nwebroot = 'www'\n"));
        host.renew();
        let _daemon = host.daemon();

        let moved = host.write("www/moved", "");
        let health = host.wait_for_state("web", "at-risk");
        assert!(health["error"].to_string().contains("404"), "{health}");

        // One name is enough for a renewal.
        dns.servfail("b.test");
        std::fs::remove_file(moved).unwrap();
        host.renew();
        host.assert_state("web", "ok");
        assert_eq!(ca.orders(), 1);
    });
}

#[test]
fn a_force_on_one_host_has_the_whole_fleet_try_the_name() {
    let (ca, etcd) = (Pebble::start(), Etcd::start(Release::Newer, 1));
    let [orderer, edge] = &Member::several(&ca, &etcd, "certificate.web.receive = true");
    let web = certificate("web", &NAMES);
    let dns = dns_section(&ca, orderer);
    orderer.configure(
        &ca,
        &format!("preflight = false\n{web}optional = true\ndns = 'zone'\n{dns}"),
    );
    refuse_orders_with(&ca, REFUSED, with_subproblem);
    let _daemon = orderer.join();
    orderer.wait_for_state("web", "partial");
    wait_until("the edge has the certificate", || {
        edge.run(&["renew"]).status.success()
    });

    ca.proxy.clear();
    edge.force("web").expect_success();
    assert_eq!((edge.leaf("web").names.len(), ca.issued()), (4, 2));
}

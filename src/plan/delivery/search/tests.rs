use std::net::IpAddr;

use super::Occasion::{Reload, Retry, Routine};
use super::*;

fn address(text: &str) -> SocketAddr {
    text.parse().unwrap()
}

fn names(texts: &[&str]) -> Vec<Identifier> {
    texts.iter().map(|text| text.parse().unwrap()).collect()
}

fn port(number: u16) -> OwnPort {
    OwnPort {
        address: SocketAddr::from(([127, 0, 0, 1], number)),
        socket: 1,
        expected: Expected::Likely(Protocol::Smtp),
        proxy_protocol: false,
    }
}

fn ours() -> PortAnswer {
    PortAnswer::Ours {
        protocol: Protocol::Smtp,
        name: "b.test".parse().unwrap(),
    }
}

fn other() -> PortAnswer {
    PortAnswer::Other {
        protocol: Protocol::Smtp,
        certificate: None,
    }
}

fn search(answers: impl IntoIterator<Item = (u16, PortAnswer)>) -> Search {
    let answers = answers.into_iter();
    let ports = answers.map(|(number, answer)| (port(number).address, answer));
    Search {
        ports: ports.collect(),
    }
}

#[test]
fn a_port_is_asked_again_only_where_its_answer_may_matter() {
    let silent = PortAnswer::NoTls { socket: 1 };
    let restarted = PortAnswer::NoTls { socket: 2 };

    // The last columns: whether it is asked at a reload, at a retry and in the routine.
    for (earlier, is_found_elsewhere, expected) in [
        (None, true, [true, true, true]),
        (Some(ours()), false, [false, true, false]),
        (Some(other()), false, [true, true, true]),
        (Some(other()), true, [true, false, false]),
        (Some(silent.clone()), false, [true, false, false]),
        (Some(silent), true, [false, false, false]),
        (Some(restarted.clone()), false, [true, true, true]),
        (Some(restarted), true, [false, false, false]),
    ] {
        let elsewhere = is_found_elsewhere.then(|| (587, ours()));
        let here = earlier.map(|answer| (25, answer));
        let search = search(here.into_iter().chain(elsewhere));

        let asked = [Reload, Retry, Routine].map(|occasion| {
            is_to_ask(&search, &port(25), occasion) || is_to_try_again(&search, &port(25), occasion)
        });
        assert_eq!(asked, expected, "{search:?}");
    }
}

#[test]
fn a_port_that_may_pass_connections_on_is_never_asked() {
    for (expected, stays_verified) in [(Expected::NoTls, false), (Expected::Doubtful, true)] {
        let port = OwnPort {
            expected,
            ..port(25)
        };
        assert!(!is_to_ask(&Search::default(), &port, Reload));

        let mut search = search([(25, ours())]);
        keep_open(&mut search, &[port]);
        assert_eq!(has_found(&search), stays_verified);
    }
}

#[test]
fn a_port_is_verified_until_the_service_no_longer_listens_there() {
    let mut search = search([(25, ours()), (587, ours()), (465, other())]);
    assert!(!has_lost_all(&search, &[port(587)]));
    assert!(has_lost_all(&search, &[port(465)]));

    let own = [port(587), port(465)];
    keep_open(&mut search, &own);
    let asked = |texts| -> Vec<_> {
        let probes = probes(&search, &own, &names(texts)).into_iter();
        probes
            .map(|probe| (probe.address.to_string(), probe.is_known_name))
            .collect()
    };
    assert_eq!(
        asked(&["a.test", "b.test"]),
        [("smtp://127.0.0.1:587 (as b.test)".to_owned(), true)]
    );
    assert_eq!(
        asked(&["a.test"]),
        [("smtp://127.0.0.1:587 (as a.test)".to_owned(), false)]
    );
}

#[test]
fn a_certificate_with_many_names_floods_no_server() {
    let names: Vec<Identifier> = (0..100)
        .map(|number| format!("n{number}.test").parse().unwrap())
        .collect();

    for (earlier, protocol, occasion, expected) in [
        (None, Protocol::Tls, Routine, 16),
        (None, Protocol::Smtp, Reload, 4),
        (None, Protocol::Mysql, Reload, 1),
        (Some(other()), Protocol::Tls, Reload, 16),
        (Some(other()), Protocol::Tls, Routine, 1),
    ] {
        let asked = names_to_ask(earlier.as_ref(), protocol, &names, occasion);
        assert_eq!(asked.len(), expected, "{protocol:?} {occasion:?}");
    }
}

#[test]
fn a_socket_is_reached_only_where_no_other_program_could_answer() {
    for (bound, others, has_ipv6, expected) in [
        ("0.0.0.0:1", &[][..], true, Some("127.0.0.1:1")),
        ("0.0.0.0:1", &["[::]:1"], true, Some("127.0.0.1:1")),
        ("0.0.0.0:1", &["127.0.0.1:1"], true, Some("127.0.0.2:1")),
        ("0.0.0.0:1", &["0.0.0.0:1"], true, None),
        ("[::]:1", &["0.0.0.0:1"], true, Some("[::1]:1")),
        ("[::]:1", &["[::1]:1"], true, None),
        ("[::]:1", &[], false, Some("127.0.0.1:1")),
        ("[::]:1", &["0.0.0.0:1"], false, None),
        ("[::ffff:127.0.0.9]:1", &[], false, Some("127.0.0.9:1")),
        ("127.0.0.9:1", &["0.0.0.0:1"], true, Some("127.0.0.9:1")),
        // The active host of a pair has this address.
        ("192.0.2.1:1", &[], true, None),
    ] {
        let socket = |text, holder| Socket {
            address: address(text),
            holder,
        };
        let mut sockets = vec![socket(bound, Holder::Service)];
        sockets.extend(others.iter().map(|text| socket(text, Holder::OtherProgram)));
        let is_local = |ip: IpAddr| ip.is_loopback() && (ip.is_ipv4() || has_ipv6);

        let reached = reach(&sockets, address(bound), is_local);
        assert_eq!(reached, expected.map(address), "{bound} beside {others:?}");
    }
}

#[test]
fn ports_that_a_reload_has_cost_are_kept_until_one_is_found_again() {
    let earlier = search([(25, ours())]);

    for (now, occasion, is_lost) in [
        (other(), Reload, true),
        (other(), Retry, true),
        (other(), Routine, false),
        (ours(), Reload, false),
    ] {
        let mut search = search([(587, now)]);
        let lost = keep_lost(&mut search, &earlier, &[port(587)], occasion);

        assert_eq!(lost, is_lost.then(|| port(25).address), "{occasion:?}");
        assert_eq!(search.ports.contains_key(&port(25).address), is_lost);
    }
}

#[test]
fn a_rival_is_verified_only_while_no_port_presents_a_revision() {
    let rival = PortAnswer::Rival {
        protocol: Protocol::Smtp,
        name: "b.test".parse().unwrap(),
    };
    let own = [port(25), port(587)];
    let names = names(&["a.test", "b.test"]);

    for (elsewhere, expected) in [(other(), 25), (ours(), 587)] {
        let search = search([(25, rival.clone()), (587, elsewhere)]);

        let [probe] = &probes(&search, &own, &names)[..] else {
            panic!("there is one probe for {search:?}");
        };
        assert_eq!(probe.address.port, expected);
        assert_eq!(probe.address.name.as_ref(), Some(&names[1]));
    }
}

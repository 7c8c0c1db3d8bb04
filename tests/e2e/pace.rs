//! How much the CA is asked at once, and how fast, as the CA sees it.

use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::harness::*;

/// The level at which orders start.
const START: usize = 16;
/// The CA's distance in these tests. It is large, so that a busy machine's own delays are small beside it.
const FAR: Duration = Duration::from_millis(300);

#[test]
fn an_orders_authorizations_and_challenges_go_side_by_side() {
    let ca = Pebble::start();
    let host = host_for_names(&ca, 12, "");
    let (authorizations, challenges) = (
        ca.proxy.hold(Kind::Authorization),
        ca.proxy.hold(Kind::Challenge),
    );
    let mut renew = host.spawn(&["renew"]);

    for gate in [authorizations, challenges] {
        renew.wait_until("all twelve are asked at once", |_| gate.arrivals() == 12);
    }

    renew.wait().expect_success();
    assert_eq!(host.assert_issued_by("web", &ca).names.len(), 12);
    assert_eq!((ca.orders(), ca.proxy.count(Kind::Challenge)), (1, 12));
}

#[test]
fn a_concurrency_of_one_means_one_request_at_a_time() {
    let ca = Pebble::start();
    let (host, open) = (
        host_for_names(&ca, 6, "issuer.pebble.concurrency = 1"),
        Gauge::default(),
    );
    let gauge = open.clone();
    ca.proxy.on(Kind::Any, move |call| {
        gauge.rise();
        sleep(Duration::from_millis(50));
        let reply = call.pass();
        gauge.fall();
        reply
    });

    host.renew();

    assert_eq!(open.seen().into_iter().max(), Some(1));
}

#[test]
fn a_distant_ca_is_polled_before_its_answer_is_back() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    ca.proxy.on(Kind::Any, distant);
    let answers = ca.proxy.hold_answers(Kind::Challenge);
    let mut renew = host.spawn(&["renew"]);

    renew.wait_until("the order is polled", |_| ca.proxy.count(Kind::Order) > 0);

    answers.open();
    renew.wait().expect_success();
    assert_eq!((ca.issued(), ca.proxy.count(Kind::Finalize)), (1, 1));
}

#[test]
fn the_first_nonce_comes_beside_the_directory() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    let (directory, _nonces) = (ca.proxy.hold(Kind::Directory), ca.proxy.hold(Kind::Nonce));
    let mut renew = host.spawn(&["renew", "--log-level=debug"]);

    renew.wait_until("another request is answered", |it| {
        it.log().contains("the CA answered")
    });
    directory.open();

    renew.wait_until(
        "the account is asked for, with no request for a nonce",
        |_| ca.proxy.count(Kind::NewAccount) > 0,
    );
}

#[test]
fn a_poll_that_overtakes_the_csr_causes_no_second_one() {
    let ca = Pebble::start();
    let host = Host::with_web(&ca);
    ca.proxy.on(Kind::Any, distant);
    let csr = ca.proxy.hold(Kind::Finalize);
    let polled = Arc::new(Mutex::new(0));
    let ready = polled.clone();
    ca.proxy.on(Kind::Order, move |call| {
        let answer = call.forward();
        *ready.lock().unwrap() += usize::from(answer.json()["status"] == "ready");
        answer
    });
    let mut renew = host.spawn(&["renew"]);

    renew.wait_until("a poll behind the CSR finds the order still ready", |_| {
        *polled.lock().unwrap() == 2
    });

    csr.open();
    renew.wait().expect_success();
    assert_eq!((ca.issued(), ca.proxy.count(Kind::Finalize)), (1, 1));
}

#[test]
fn more_orders_go_to_a_ca_that_answers_well() {
    let ca = Pebble::start();
    let (host, orders) = (host_for_certificates(&ca, 48, ""), orders_in_flight(&ca));
    ca.proxy.on(Kind::Any, distant);

    host.renew();

    assert!(
        orders.seen().into_iter().max() > Some(START + 4),
        "{:?}",
        orders.seen()
    );
    assert_eq!((ca.orders(), ca.issued()), (48, 48));
}

#[test]
fn a_concurrency_that_is_set_is_reached_and_never_passed() {
    let ca = Pebble::start();
    let (host, orders) = (
        host_for_certificates(&ca, 32, "issuer.pebble.concurrency = 16"),
        orders_in_flight(&ca),
    );
    ca.proxy.on(Kind::Any, distant);

    host.renew();

    assert_eq!(orders.seen().into_iter().max(), Some(16));
}

#[test]
fn fewer_orders_go_to_a_ca_that_refuses_some() {
    for status in [429, 503] {
        let ca = Pebble::start();
        let (host, orders) = (host_for_certificates(&ca, 36, ""), orders_in_flight(&ca));
        ca.proxy.times(START, Kind::NewOrder, move |_| {
            Answer::new(status, "text/plain", "busy")
        });

        host.run(&["renew"]);

        // Those that had begun before the refusals keep their places.
        let seen = orders.seen();
        assert!(
            seen.len() >= 5 && seen.iter().rev().take(5).all(|count| *count < START - 2),
            "{status}: {seen:?}"
        );
    }
}

#[test]
fn one_run_gets_all_from_a_ca_that_refuses_more_than_a_few_requests_at_once() {
    let refusals: [fn() -> Answer; 3] = [
        || Answer::new(429, "text/html", "<h1>Too Many Requests</h1>"),
        || Answer::new(503, "text/plain", "busy"),
        || Answer::problem(429, "rateLimited", "slow down").with_header("Retry-After", 1),
    ];
    for refusal in refusals {
        let ca = Pebble::start();
        let (host, requests, refused) = (
            host_for_certificates(&ca, 20, ""),
            Gauge::default(),
            Gauge::default(),
        );
        let counted = refused.clone();
        ca.proxy.on(Kind::Any, move |call| {
            let reply = match requests.rise() {
                ..=5 => {
                    sleep(Duration::from_millis(30));
                    call.pass()
                }
                _ => {
                    counted.rise();
                    refusal().into()
                }
            };
            requests.fall();
            reply
        });

        host.renew();

        assert_eq!((ca.orders(), ca.issued()), (20, 20));
        assert!(
            (1..60).contains(&refused.seen().len()),
            "{} were refused",
            refused.seen().len()
        );
    }
}

#[test]
fn fewer_orders_go_to_a_ca_whose_delays_grow() {
    let ca = Pebble::start();
    let (mut host, orders) = (host_for_certificates(&ca, 60, ""), orders_in_flight(&ca));
    // This allows about twenty orders, so that some are left to start after the first slow answers.
    host.launcher.wrapper = vec![program("prlimit").into(), "--nofile=384:384".into()];
    let signer = Mutex::new(());
    ca.proxy.on(Kind::Finalize, move |call| {
        let _turn = signer.lock().unwrap();
        sleep(Duration::from_millis(100));
        call.pass()
    });

    host.renew();

    let seen = orders.seen();
    assert!(seen.last() < Some(&(START - 2)), "{seen:?}");
    assert_eq!((ca.orders(), ca.issued()), (60, 60));
}

#[test]
fn requests_keep_to_their_pace_however_many_could_go_at_once() {
    let ca = Pebble::start();
    let names = (0..6).map(|n| {
        certificate(
            &format!("c{n}"),
            &[&format!("a{n}.test"), &format!("b{n}.test")],
        )
    });
    let (host, times) = (Host::new(), Arc::new(Mutex::new(Vec::new())));
    host.configure(
        &ca,
        &format!(
            "issuer.pebble.requests_per_second = 20\n{}",
            names.collect::<String>()
        ),
    );
    let noted = times.clone();
    ca.proxy.on(Kind::Any, move |call| {
        noted.lock().unwrap().push(Instant::now());
        call.pass()
    });
    let started = Instant::now();

    host.renew();

    // A busy machine can only make a request later, so this bound is exact.
    let times = times.lock().unwrap();
    assert!(times.len() > 60);
    for (earlier, at) in (0..).zip(times.iter()) {
        assert!(
            *at - started >= Duration::from_millis(50) * earlier,
            "request {earlier} came too soon"
        );
    }
}

/// A count, with the value that it had after each rise.
#[derive(Clone, Default)]
struct Gauge(Arc<Mutex<(usize, Vec<usize>)>>);

impl Gauge {
    fn rise(&self) -> usize {
        let (now, seen) = &mut *self.0.lock().unwrap();
        *now += 1;
        seen.push(*now);
        *now
    }

    fn fall(&self) {
        self.0.lock().unwrap().0 -= 1;
    }

    fn seen(&self) -> Vec<usize> {
        self.0.lock().unwrap().1.clone()
    }
}

/// An order is in flight from its creation to its download.
fn orders_in_flight(ca: &Pebble) -> Gauge {
    let gauge = Gauge::default();
    let (placed, downloaded) = (gauge.clone(), gauge.clone());
    ca.proxy.on(Kind::NewOrder, move |call| {
        placed.rise();
        call.pass()
    });
    ca.proxy.on(Kind::Certificate, move |call| {
        downloaded.fall();
        call.pass()
    });
    gauge
}

fn distant(call: &Call) -> Reply {
    let reply = call.pass();
    sleep(FAR);
    reply
}

fn host_for_certificates(ca: &Pebble, count: usize, keys: &str) -> Host {
    let host = Host::new();
    let certificates: String = (0..count)
        .map(|n| certificate(&format!("c{n}"), &[&format!("c{n}.test")]))
        .collect();
    host.configure(ca, &format!("{keys}\n{certificates}"));
    host
}

fn host_for_names(ca: &Pebble, count: usize, keys: &str) -> Host {
    let (host, names): (_, Vec<_>) = (
        Host::new(),
        (0..count).map(|n| format!("n{n}.test")).collect(),
    );
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    host.configure(ca, &format!("{keys}\n{}", certificate("web", &names)));
    host
}

//! How much the CA is asked at once, and how fast, as the CA sees it.

use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::harness::*;

/// A distant CA's delay. It is large, so that a busy machine's own delays are small beside it.
const FAR: Duration = Duration::from_millis(300);

#[test]
fn an_orders_authorizations_and_challenges_go_side_by_side() {
    let ca = Pebble::start();
    let host = host_for_names(&ca, 12, "");
    let authorizations = ca.proxy.hold(Kind::Authorization);
    let challenges = ca.proxy.hold(Kind::Challenge);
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
    let host = host_for_names(&ca, 6, "issuer.pebble.concurrency = 1");
    ca.proxy.on(Kind::Any, |call| {
        sleep(Duration::from_millis(50));
        call.pass()
    });
    let requests = requests_in_flight(&ca, Kind::Any);

    host.renew();

    assert_eq!(requests.peak(), 1);
}

#[test]
fn a_concurrency_that_is_set_is_reached_and_never_passed() {
    let ca = Pebble::start();
    let host = host_for_certificates(&ca, 32, "issuer.pebble.concurrency = 16");
    let orders = orders_in_flight(&ca);
    ca.proxy.on(Kind::Any, distant);

    host.renew();

    assert_eq!(orders.peak(), 16);
}

#[test]
fn no_request_of_an_ordinary_issuance_is_refused() {
    let ca = Pebble::start();
    let host = host_for_names(&ca, 3, "");
    let refused = Arc::new(Mutex::new(Vec::new()));
    let noted = refused.clone();
    ca.proxy.on(Kind::Any, move |call| {
        let answer = call.forward();
        if answer.status >= 400 {
            let mut noted = noted.lock().unwrap();
            noted.push(format!("{} for {}", answer.status, call.request.path));
        }
        sleep(FAR);
        answer
    });

    host.renew();

    assert_eq!(*refused.lock().unwrap(), Vec::<String>::new());
    assert_eq!((ca.issued(), ca.proxy.count(Kind::Directory)), (1, 1));
}

#[test]
fn many_orders_go_at_once_to_a_ca_without_a_fixed_cap() {
    let ca = Pebble::start();
    let host = host_for_certificates(&ca, 40, "");
    let orders = ca.proxy.hold(Kind::NewOrder);
    let mut renew = host.spawn(&["renew"]);

    renew.wait_until("all are ordered at once", |_| orders.arrivals() == 40);

    orders.open();
    renew.wait().expect_success();
    assert_eq!((ca.orders(), ca.issued()), (40, 40));
}

#[test]
fn a_burst_that_is_refused_comes_again_half_at_a_time() {
    const BURST: usize = 16;

    for status in [429, 503] {
        let ca = Pebble::start();
        let host = host_for_certificates(&ca, BURST, "");
        let retries = ca.proxy.hold(Kind::NewOrder);
        let in_flight = requests_in_flight(&ca, Kind::NewOrder);
        // All are refused together, once the last of them has arrived.
        let arrived = Gauge::default();
        ca.proxy.times(BURST, Kind::NewOrder, move |_| {
            arrived.rise();
            wait_until("the burst has arrived", || arrived.seen().len() == BURST);
            Answer::new(status, "text/plain", "busy")
        });
        let mut renew = host.spawn(&["renew"]);

        renew.wait_until("half have come again", |_| retries.arrivals() >= BURST / 2);
        // Without the limit, the others would come within their longest pause, of half a second.
        sleep(Duration::from_secs(1));
        retries.open();

        renew.wait().expect_success();
        assert_eq!(in_flight.peak(), BURST / 2, "after a {status}");
        assert_eq!((ca.orders(), ca.issued()), (BURST, BURST));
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
        let host = host_for_certificates(&ca, 20, "");
        let requests = Gauge::default();
        let refused = Gauge::default();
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
fn requests_keep_to_their_pace_however_many_could_go_at_once() {
    let ca = Pebble::start();
    let names = (0..6).map(|n| {
        certificate(
            &format!("c{n}"),
            &[&format!("a{n}.test"), &format!("b{n}.test")],
        )
    });
    let host = Host::new();
    let times = Arc::new(Mutex::new(Vec::new()));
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

    fn peak(&self) -> usize {
        self.seen().into_iter().max().unwrap_or(0)
    }
}

fn requests_in_flight(ca: &Pebble, kind: Kind) -> Gauge {
    let gauge = Gauge::default();
    let counted = gauge.clone();
    ca.proxy.on(kind, move |call| {
        counted.rise();
        let reply = call.pass();
        counted.fall();
        reply
    });
    gauge
}

/// An order is in flight from its creation to its download.
fn orders_in_flight(ca: &Pebble) -> Gauge {
    let gauge = Gauge::default();
    let placed = gauge.clone();
    let downloaded = gauge.clone();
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
    let host = Host::new();
    let names: Vec<_> = (0..count).map(|n| format!("n{n}.test")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    host.configure(ca, &format!("{keys}\n{}", certificate("web", &names)));
    host
}

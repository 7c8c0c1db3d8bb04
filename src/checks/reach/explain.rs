//! What the result of a probe means, and what the operator can do about it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use super::probe::{CHALLENGE_PATH, Probe, Route};
use crate::checks::addresses::is_local;
use crate::checks::fetch::FetchError;
use crate::checks::finding::{Level, Verdict};
use crate::checks::ports::Listener;
use crate::model::preflight::{Check, Symptom};
use crate::model::text::some_of;

pub fn success(probe: &Probe<'_>, address: SocketAddr) -> Verdict {
    let name = probe.declared.name;
    let message = if probe.expects_rejection() {
        format!("the challenge path of {name} at {address} leads to a certkeeper listener")
    } else {
        format!("a test token came back through {name} at {address}")
    };
    Verdict::ok(probe.check(), message)
}

/// For a name that works by IPv4.
pub fn ipv6_failure(probe: &Probe<'_>, address: SocketAddr, error: &FetchError) -> Verdict {
    let name = probe.declared.name;
    let ip = address.ip();
    let port = address.port();
    let message = format!(
        "{name} works by IPv4, but not at its AAAA record {ip}, which a CA tries first: {error}"
    );

    if is_local(ip) {
        let listen = match probe.route {
            Route::Listener(listener) if listener.is_on_port(port) => {
                format!("add \"[::]:{port}\" to `listen`")
            }
            _ => format!("have the same server listen on IPv6 too, at port {port}"),
        };
        let fix = format!("{listen}, or delete the AAAA record");
        return Verdict::error(Check::Ipv6, message, fix);
    }

    // Behind a load balancer, this host need not have any route for IPv6.
    let is_behind_balancer = !probe.addresses.iter().any(|address| is_local(address.ip()));
    let is_in_doubt = is_behind_balancer && matches!(error, FetchError::Unreachable(_));
    let fix = "that is not an address of this host; unless a balancer of yours has it, correct or \
               delete the AAAA record";
    Verdict::new(
        Level::error_or_warning(!is_in_doubt),
        Check::Ipv6,
        message,
        fix,
    )
}

pub async fn failure(probe: &Probe<'_>, address: SocketAddr, error: &FetchError) -> Verdict {
    let name = probe.declared.name;
    let ip = address.ip();
    let port = address.port();
    let message = format!("a test token did not come back through {name} at {address}: {error}");

    if let Route::Listener(listener) = probe.route
        && !listener.is_on_port(port)
        && error.symptom() == Symptom::NoConnection
    {
        return not_forwarded(probe, listener, &message).await;
    }

    let fix = fix_for(probe, address, error);
    if is_local(ip) {
        return Verdict::error(probe.check(), message, fix);
    }

    let record = if ip.is_ipv6() { "AAAA" } else { "A" };
    if matches!(error, FetchError::Unreachable(_)) {
        let message = format!(
            "{message}; that is not an address of this host, and a NAT may only let others in"
        );
        let fix = format!(
            "check the {record} record, and that firewalls and NAT pass port {port} to this host"
        );
        return Verdict::warning(probe.check(), message, fix);
    }

    let fix = format!(
        "{ip} is not an address of this host, so check the {record} record; if it is right, {fix}"
    );
    Verdict::error(probe.check(), message, fix)
}

/// What to do if the name does lead to the right host.
fn fix_for(probe: &Probe<'_>, address: SocketAddr, error: &FetchError) -> String {
    let port = address.port();
    match (error, probe.route) {
        (FetchError::Unreachable(_), _) => format!("open port {port} in this host's firewall"),
        (FetchError::BadRedirect { .. } | FetchError::TooManyRedirects, _) => {
            format!("exempt {CHALLENGE_PATH} from the redirect, or serve it where that leads")
        }
        (FetchError::Refused, Route::Webroot(_)) => {
            format!("start the web server, and have it listen on port {port}")
        }
        (FetchError::WrongAnswer(_), Route::Webroot(webroot)) => format!(
            "set `webroot` to the folder that the server has for {}, or have it serve \
             {CHALLENGE_PATH} from {} to everyone",
            probe.declared.name,
            webroot.display()
        ),
        (_, Route::Listener(listener)) if !listener.is_on_port(port) => {
            how_to_forward(probe, listener)
        }
        (_, Route::Listener(_)) if is_local(address.ip()) => {
            format!("add \"{address}\" to `listen`")
        }
        (_, Route::Listener(_)) => format!("have it pass port {port} on to this host"),
    }
}

/// The listener is on another port, and from here nothing is seen to forward to it.
async fn not_forwarded(probe: &Probe<'_>, listener: &Listener, message: &str) -> Verdict {
    let itself = match answering_address(probe, listener).await {
        Some(address) => format!("answers at {address}"),
        None => "does not answer either".to_owned(),
    };

    let is_on_loopback = listener
        .addresses
        .iter()
        .all(|address| address.ip().is_loopback());
    let is_closed_to_ca = is_on_loopback && probe.declared.has_public_ca();
    let for_the_ca = if is_closed_to_ca {
        "which only this host can reach"
    } else {
        "and whether a NAT forwards the CA to it, or the CA uses that port, is not known"
    };

    let level = Level::error_or_warning(is_closed_to_ca);
    let message = format!("{message}; the listener itself {itself}, {for_the_ca}");
    Verdict::new(
        level,
        probe.check(),
        message,
        how_to_forward(probe, listener),
    )
}

async fn answering_address(probe: &Probe<'_>, listener: &Listener) -> Option<SocketAddr> {
    for &listen in &listener.addresses {
        let address = connectable(listen);
        if probe.fetch(address).await.is_ok() {
            return Some(address);
        }
    }
    None
}

/// Where a client on this host finds a listener, which may be bound to all addresses.
fn connectable(listen: SocketAddr) -> SocketAddr {
    match listen.ip() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => (Ipv4Addr::LOCALHOST, listen.port()).into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => (Ipv6Addr::LOCALHOST, listen.port()).into(),
        _ => listen,
    }
}

fn how_to_forward(probe: &Probe<'_>, listener: &Listener) -> String {
    let port = probe.route.public_port();
    let addresses = some_of(&listener.addresses, 2);
    if probe.route.is_tls_alpn() {
        format!(
            "have the server on port {port} pass acme-tls/1 connections on to {addresses}, \
             without ending TLS"
        )
    } else {
        format!(
            "have the server on port {port} proxy {CHALLENGE_PATH} to {addresses}, or listen on \
             port {port}"
        )
    }
}

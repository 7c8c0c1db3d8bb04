//! The CA, and the clock.

use super::scene::*;
use crate::harness::*;

#[test]
fn a_ca_that_is_down_untrusted_or_wants_more_is_found() {
    isolated(|| {
        let eab = Some(("id", "c2VjcmV0IG9mIHRoZSBkb2N0b3IncyB0ZXN0cy4uLi4"));
        let (ca, host) = (
            Pebble::with(PebbleOptions {
                eab,
                ..Default::default()
            }),
            Host::new(),
        );
        let issuer = |name: &str, url: &str| {
            format!("[issuer.{name}]\ndirectory = '{url}'\naccept_terms = true\n")
        };
        let closed = format!("https://127.0.0.1:{}/dir", free_port());
        let issuers = [
            issuer("down", &closed),
            issuer("spare", &format!("{closed}2")),
            issuer("strange", &ca.directory()),
        ];
        let uses = [
            ("a", "['down', 'spare']"),
            ("b", "'strange'"),
            ("c", "'pebble'\nprofile = 'odd'"),
        ];
        let certificates = uses.map(|(name, issuer)| {
            certificate(name, &["example.test"]) + &format!("issuer = {issuer}\n")
        });
        host.configure(&ca, &(issuers.concat() + &certificates.concat()));

        doctor(&host, &ca)
            .expect("down", "ca", "error", &["cannot connect", "firewall"])
            .expect("spare", "ca", "warning", &["cannot connect"])
            .expect(
                "strange",
                "ca",
                "error",
                &["not from a trusted root", "ca_file"],
            )
            .expect("pebble", "account", "error", &["EAB"])
            .expect("pebble", "profile", "error", &["\"odd\"", "one of default"]);
    });
}

#[test]
fn a_skewed_clock_is_found() {
    isolated(|| {
        let ca = Pebble::start();
        let mut host = Host::with_web(&ca);
        host.set_clock(3 * 3600);
        doctor(&host, &ca).expect("pebble", "clock", "error", &["3 hours ahead", "NTP"]);
    });
}

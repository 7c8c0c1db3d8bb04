//! A fleet that an earlier release left in etcd is taken up as it is.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use serde_json::Value;

use super::etcd::{Etcd, Release};
use super::scene::*;
use crate::harness::*;

const FIXTURE: &str = include_str!("../../fixtures/fleet-1/etcd.json");

#[test]
fn a_new_host_finds_the_certificate_of_a_released_fleet() {
    // The CA is long gone, and no other test may be asked at its port.
    isolated(|| {
        let fixture: Value = serde_json::from_str(FIXTURE).unwrap();
        let etcd = Etcd::start(Release::System, 1);
        for (key, value) in fixture["last"].as_object().unwrap() {
            etcd.put(key, &BASE64.decode(value.as_str().unwrap()).unwrap());
        }

        let host = Host::new();
        host.write("fleet.secret", fixture["secret"].as_str().unwrap());
        let config = format!(
            "state_dir = 'state'\n{WEB}\
         [issuer.pebble]\ndirectory = {}\naccept_terms = true\n\
         [fleet]\netcd = {:?}\nsecret_file = 'fleet.secret'\nhost = 'c'\n",
            fixture["directory"],
            etcd.urls()
        );
        host.write("config.toml", config);
        host.renew();

        assert_eq!(host.assert_matching_pair("web").serial, fixture["serial"]);
        host.assert_state("web", "ok");

        // That fleet had revoked two certificates, one of them for its key.
        let list: Value = serde_json::from_str(&host.read("state/revocations.json")).unwrap();
        let count = |kind: &str| list[kind].as_object().unwrap().len();
        assert_eq!((count("certificates"), count("keys")), (2, 1));
    });
}

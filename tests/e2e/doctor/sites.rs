//! What `doctor` and `status` point out about a site, though its certificate is healthy.

use std::fs;

use crate::harness::*;
use crate::web_servers::scene::Scene;
use crate::web_servers::stock::{Server, with_stock};

const FIX: &str = "certkeeper add web www.web.test --expand";

#[test]
fn a_name_that_the_certificate_lacks_is_noted_for_as_long_as_the_site_has_it() {
    with_stock(Server::Nginx, |stock| {
        let scene = Scene::new(stock);
        let host = &scene.host;
        let file = scene.add_plain_site("web", "web.test");
        stock.start();
        scene.add("web", &["web.test"]).expect_success();
        let attached = stock.read(&file);
        let doctor_exit = host.run(&["doctor"]).status.code();

        let with_name =
            attached.replace("server_name web.test", "server_name web.test www.web.test");
        fs::write(&file, with_name).unwrap();
        // This stores the note.
        host.renew();

        host.run(&["status"]).expect_success().expect_text(FIX);
        assert!(notes(host).contains(FIX));
        let doctor = host.run(&["doctor", "--json"]);
        assert_eq!(doctor.status.code(), doctor_exit);
        let report = doctor.json();
        let mut findings = report["findings"].as_array().unwrap().iter();
        let finding = findings.find(|finding| finding["fix"].to_string().contains(FIX));
        assert_eq!(finding.unwrap()["level"], "warning");

        fs::write(&file, attached).unwrap();

        assert!(!notes(host).contains(FIX));
        assert!(!host.run(&["doctor"]).text().contains(FIX));
    });
}

fn notes(host: &Host) -> String {
    host.assert_state("web", "ok")["notes"].to_string()
}

//! What is somebody else's is not overwritten.

use std::fs;

use super::scene::*;
use crate::harness::*;

const THEIRS: &str = "somebody else's key\n";

#[test]
fn a_file_at_an_output_path_is_refused_and_untouched_even_by_a_forced_removal() {
    let host = host_with_web(&(output("out/web.pem", "combined") + "on_retire = 'delete'"));
    let path = host.write("out/web.pem", THEIRS);
    let before = snapshot(&host.path("out"));

    for _ in 0..2 {
        host.run(&["renew"])
            .expect_code(1)
            .expect_text("out/web.pem")
            .expect_text("adopt");
    }
    assert_eq!(host.assert_state("web", "undelivered")["revision"], 1);
    assert!(!listed(&host, &[]).contains_key(&path));

    host.configure_local("");
    host.run(&["renew"]);
    host.run(&["remove", "--force", "web"]).expect_success();
    assert_eq!(snapshot(&host.path("out")), before);
}

#[test]
fn adopt_takes_a_file_over_and_keeps_one_private_copy_in_the_state_directory() {
    let host = host_with_web(&(output("out/web.pem", "combined") + "adopt = true"));
    let path = host.write("out/web.pem", THEIRS);

    for _ in 0..5 {
        host.force("web").expect_success();
    }

    assert_loaded(&host, "out/web");
    assert_eq!(access(&path).2, 0o600);
    assert_eq!(files_under(&host.path("out")), [path]);
    let copies = copies(&host);
    let [copy] = &copies[..] else {
        panic!("copies: {copies:?}")
    };
    assert_eq!(
        (listed(&host, &[])[copy].as_str(), access(copy).2),
        ("certificate.web", 0o600)
    );

    // Once it is ours, the key is no longer needed.
    declare_web(&host, &output("out/web.pem", "combined"));
    host.force("web").expect_success();
    assert_loaded(&host, "out/web");
}

#[cfg(debug_assertions)]
#[test]
fn a_crash_during_adoption_never_loses_the_file() {
    for_every_step(|step| {
        let host = issued_web("");
        host.write("web.pem", THEIRS);
        declare_web(&host, &(output("web.pem", "combined") + "adopt = true"));
        let crashed = crash_at(step, &host, &["renew"]);

        host.renew();

        assert_loaded(&host, "web");
        assert!(!copies(&host).is_empty());
        crashed
    });
}

#[test]
fn two_certificates_that_claim_one_path_are_a_config_error() {
    let api = certificate("api", &["api.test"])
        + "output = [{ path = 'out/../claimed.pem', format = 'cert' }]";
    let host = host_with_web(&(output("claimed.pem", "cert") + &api));

    for command in ["check", "renew"] {
        host.run(&[command])
            .expect_code(2)
            .expect_text("claimed.pem")
            .expect_text("config.toml:8")
            .expect_text("config.toml:15");
    }
    assert!(!exists(&host, "claimed.pem"));
}

#[test]
fn a_path_that_passes_to_another_certificate_is_not_deleted_with_the_first() {
    let host = issued_web(&(output("site.pem", "cert") + "on_retire = 'delete'"));
    let renamed =
        certificate("site", &[NAME]) + "output = [{ path = 'site.pem', format = 'cert' }]";

    host.configure_local(&renamed);
    host.renew();
    host.run(&["remove", "web"]).expect_success();

    assert_eq!(Certificate::read(host.path("site.pem")), host.leaf("site"));
    assert_eq!(
        listed(&host, &[])[&host.path("site.pem")],
        "certificate.site"
    );
}

#[test]
fn a_path_that_was_given_up_is_not_ours_when_somebody_uses_it_again() {
    let declared = output("web.pem", "cert") + "on_retire = 'delete'";
    let host = issued_web(&declared);
    declare_web(&host, "");
    host.renew();
    assert!(!exists(&host, "web.pem"));
    host.write("web.pem", THEIRS);

    declare_web(&host, &declared);
    host.run(&["renew"]).expect_code(1);

    assert_eq!(host.read("web.pem"), THEIRS);
}

fn copies(host: &Host) -> Vec<std::path::PathBuf> {
    let mut files = files_under(&host.state(""));
    files.retain(|path| fs::read(path).is_ok_and(|content| content == THEIRS.as_bytes()));
    files
}

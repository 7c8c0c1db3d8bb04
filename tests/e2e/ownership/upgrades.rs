//! State that a newer release wrote is refused, and left as it is.

use super::scene::*;
use crate::harness::*;

#[test]
fn every_command_refuses_a_newer_format_names_both_versions_and_touches_nothing() {
    let host = issued_web(&certificate("old", &["old.test"]));
    host.run(&["backup", "earlier.tar"]).expect_success();
    declare_web(&host, "");
    let ours = host.read("state/format");
    host.write("state/format", "977\n");
    // To this release, a newer store may look like a damaged one.
    let database = std::fs::read(host.state("store/db")).unwrap();
    host.write("state/store/db", "the layout of a later sled");
    let before = snapshot(&host.state(""));

    for command in [
        &["run"][..],
        &["renew"],
        &["renew", "--force", "web"],
        &["status"],
        &["files"],
        &["history", "web"],
        &["deploy", "web"],
        &["rollback", "web"],
        &["remove", "--force", "old"],
        &["prune"],
        &["backup", "later.tar"],
        &["restore", "earlier.tar"],
    ] {
        let output = host.run(command).expect_code(1);
        if command[0] != "restore" {
            let text = output.expect_text("newer").text().replace(host.path("").to_str().unwrap(), "");
            let numbers: Vec<_> = text.split(|c: char| !c.is_ascii_digit()).collect();
            assert!(numbers.contains(&"977") && numbers.contains(&ours.trim()), "{text}");
            assert!(!text.contains("corrupt") && !text.contains("damaged"), "{text}");
        }
        assert_eq!(snapshot(&host.state("")), before, "after {command:?}");
    }

    host.write("state/format", ours);
    host.write("state/store/db", database);
    host.renew();
    assert_eq!(host.assert_state("web", "ok")["revision"], 1);
}

#[test]
fn a_format_file_that_is_lost_or_empty_is_written_again() {
    let host = issued_web("");
    let format = host.read("state/format");

    delete(&host, "state/format");
    host.renew();
    assert_eq!(host.read("state/format"), format);

    host.write("state/format", "");
    host.renew();
    assert_eq!((host.read("state/format"), host.revision("web")), (format, 1));
}

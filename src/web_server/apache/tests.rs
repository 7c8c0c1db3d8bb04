use std::fs;

use crate::config::WebServer;
use crate::web_server::draft::Direction;
use crate::web_server::fuzzing;

const MAIN: &str = "\
Listen 80
Listen 443
LoadModule ssl_module mod_ssl.so
LoadModule alias_module mod_alias.so
LoadModule rewrite_module mod_rewrite.so
";
const NAMES: &str = "ServerName a.test\nServerAlias www.a.test\n";

/// The main file after the edit, or `None` if that is refused. The site may include `other`.
fn edited(settings: &str, site: &str, other: &str) -> Option<String> {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().display();
    let main = format!(
        "ServerRoot \"{root}\"\n{MAIN}{settings}<VirtualHost *:80>\n{site}</VirtualHost>\n"
    );
    fs::write(folder.path().join("main"), main).unwrap();
    fs::write(folder.path().join("other"), other).unwrap();

    let draft = fuzzing::attached(WebServer::Apache, folder.path())?;
    Some(draft.changes(Direction::Attach)[0].after.clone())
}

#[test]
fn the_rewrite_engine_is_off_again_before_a_directory_is_chosen() {
    let text = edited("", NAMES, "").unwrap();

    // The route, its copy, and the redirect.
    let lines: Vec<_> = text.lines().map(str::trim_ascii).collect();
    let switches = lines
        .windows(2)
        .filter(|pair| pair[1] == "RewriteEngine on");
    let sections: Vec<_> = switches.map(|pair| pair[0]).collect();
    assert_eq!(sections.len(), 3, "{text}");
    for section in sections {
        assert!(
            section.starts_with("<If \"-z %{REQUEST_FILENAME} && "),
            "{text}"
        );
    }
}

#[test]
fn a_site_gets_no_rule_that_would_bring_in_those_of_the_main_server() {
    let text = edited("RewriteOptions InheritDown\n", NAMES, "").unwrap();

    assert!(!text.contains("RewriteRule"), "{text}");
}

#[test]
fn a_copy_tells_its_backend_of_https() {
    let site = format!("{NAMES}RequestHeader set X-Forwarded-Proto \"http\"\nInclude other\n");

    let text = edited("", &site, "RequestHeader set X-Forwarded-Port 80\n").unwrap();

    let (plain, copy) = text.split_once("<VirtualHost *:443>").unwrap();
    assert!(plain.contains("X-Forwarded-Proto \"http\"\n"), "{text}");
    assert!(copy.contains("X-Forwarded-Proto \"https\"\n"), "{text}");
    assert!(copy.contains("X-Forwarded-Port 443\n"), "{text}");
}

#[test]
fn a_wsgi_daemon_needs_a_copy_with_its_server_name() {
    let aliases = "ServerName b.test\nServerAlias a.test www.a.test\n";
    let daemon = "WSGIDaemonProcess shop\n";
    let group = "WSGIProcessGroup shop\n";

    assert!(edited("", &format!("{aliases}{daemon}{group}"), "").is_none());
    assert!(edited("", &format!("{NAMES}{daemon}{group}"), "").is_some());
    assert!(edited(daemon, &format!("{aliases}{group}"), "").is_some());
}

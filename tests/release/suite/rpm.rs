//! The RPM, under the real `rpm`. `tests/systemd/run` adds a running systemd, and `tests/release/run` SELinux.

use std::fs;

use super::package::PACKAGES;
use super::system::System;

const CONFIG: &str = "issuer.local.kind = 'local'\ncertificate.web.names = 'example.test'\n";

#[test]
fn upgrade_and_removal_keep_the_config_and_the_keys() {
    let (system, package) = (System::new(), &PACKAGES.rpm);
    // This machine's libraries are in no RPM database.
    let rpm = |args: &str| {
        system
            .run(&format!("rpm --dbpath /var/lib/test-rpm --nodeps {args}"))
            .expect_success()
    };
    let is_enabled = || {
        system
            .path("/etc/systemd/system/multi-user.target.wants/certkeeper.service")
            .is_symlink()
    };
    let kept = || {
        [
            "/etc/certkeeper/config.toml",
            "/etc/certkeeper/conf.d/own.toml",
            "/var/lib/certkeeper/certs/web/privkey.pem",
        ]
        .map(|file| fs::read_to_string(system.path(file)).unwrap())
    };
    system
        .run(&format!("rpm -q --requires -p {package}"))
        .expect_text("ca-certificates")
        .expect_text("libc.so.6(GLIBC_");

    rpm(&format!("--install {package}"));
    assert!(is_enabled());
    system
        .run("id certkeeper; certkeeper check; test -f /usr/share/man/man1/certkeeper.1.gz")
        .expect_success();
    fs::write(system.path("/etc/certkeeper/config.toml"), CONFIG).unwrap();
    fs::write(system.path("/etc/certkeeper/conf.d/own.toml"), "# mine\n").unwrap();
    system
        .run("certkeeper renew; systemctl disable certkeeper")
        .expect_success();
    let before = kept();

    // This runs the scripts as an upgrade does.
    rpm(&format!("--reinstall {package}"));
    assert!(
        !is_enabled(),
        "an upgrade enabled what the operator had disabled"
    );
    assert_eq!(kept(), before);

    system.run("systemctl enable certkeeper").expect_success();
    rpm("--erase certkeeper").expect_text("Keys and certificates are kept");
    assert!(!is_enabled() && !system.path("/usr/bin/certkeeper").exists());
    assert_eq!(kept(), before);

    rpm(&format!("--install {package}"));
    assert!(is_enabled());
    assert_eq!(kept(), before);
}

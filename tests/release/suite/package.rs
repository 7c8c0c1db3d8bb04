//! What `packaging/build` packs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::source;
use crate::harness::*;

pub struct Packages {
    pub deb: String,
    pub rpm: String,
    tarball: String,
}

/// Built once for all tests, as that takes seconds.
pub static PACKAGES: LazyLock<Packages> =
    LazyLock::new(|| Packages::of(env!("CARGO_BIN_EXE_certkeeper").as_ref(), "packages"));

impl Packages {
    pub fn of(binary: &Path, folder: &str) -> Self {
        let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join(folder);
        let mut build = Command::new(source("packaging/build"));
        build
            .args(["--fast", "--binary"])
            .arg(binary)
            .arg("--out")
            .arg(out);

        let built = Process::run(&mut build).expect_success();
        let [deb, rpm, tarball] = built.stdout.lines().collect::<Vec<_>>()[..] else {
            panic!("{built}")
        };
        Self {
            deb: deb.into(),
            rpm: rpm.into(),
            tarball: tarball.into(),
        }
    }
}

#[test]
fn the_packages_are_complete_and_lintian_finds_no_error() {
    let host = Host::new();
    let Packages { deb, tarball, .. } = &*PACKAGES;

    let (root, local) = (host.path("root"), host.path("local"));
    Process::run(command("dpkg-deb").args(["--raw-extract", deb]).arg(&root)).expect_success();
    fs::create_dir(&local).unwrap();
    Process::run(
        command("tar")
            .args(["--strip-components=1", "-xf", tarball, "-C"])
            .arg(&local),
    )
    .expect_success();

    for (tree, prefix, zsh) in [
        (root.join("usr"), "/usr", "vendor-completions"),
        (local, "/usr/local", "site-functions"),
    ] {
        for file in [
            "lib/systemd/system/certkeeper-renew.timer",
            "lib/sysusers.d/certkeeper.conf",
            "share/certkeeper/unprivileged.conf",
            "share/certkeeper/certkeeper.rules",
            "share/man/man1/certkeeper.1.gz",
            "share/man/man5/certkeeper-config.5.gz",
            "share/bash-completion/completions/certkeeper",
            &format!("share/zsh/{zsh}/_certkeeper"),
            "share/fish/vendor_completions.d/certkeeper.fish",
            "share/doc/certkeeper/docs/systemd.md",
            "share/doc/certkeeper/config/prometheus/rules.yml",
        ] {
            assert!(tree.join(file).is_file(), "{prefix}/{file} is missing");
        }
        for unit in ["certkeeper", "certkeeper-renew", "certkeeper-wait@"] {
            let text = host.read(tree.join(format!("lib/systemd/system/{unit}.service")));
            assert!(
                text.contains(&format!("\nExecStart={prefix}/bin/certkeeper ")),
                "{text}"
            );
        }
        // The package's upgrade runs `check`, so the config must pass it as shipped.
        let mut check = Command::new(tree.join("bin/certkeeper"));
        Process::run(
            check
                .arg("check")
                .arg("--config")
                .arg(tree.join("share/certkeeper/config.toml")),
        )
        .expect_success();
    }
    assert_eq!(
        host.read("root/DEBIAN/conffiles"),
        "/etc/certkeeper/config.toml\n"
    );
    assert!(
        host.read("root/DEBIAN/control")
            .contains("\nDepends: libc6 (>= 2.")
    );
    assert!(root.join("etc/certkeeper/conf.d").is_dir());
    assert!(
        !root.join("var").exists(),
        "dpkg would delete state that the package owned"
    );
    assert!(
        host.read("local/share/doc/certkeeper/library-licences")
            .contains("==== rustls ")
    );

    Process::run(command("lintian").args(["--fail-on", "error", deb])).expect_success();
}

#[test]
fn every_command_and_config_key_is_in_a_man_page() {
    let host = manual();
    let help = host.run(&["--help"]).expect_success().stdout;
    let listed = help
        .split_once("Commands:\n")
        .unwrap()
        .1
        .lines()
        .take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .collect();
    assert!(commands.contains(&"renew"), "{help}");
    let main = read_page(&host.path("out/man1/certkeeper.1"));
    for name in commands.iter().filter(|name| !["help", ""].contains(name)) {
        assert!(main.contains(&format!("certkeeper-{name}(1)")), "{name}");
        assert!(
            host.path(format!("out/man1/certkeeper-{name}.1")).is_file(),
            "{name}"
        );
    }
    assert!(
        !main.contains("certkeeper-manual") && !main.contains(host.path("").to_str().unwrap()),
        "{main}"
    );
    assert!(read_page(&host.path("out/man1/certkeeper-renew.1")).contains("--dry-run"));

    let config = read_page(&host.path("out/man5/certkeeper-config.5"));
    let reference = fs::read_to_string(source("docs/config.md")).unwrap();
    for key in reference
        .lines()
        .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
    {
        assert!(config.contains(key), "{key}");
    }
    assert!(
        !config.contains("|---") && !config.contains("```"),
        "{config}"
    );
}

#[test]
fn the_shells_complete_commands_and_options() {
    let host = manual();
    let script = |name: &str| -> PathBuf { host.path("out/completions").join(name) };
    let bash = r#"source "$0"; COMP_WORDS=(certkeeper "$@"); COMP_CWORD=$#
        _certkeeper certkeeper "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    let in_bash = |words: &[&str]| {
        Process::run(
            command("bash")
                .args(["-c", bash])
                .arg(script("certkeeper.bash"))
                .args(words),
        )
        .stdout
    };
    assert_eq!(in_bash(&["stat"]), "status\n");
    assert_eq!(in_bash(&["renew", "--dry"]), "--dry-run\n");
    assert_eq!(in_bash(&["manu"]), "\n");

    let mut fish = command("fish");
    fish.args([
        "--no-config",
        "-c",
        "source $argv[1]; complete -C 'certkeeper renew --dry'",
    ]);
    Process::run(
        fish.arg(script("certkeeper.fish"))
            .env("HOME", host.path("")),
    )
    .expect_text("--dry-run");

    Process::run(command("zsh").arg("-n").arg(script("_certkeeper"))).expect_success();
    assert!(
        host.read(script("_certkeeper"))
            .starts_with("#compdef certkeeper")
    );
}

fn manual() -> Host {
    let host = Host::new();
    host.run(&["manual", "out"]).expect_success();
    host
}

/// As a reader sees it. groff must have nothing to warn of.
fn read_page(page: &Path) -> String {
    let mut man = command("man");
    man.args(["--warnings", "--no-hyphenation", "--local-file"])
        .arg(page)
        .env("MANWIDTH", "200")
        .env("LC_ALL", "C.UTF-8");
    let shown = Process::run(&mut man).expect_success();
    assert_eq!(shown.stderr, "");
    shown.stdout
}

//! Several files: which of them are good, and what is read from disk.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use rustix::fs::{CWD, Mode, mkfifoat};
use tempfile::TempDir;

use super::*;
use crate::model::CertificateName;

/// A main file with a `conf.d/`.
struct Folder(TempDir);

impl Folder {
    fn new(main: &[&str], files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        fs::write(folder.main(), main.concat()).unwrap();
        fs::create_dir(folder.path("conf.d")).unwrap();
        for (name, text) in files {
            fs::write(folder.file(name), text).unwrap();
        }
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn main(&self) -> PathBuf {
        self.path("config.toml")
    }

    fn file(&self, name: &str) -> PathBuf {
        self.path(&format!("conf.d/{name}.toml"))
    }

    fn load(&self) -> Config {
        load(&self.main()).unwrap()
    }
}

/// The good certificates, then each file that is set aside with its own: `a b | file: c d`.
fn outline(config: &Config) -> String {
    let mut outline = join(config.certificates.keys());
    for aside in &config.set_aside {
        let file = aside.file.file_stem().unwrap().display();
        outline += &format!(" | {file}: {}", join(&aside.certificates));
    }
    outline
}

fn join<'a>(names: impl IntoIterator<Item = &'a CertificateName>) -> String {
    let names: Vec<_> = names.into_iter().map(CertificateName::as_str).collect();
    names.join(" ")
}

fn certificate(name: &str, more: &str) -> String {
    format!("[certificate.{name}]\nnames = '{name}.test'\n{more}\n")
}

#[test]
fn files_refer_to_each_other_in_any_order_and_keep_their_own_folder() {
    let folder = Folder::new(
        &["[template.t]\nwebroot = 'www'\n", WEB],
        &[
            (
                "a",
                &certificate(
                    "a",
                    "template = 't'\noutput = { path = 'a.pem', format = 'key' }",
                ),
            ),
            ("z", ACME),
            (".hidden", "junk"),
        ],
    );
    fs::write(folder.path("conf.d/a.toml.dpkg-old"), "junk").unwrap();

    let config = folder.load();
    assert_eq!(outline(&config), "a web");
    assert_eq!(
        config.certificates["a"].challenge.webroot,
        Some(folder.path("www"))
    );
    assert_eq!(
        config.certificates["a"].outputs[0].path,
        folder.path("conf.d/a.pem")
    );
}

#[test]
fn a_bad_file_goes_whole_with_what_it_seems_to_declare() {
    for (text, names) in [
        (
            "[certificate.a]\nnames = 'a.test'\n[certificate.b]\nnames = 'http://b'",
            "a b",
        ),
        (
            "[certificate.a]\nnames = ['a.test'\n[certificate.'b.c']\nnames = \"",
            "a b.c",
        ),
        ("junk junk\n[certificate.a\nnames = 'a.test'", "a"),
        ("[certificate.“a.b”]\nnames = 'a.test'", "a.b"),
        ("[certificate.a.b]\nnames = 'a.test'", "a.b"),
        ("[certificates.a]\nnames = 'a.test'", "a"),
        ("[certificate]\na.names = [", "a"),
    ] {
        assert_eq!(
            outline(&Folder::new(&[ACME, WEB], &[("x", text)]).load()),
            format!("web | x: {names}"),
            "{text}"
        );
    }
}

#[test]
fn a_host_wide_setting_must_move() {
    let folder = Folder::new(&[], &[("x", "state_dir = '/x'\n[http01]\nredirect = true")]);

    let config = folder.load();
    assert_eq!(
        Vec::from_iter(config.set_aside[0].problems.iter().map(line)),
        [1, 2]
    );
    says(
        &config.set_aside[0].problems[1],
        "whole host",
        &format!("move it to {}", folder.main().display()),
    );
    assert!(!config.http01.redirect);
}

#[test]
fn dependants_follow_a_bad_file_and_those_of_the_main_file_go_alone() {
    let folder = Folder::new(
        &[ACME, WEB, &certificate("m", "services = 'second'")],
        &[
            ("a", &certificate("a", "services = 'second'")),
            (
                "b",
                &(certificate("b", "services = 'first'") + "[service.second]\nunit = 's'"),
            ),
            ("c", "[service.first]\nunit = oops"),
        ],
    );

    let config = folder.load();
    assert_eq!(outline(&config), "web | config: m | a: a | b: b | c: ");
    assert!(!config.services.contains_key("second"));
    let problem = &config.set_aside[1].problems[0];
    says(problem, "b.toml, which is set aside", "b.toml");
    assert_eq!(line(problem), 3);
}

#[test]
fn of_two_claims_the_later_file_goes() {
    let output = "output = { path = '/o', format = 'key' }";
    let folder = Folder::new(
        &[ACME, WEB],
        &[
            ("a", &certificate("a", output)),
            ("b", &(certificate("b", "") + WEB)),
            ("c", &certificate("c", output)),
            ("d", ACME),
        ],
    );

    let config = folder.load();
    assert_eq!(outline(&config), "a web | b: b | c: c | d: ");
    says(
        &config.set_aside[0].problems[0],
        &format!("here and at {}:4", folder.main().display()),
        "rename",
    );
    says(&config.set_aside[1].problems[0], "a.toml:3", "its own path");
}

#[test]
fn a_second_issuer_stops_nobody_else() {
    let second = LOCAL.to_owned() + &certificate("b", "issuer = 'own'");

    let config = Folder::new(&[ACME], &[("a", &second), ("web", WEB)]).load();
    assert_eq!(outline(&config), "web | a: b");
    says(
        &config.set_aside[0].problems[0],
        "issuer of web ambiguous",
        "issuer = \"ca\"",
    );
    assert_eq!(
        outline(&Folder::new(&[ACME, WEB, "issuer = 'ca'"], &[("a", &second)]).load()),
        "b web"
    );

    let config = Folder::new(&[WEB], &[("a", &second), ("ca", ACME)]).load();
    assert_eq!(outline(&config), "b | config: web");
    says(
        &config.set_aside[0].problems[0],
        "several are declared",
        "ca, own",
    );
}

#[test]
fn an_issuer_that_is_no_default_leaves_the_others_alone() {
    let second = format!(
        "{LOCAL}default = false\n{}",
        certificate("b", "issuer = 'own'")
    );
    for folder in [
        Folder::new(&[ACME], &[("a", &second), ("web", WEB)]),
        Folder::new(&[WEB], &[("a", &second), ("ca", ACME)]),
    ] {
        let config = folder.load();
        assert_eq!(outline(&config), "b web");
        assert_eq!(config.default_issuer.as_deref(), Some("ca"));
    }
    let config = Folder::new(&[&second], &[("web", WEB)]).load();
    says(
        &config.set_aside[0].problems[0],
        "none may be the default",
        "own",
    );
}

#[test]
fn a_rejection_lists_the_mistakes_of_every_file() {
    let folder = Folder::new(&["oops = 1\n", ACME], &[("a", "[certificate.a]")]);
    let files: Vec<_> = load(&folder.main())
        .unwrap_err()
        .problems
        .into_iter()
        .map(|problem| problem.file)
        .collect();
    assert_eq!(files, [folder.main(), folder.file("a")]);
    says(
        &load(&folder.path("none.toml")).unwrap_err().problems[0],
        "cannot be read",
        "--config",
    );
}

#[test]
fn what_cannot_be_read_is_set_aside() {
    let folder = Folder::new(
        &[ACME, WEB, &certificate("m", "services = 'elsewhere'")],
        &[],
    );
    mkfifoat(CWD, folder.file("fifo"), Mode::RWXU).unwrap();
    fs::File::create(folder.file("huge"))
        .unwrap()
        .set_len(limits::FILE_BYTES as u64 + 1)
        .unwrap();
    symlink("nowhere", folder.file("link")).unwrap();

    let config = folder.load();
    assert_eq!(
        outline(&config),
        "web | config: m | fifo:  | huge:  | link: "
    );
    says(&config.set_aside[2].problems[0], "64 MiB", "split");

    let folder = Folder::new(&[ACME, WEB], &[]);
    fs::remove_dir(folder.path("conf.d")).unwrap();
    assert_eq!(outline(&folder.load()), "web");
    fs::write(folder.path("conf.d"), "").unwrap();
    assert_eq!(outline(&folder.load()), "web | conf: ");
}

fn load_bytes(bytes: impl AsRef<[u8]>) -> Config {
    let folder = Folder::new(&[ACME], &[]);
    fs::write(folder.file("x"), bytes).unwrap();
    folder.load()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn byte_order_marks_and_any_line_ending_are_read() {
    let windows = format!("\u{feff}{WEB}# café\n").replace('\n', "\r\n");
    for bytes in [
        windows.clone().into_bytes(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        WEB.replace('\n', "\r").into_bytes(),
    ] {
        assert_eq!(outline(&load_bytes(bytes)), "web");
    }
}

#[test]
fn latin_1_is_named_with_its_line() {
    let config = load_bytes([WEB.as_bytes(), b"# caf\xe9\n"].concat());
    assert_eq!(outline(&config), " | x: web");

    let problem = &config.set_aside[0].problems[0];
    assert_eq!(line(problem), 3);
    says(problem, "Latin-1", "UTF-8");
}

#[test]
fn utf16_without_a_byte_order_mark_is_named_and_retires_nothing() {
    for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let config = load_bytes(utf16(&format!("password = 'hunter2'\n{WEB}"), to_bytes));
        assert_eq!(outline(&config), " | x: web");

        let problem = &config.set_aside[0].problems[0];
        says(problem, "UTF-16 with no byte order mark", "UTF-8");
        assert!(problem.to_string().contains("hidden"), "{problem}");
    }
}

#[test]
fn a_candidate_stands_in_for_one_file() {
    let folder = Folder::new(&[ACME], &[("a", &certificate("a", ""))]);
    let candidate = folder.path("candidate");
    fs::write(&candidate, WEB).unwrap();
    symlink(".", folder.path("alias")).unwrap();
    let tried = |path: PathBuf| {
        Loader::new(&folder.main())
            .with_copy(&path, &candidate)?
            .load()
    };

    assert_eq!(outline(&tried(folder.file("a")).unwrap()), "web");
    assert_eq!(
        outline(&tried(folder.path("alias/conf.d/new.toml")).unwrap()),
        "a web"
    );
    says(
        &tried(folder.main()).unwrap_err().problems[0],
        "no issuer",
        "declare",
    );
    for elsewhere in ["other.toml", "conf.d/a.conf", "conf.d/sub/a.toml"] {
        says(
            &tried(folder.path(elsewhere)).unwrap_err().problems[0],
            "would not be read",
            "NAME.toml",
        );
    }
}

#[test]
fn files_can_be_tried_before_any_exists() {
    let folder = Folder(TempDir::new().unwrap());
    let config = Loader::new(&folder.main())
        .with_file(&folder.main(), ACME.into())
        .with_file(&folder.file("web"), WEB.into())
        .load()
        .unwrap();
    assert_eq!(*config.certificates["web"].file, folder.file("web"));
}

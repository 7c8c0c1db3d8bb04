//! What `files` says, what is really on disk, and a DNS provider whose records can be counted.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

pub use crate::delivery::scene::*;
use crate::harness::*;

/// Each path that `files` lists for these certificates, or for all, with its owner.
#[track_caller]
pub fn listed(host: &Host, names: &[&str]) -> BTreeMap<PathBuf, String> {
    let answer = host
        .spawn(&[&["files", "--json"], names].concat())
        .wait()
        .expect_success()
        .json();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    answer["files"]
        .as_array()
        .unwrap()
        .iter()
        .map(|file| (text(&file["path"]).into(), text(&file["owner"])))
        .collect()
}

#[track_caller]
pub fn leftovers(host: &Host) -> Vec<Value> {
    host.spawn(&["files", "--json"]).wait().json()["leftovers"]
        .as_array()
        .unwrap()
        .clone()
}

/// The mode and a digest of each file under a folder; of a link, its target.
pub fn snapshot(folder: &Path) -> BTreeMap<PathBuf, String> {
    let describe = |path: &Path| {
        let found = path.symlink_metadata().unwrap();
        let content = if found.is_file() {
            fs::read(path).unwrap()
        } else {
            Vec::new()
        };
        let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &content);
        format!(
            "{:o} {digest:?} {:?}",
            found.mode(),
            fs::read_link(path).ok()
        )
    };
    files_under(folder)
        .iter()
        .map(|path| (path.strip_prefix(folder).unwrap().into(), describe(path)))
        .collect()
}

pub fn lose_store(host: &Host) {
    fs::remove_dir_all(host.state("store")).unwrap();
}

/// Nothing of the certificate is left in the state directory, or known to any command.
#[track_caller]
pub fn assert_gone(host: &Host, name: &str) {
    let folder = host.state("certs").join(name);
    assert!(!folder.exists(), "still there: {:?}", files_under(&folder));
    assert_eq!(host.status_of(name), Value::Null);
    assert!(
        !listed(host, &[])
            .values()
            .any(|owner| *owner == format!("certificate.{name}"))
    );
}

/// `[dns.hook]`, which publishes in Pebble's DNS server and keeps a file in `records/` for each record.
/// Each clean-up is noted in `cleanups`, and fails while `dns.broken` exists.
pub fn dns_section(host: &Host, ca: &Pebble) -> String {
    fs::create_dir_all(host.path("records")).unwrap();
    let body = format!(
        r#"if [ "$1" = present ]; then
    touch "records/$2$3"
    curl -fsS --noproxy '*' -d "{{\"host\":\"$2\",\"value\":\"$3\"}}" http://{}/set-txt
else
    echo "$2" >> cleanups
    if [ -e dns.broken ]; then echo 'the provider is down' >&2; exit 1; fi
    rm -f "records/$2$3"
fi"#,
        ca.dns.management
    );
    format!(
        "[dns.hook]\nprovider = 'command'\ncommand = [{:?}]\nresolvers = '{}'\n\
         follow_cname = false\npropagation_timeout = '0s'\n",
        host.script("dns-hook", &body),
        ca.dns.address
    )
}

pub fn dns_records(host: &Host) -> usize {
    fs::read_dir(host.path("records")).unwrap().count()
}

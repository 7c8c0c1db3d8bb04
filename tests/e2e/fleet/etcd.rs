//! A real etcd cluster on loopback.

use std::path::PathBuf;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

/// The program that `tests/provision` gets for each.
#[derive(Clone, Copy)]
pub enum Release {
    /// 3.4 on Debian 12.
    System,
    /// 3.5 or later.
    Newer,
}

pub struct Etcd {
    release: Release,
    /// For each member, its ports for clients and for peers.
    ports: Vec<(u16, u16)>,
    members: Vec<Option<Process>>,
    scheme: &'static str,
    options: Vec<String>,
    /// A cluster that was wiped or restored is a new one.
    generation: u32,
    dir: TempDir,
}

impl Etcd {
    pub fn start(release: Release, members: usize) -> Self {
        let etcd = Self::launch(release, members, "http", &[]);
        etcd.wait_for_quorum();
        etcd
    }

    /// It may not answer yet.
    pub fn launch(
        release: Release,
        members: usize,
        scheme: &'static str,
        options: &[String],
    ) -> Self {
        let ports = (0..members).map(|_| (free_port(), free_port())).collect();
        // In memory, since its syncs would wait for every other test's.
        let dir = tempfile::tempdir_in("/dev/shm")
            .or_else(|_| tempfile::tempdir())
            .unwrap();
        let members = (0..members).map(|_| None).collect();
        let mut etcd = Self {
            release,
            ports,
            members,
            scheme,
            options: options.into(),
            generation: 0,
            dir,
        };
        etcd.start_missing();
        etcd
    }

    pub fn ports(&self) -> Vec<u16> {
        self.ports.iter().map(|(client, _)| *client).collect()
    }

    pub fn urls(&self) -> Vec<String> {
        self.ports()
            .iter()
            .map(|port| format!("{}://127.0.0.1:{port}", self.scheme))
            .collect()
    }

    pub fn kill(&mut self, member: usize) {
        self.members[member].take().unwrap().kill();
    }

    pub fn kill_all(&mut self) {
        self.members
            .iter_mut()
            .filter_map(Option::take)
            .for_each(|mut member| drop(member.kill()));
    }

    pub fn come_back(&mut self) {
        self.start_missing();
        self.wait_for_quorum();
    }

    pub fn wipe(&mut self) {
        self.kill_all();
        self.generation += 1;
        self.come_back();
    }

    pub fn snapshot(&self) -> PathBuf {
        let path = self.dir.path().join("snapshot.db");
        Process::run(
            etcdctl(&self.urls()[..1])
                .args(["snapshot", "save"])
                .arg(&path),
        )
        .expect_success();
        path
    }

    pub fn restore(&mut self, snapshot: &std::path::Path) {
        self.kill_all();
        self.generation += 1;
        for member in 0..self.ports.len() {
            let mut restore = match self.release {
                Release::System => etcdctl(&[]),
                Release::Newer => command("etcdutl"),
            };
            Process::run(
                restore
                    .args(["snapshot", "restore"])
                    .arg(snapshot)
                    .args(self.identity(member)),
            )
            .expect_success();
        }
        self.come_back();
    }

    pub fn leader(&self) -> usize {
        let is_leader = |member: &usize| {
            let status = self.ask(*member, "maintenance/status", json!({}));
            status.is_some_and(|status| status["leader"] == status["header"]["member_id"])
        };
        wait_for("etcd has a leader", || {
            (0..self.ports.len()).find(is_leader)
        })
    }

    /// Forgets every change so far, so that no watch can be resumed.
    pub fn compact(&self) {
        let revision =
            self.call("kv/range", json!({ "key": "AA==" }))["header"]["revision"].clone();
        self.call(
            "kv/compaction",
            json!({ "revision": revision, "physical": true }),
        );
    }

    /// Every key under a prefix that ends in a slash, with its value.
    pub fn under(&self, prefix: &str) -> Vec<(String, Vec<u8>)> {
        pairs(&self.call("kv/range", range(prefix)))
    }

    /// Every value that was ever put under such a prefix, in order.
    #[allow(dead_code, reason = "the tests of the upgrade use it")]
    pub fn history(&self, prefix: &str) -> Vec<(String, Vec<u8>)> {
        let header = &self.call("kv/range", range(prefix))["header"];
        let last: u64 = header["revision"].as_str().unwrap().parse().unwrap();
        let put_at = |revision: u64| {
            let mut request = range(prefix);
            request["revision"] = revision.into();
            request["min_mod_revision"] = revision.into();
            pairs(&self.call("kv/range", request))
        };
        (1..=last).flat_map(put_at).collect()
    }

    pub fn put(&self, key: &str, value: &[u8]) {
        self.call(
            "kv/put",
            json!({ "key": BASE64.encode(key), "value": BASE64.encode(value) }),
        );
    }

    pub fn delete_under(&self, prefix: &str) {
        self.call("kv/deleterange", range(prefix));
    }

    fn wait_for_quorum(&self) {
        for member in 0..self.ports.len() {
            wait_for("etcd answers", || {
                self.ask(member, "kv/range", json!({ "key": "AA==" }))
            });
        }
    }

    /// Through its JSON gateway, which shares no code with our client.
    fn call(&self, path: &str, body: Value) -> Value {
        wait_for("etcd answers", || {
            (0..self.ports.len()).find_map(|member| self.ask(member, path, body.clone()))
        })
    }

    fn ask(&self, member: usize, path: &str, body: Value) -> Option<Value> {
        let request = Request::new("POST", &format!("/v3/{path}"), "127.0.0.1").with_json(&body);
        request
            .send_to(loopback(self.ports[member].0))
            .ok()
            .filter(|answer| answer.status == 200)
            .map(|it| it.json())
    }

    fn start_missing(&mut self) {
        for member in 0..self.ports.len() {
            let (url, peer) = (
                &self.urls()[member],
                format!("http://127.0.0.1:{}", self.ports[member].1),
            );
            let mut server = command(if matches!(self.release, Release::System) {
                "etcd"
            } else {
                "etcd-server"
            });
            server.args(self.identity(member)).args(&self.options);
            server.args([
                "--listen-client-urls",
                url,
                "--advertise-client-urls",
                url,
                "--listen-peer-urls",
                &peer,
            ]);
            self.members[member].get_or_insert_with(|| Process::spawn(&mut server));
        }
        for (member, (port, _)) in self.members.iter_mut().flatten().zip(&self.ports) {
            member.wait_for_port(*port);
        }
    }

    fn identity(&self, member: usize) -> Vec<String> {
        let peer = |index: usize| format!("http://127.0.0.1:{}", self.ports[index].1);
        let all: Vec<_> = (0..self.ports.len())
            .map(|index| format!("m{index}={}", peer(index)))
            .collect();
        vec![
            format!("--name=m{member}"),
            format!(
                "--data-dir={}/{}-{member}",
                self.dir.path().display(),
                self.generation
            ),
            format!("--initial-advertise-peer-urls={}", peer(member)),
            format!("--initial-cluster={}", all.join(",")),
            format!("--initial-cluster-token=generation-{}", self.generation),
        ]
    }
}

pub fn etcdctl(urls: &[String]) -> Command {
    let mut etcdctl = command("etcdctl");
    etcdctl
        .env("ETCDCTL_API", "3")
        .args(urls.iter().map(|url| format!("--endpoints={url}")));
    etcdctl
}

fn range(prefix: &str) -> Value {
    json!({ "key": BASE64.encode(prefix), "range_end": BASE64.encode(format!("{}0", prefix.trim_end_matches('/'))) })
}

fn pairs(found: &Value) -> Vec<(String, Vec<u8>)> {
    let bytes = |text: &Value| BASE64.decode(text.as_str().unwrap_or_default()).unwrap();
    let pair = |kv: &Value| {
        (
            String::from_utf8(bytes(&kv["key"])).unwrap(),
            bytes(&kv["value"]),
        )
    };
    found["kvs"]
        .as_array()
        .into_iter()
        .flatten()
        .map(pair)
        .collect()
}

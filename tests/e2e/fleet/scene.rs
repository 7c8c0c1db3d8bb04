//! Hosts that declare the same certificate, behind a round-robin HAProxy at the port where the CA validates.

use std::ops::Deref;

use super::etcd::Etcd;
use crate::harness::*;

pub const SECRET: &str = "the fleet's secret, of more than 32 characters";
/// `Member::configure` merges more keys into this.
pub const WEB: &str = "[certificate.web]\nnames = ['example.test']\n";
/// For a host that dies: the least that etcd grants.
pub const QUICK: &str = "fleet.takeover_after = '2s'\n";

pub struct Member {
    pub host: Host,
    pub name: String,
    pub port: u16,
    pub tls_port: u16,
    pub etcd: Vec<String>,
    pub fleet: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Balancing {
    /// Each request goes to the next host, so a validation fails unless all answer.
    Blind,
    /// A host that does not answer is passed over.
    Retrying,
}

impl Member {
    /// Named `a`, `b`, `c`, …, and configured with `toml`.
    pub fn several<const N: usize>(ca: &Pebble, etcd: &Etcd, toml: &str) -> [Self; N] {
        std::array::from_fn(|index| {
            let (host, name) = (Host::new(), char::from(b'a' + index as u8).to_string());
            host.write("fleet.secret", SECRET);
            let member = Self {
                host,
                name,
                port: free_port(),
                tls_port: free_port(),
                etcd: etcd.urls(),
                fleet: "default".into(),
            };
            member.configure(ca, toml);
            member
        })
    }

    pub fn configure(&self, ca: &Pebble, toml: &str) {
        let Self {
            name, etcd, fleet, ..
        } = self;
        let mut config: toml::Table = toml.parse().unwrap();
        let ours = format!(
            "etcd = {etcd:?}\nsecret_file = 'fleet.secret'\nhost = '{name}'\nname = '{fleet}'\ntakeover_after = '6s'"
        );
        let mut section: toml::Table = ours.parse().unwrap();
        section.extend(
            config
                .remove("fleet")
                .and_then(|it| it.as_table().cloned())
                .unwrap_or_default(),
        );
        config.insert("fleet".into(), section.into());
        self.configure_alone(ca, &config.to_string());
    }

    /// Without `[fleet]`.
    pub fn configure_alone(&self, ca: &Pebble, toml: &str) {
        let listen = format!(
            "\n[http01]\nlisten = '127.0.0.1:{}'\n[tlsalpn01]\nlisten = '127.0.0.1:{}'\n",
            self.port, self.tls_port
        );
        self.host.configure(ca, &(toml.to_owned() + &listen));
    }

    /// Starts its daemon, and waits until that has joined.
    #[track_caller]
    pub fn join(&self) -> Process {
        let daemon = self.daemon();
        self.wait_for_link(true);
        daemon
    }

    #[track_caller]
    pub fn wait_for_link(&self, is_up: bool) {
        wait_until(&format!("the link of {} is up: {is_up}", self.name), || {
            let fleet = &self.status()["fleet"];
            if is_up {
                fleet["connected"] == true
            } else {
                fleet["error"].is_string()
            }
        });
    }

    pub fn overview(&self) -> serde_json::Value {
        self.spawn(&["fleet", "--json"]).wait().json()
    }
}

impl Deref for Member {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

pub fn balancer(ca: &Pebble, members: &[Member], balancing: Balancing) -> Process {
    let retries = match balancing {
        Balancing::Blind => "retries 0\n timeout server 20s",
        Balancing::Retrying => {
            "retries 8\n option redispatch 1\n retry-on all-retryable-errors 404\n timeout server 1s"
        }
    };
    let servers = |port: fn(&Member) -> u16| -> String {
        members
            .iter()
            .map(|member| format!(" server {} 127.0.0.1:{}\n", member.name, port(member)))
            .collect()
    };
    let config = format!(
        "global\n maxconn 100\n nbthread 1\ndefaults\n balance roundrobin\n timeout connect 200ms\n timeout client 20s\n\
         listen http\n mode http\n bind 127.0.0.1:{}\n {retries}\n{}\
         listen tls\n mode tcp\n bind 127.0.0.1:{}\n retries 0\n timeout server 20s\n{}",
        ca.http_port,
        servers(|member| member.port),
        ca.tls_port,
        servers(|member| member.tls_port),
    );
    let mut haproxy = Process::spawn(
        command("haproxy")
            .args(["-db", "-f"])
            .arg(members[0].write("haproxy.cfg", config)),
    );
    haproxy.wait_for_port(ca.http_port);
    haproxy
}

/// Waits until all have the certificate that the CA has issued as its `count`th and last, and are `ok` with it.
#[track_caller]
pub fn wait_for_all<'a>(
    ca: &Pebble,
    members: impl IntoIterator<Item = &'a Member>,
    count: usize,
) -> Certificate {
    wait_until(&format!("the CA has issued {count}"), || {
        ca.issued() >= count
    });
    let log = ca.log();
    let serial = log
        .rsplit("Issued certificate serial ")
        .next()
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .trim_start_matches('0');
    let leaves = members.into_iter().map(|member| {
        wait_until(&format!("{} has {serial}", member.name), || {
            member.revision("web") > 0 && member.leaf("web").serial == serial
        });
        member.wait_for_state("web", "ok");
        member.assert_matching_pair("web")
    });
    let leaf = leaves.last().unwrap();
    assert_eq!(ca.issued(), count, "issuances");
    leaf
}

/// A `[dns.zone]` section that sets records in the CA's DNS, and notes each call in `dns.log`.
pub fn dns_section(ca: &Pebble, host: &Host) -> String {
    let script = format!(
        r#"echo "$1" >> dns.log
[ ! -e no-dns-secret ]
[ "$1" = present ] && path=set-txt || path=clear-txt
curl -sf -d "{{\"host\": \"${{2%.}}.\", \"value\": \"$3\"}}" http://{}/$path"#,
        ca.dns.management
    );
    format!(
        "[dns.zone]\nprovider = 'command'\ncommand = [{:?}]\npropagation_timeout = '0s'\n",
        host.script("dns", &script)
    )
}

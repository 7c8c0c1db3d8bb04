//! What a listening socket speaks, by its program and its port.

use std::net::SocketAddr;
use std::time::Duration;

use super::bind::{Bind, expected_at};
use super::program::Program;
use super::{ReadWebServer, haproxy, postfix};
use crate::config::{Protocol, WebServer};
use crate::plan::delivery::search::Expected;

/// A server that greets does so at once, and a port that speaks TLS costs this wait.
const GREETING_WITHIN: Duration = Duration::from_millis(500);
/// A mail server may start a process or look the client up first.
const SLOW_GREETING_WITHIN: Duration = Duration::from_secs(3);

pub const NGINX: [&str; 3] = ["nginx", "openresty", "angie"];
/// The last is what mod_perl leaves of the name.
pub const APACHE: [&str; 3] = ["apache2", "httpd", "/usr/sbin/apach"];

/// These pass a container's published ports on to it.
pub const CONTAINER_FORWARDERS: [&str; 9] = [
    "conmon",
    "docker-proxy",
    "dockerd",
    "pasta",
    "pasta.avx2",
    "podman",
    "rootlesskit",
    "rootlessport",
    "slirp4netns",
];

/// These may pass a connection on unread, and we do not know their configs.
const PROXIES: [&str; 22] = [
    "balance",
    "envoy",
    "frpc",
    "frps",
    "gobetween",
    "gost",
    "inetd",
    "kube-proxy",
    "kubectl",
    "ncat",
    "pen",
    "redir",
    "rinetd",
    "sniproxy",
    "socat",
    "ssh",
    "sshd",
    "sslh",
    "stunnel",
    "systemd-socket",
    "traefik",
    "xinetd",
];

/// How the ports of one program are told.
pub enum Rules {
    /// By its config, and not at all where that says nothing.
    Config(Vec<Bind>),
    /// It has one protocol, whatever the port.
    Always(Protocol),
    /// By the usual meaning of the port, or else by what the server says.
    ByPort { greeting_within: Duration },
}

impl Rules {
    /// It blocks.
    pub fn of(program: &Program, read_web_server: ReadWebServer) -> Self {
        let binds = match program.name.as_str() {
            "haproxy" => haproxy::binds(program),
            "postfix" => postfix::binds(program),
            name if NGINX.contains(&name) => read_web_server(WebServer::Nginx, program),
            name if APACHE.contains(&name) => read_web_server(WebServer::Apache, program),
            _ => None,
        };
        binds.map_or_else(|| Self::by_name(&program.name), Self::Config)
    }

    /// For a program whose config we cannot read.
    pub fn by_name(name: &str) -> Self {
        // As in `stunnel4` and `sslh-fork`.
        let is = |known: &&str| {
            let rest = name.strip_prefix(known);
            rest.is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
        };
        let is_among = |names: &[&str]| names.iter().any(is);

        let is_proxy = is_among(&PROXIES) || is_among(&NGINX) || is(&"haproxy");
        if is_proxy || is_among(&CONTAINER_FORWARDERS) {
            Self::Config(Vec::new())
        } else if is_among(&["postgres", "postmaster", "pgbouncer"]) {
            Self::Always(Protocol::Postgres)
        } else if is_among(&["dovecot", "exim", "postfix", "proftpd", "sendmail", "smtpd"]) {
            Self::ByPort {
                greeting_within: SLOW_GREETING_WITHIN,
            }
        } else if is(&"slapd") {
            Self::Always(Protocol::Ldap)
        } else if is_among(&["mariadb", "mariadbd", "mysql", "mysqld"]) {
            Self::Always(Protocol::Mysql)
        } else {
            Self::ByPort {
                greeting_within: GREETING_WITHIN,
            }
        }
    }

    /// What the socket speaks, and whether it wants a PROXY header.
    pub fn expected_at(&self, socket: SocketAddr) -> (Expected, bool) {
        let expected = match (self, usual_at(socket.port())) {
            (Self::Config(binds), _) => return expected_at(binds, socket),
            (_, Some(Expected::NoTls)) => Expected::NoTls,
            (Self::Always(Protocol::Ldap), Some(usual)) => usual,
            (Self::Always(protocol), _) => Expected::Likely(*protocol),
            (Self::ByPort { .. }, Some(usual)) => usual,
            (Self::ByPort { greeting_within }, None) => Expected::Anything {
                greeting_within: *greeting_within,
            },
        };
        (expected, false)
    }
}

fn usual_at(port: u16) -> Option<Expected> {
    let protocol = match port {
        // SSH, Telnet, DNS, HTTP, ManageSieve, Galera's replication, and MySQL's other protocols.
        22 | 23 | 53 | 80 | 4190 | 4444 | 4567 | 4568 | 33060 | 33061 => {
            return Some(Expected::NoTls);
        }
        443 | 636 | 853 | 3269 | 5223 | 5671 | 8443 | 8883 => Protocol::Tls,
        465 | 990 | 993 | 995 => Protocol::ImplicitTls,
        21 => Protocol::Ftp,
        25 | 587 => Protocol::Smtp,
        110 => Protocol::Pop3,
        143 => Protocol::Imap,
        389 | 3268 => Protocol::Ldap,
        3306 => Protocol::Mysql,
        5222 | 5269 => Protocol::Xmpp,
        5432 => Protocol::Postgres,
        _ => return None,
    };
    Some(Expected::Likely(protocol))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_goes_before_the_port() {
        let anything = |greeting_within| Expected::Anything { greeting_within };

        for (program, port, expected) in [
            ("postgres", 443, Expected::Likely(Protocol::Postgres)),
            ("mariadbd", 3307, Expected::Likely(Protocol::Mysql)),
            ("mariadbd", 4567, Expected::NoTls),
            ("slapd", 636, Expected::Likely(Protocol::Tls)),
            ("slapd", 1389, Expected::Likely(Protocol::Ldap)),
            ("dovecot", 110, Expected::Likely(Protocol::Pop3)),
            ("exim4", 2525, anything(SLOW_GREETING_WITHIN)),
            ("pentaho", 9000, anything(GREETING_WITHIN)),
            ("java", 22, Expected::NoTls),
            ("sslh-fork", 443, Expected::Doubtful),
            ("haproxy", 443, Expected::Doubtful),
            ("docker-proxy", 443, Expected::Doubtful),
        ] {
            let socket = SocketAddr::from(([0; 4], port));
            let (found, _) = Rules::by_name(program).expected_at(socket);
            assert_eq!(found, expected, "{program} at {port}");
        }
    }
}

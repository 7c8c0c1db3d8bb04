//! Debian's nginx or Apache as installed, in namespaces where a test may edit its config and use ports 80 and 443.
//!
//! ```ignore
//! with_stock(Server::Nginx, |stock| {
//!     stock.write("sites-enabled/web", "server { listen 80; server_name example.test; }\n");
//!     stock.start();
//!     let ca = stock.pebble();
//! });
//! ```

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::harness::*;

const INSIDE: &str = "CERTKEEPER_TEST_WITH_STOCK_SERVER";
const RELOADS: &str = "/run/reloads";

/// Stands in for systemd, so that the predefined services work. `/run/refuse-reload` makes one reload fail.
const SYSTEMCTL: &str = r#"#!/bin/sh
case $2 in
nginx*) pid=/run/nginx.pid signal=HUP ;;
apache2*) pid=/run/apache2/apache2.pid signal=USR1 ;;
*) echo LoadState=not-found; exit ;;
esac
case $1 in
show) echo LoadState=loaded; [ -s $pid ] && echo ActiveState=active || echo ActiveState=inactive ;;
reload) rm /run/refuse-reload 2>/dev/null && exit 1; echo "$2" >> /run/reloads; kill -s $signal "$(cat $pid)" ;;
*) exit 1 ;;
esac
"#;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    Nginx,
    Apache,
}

pub struct Stock {
    pub server: Server,
}

/// Each path with its mode, owner, group, and bytes or link target.
pub type Tree = BTreeMap<PathBuf, (u32, u32, u32, String)>;

/// Runs the calling test again in new namespaces, and `test` there. Both servers' folders in `/etc` and `/var/www`
/// are copies, and `/run`, `/var/log` and `/etc/letsencrypt` are empty. All that it starts ends with it.
/// Call it once in a test.
pub fn with_stock(server: Server, test: impl FnOnce(&Stock)) {
    if env::var_os(INSIDE).is_some() {
        return test(&Stock { server });
    }
    let dir = Host::new();
    dir.write("resolv.conf", "nameserver 127.0.0.1\n");
    dir.write("hosts", "127.0.0.1 localhost\n");
    dir.write("systemctl", SYSTEMCTL);
    let ip = program("ip");
    // The shell stays, as process 1, to reap the servers' processes.
    let enter = dir.script(
        "enter",
        &format!(
            "{ip:?} link set lo up\n\
             hostname stock.localhost\n\
             for file in resolv.conf hosts; do mount --bind $file /etc/$file; done\n\
             mkdir layers && mount -t tmpfs tmpfs layers\n\
             for folder in /etc/nginx /etc/apache2 /var/www; do cp -a $folder layers; mount --bind layers/${{folder##*/}} $folder; done\n\
             mkdir -p /etc/letsencrypt\n\
             for folder in /run /var/log /var/lib/nginx /etc/letsencrypt; do mount -t tmpfs -o mode=755 tmpfs $folder; done\n\
             mkdir /run/lock /var/log/nginx /var/log/apache2\n\
             chmod +x systemctl && mount --bind systemctl /usr/bin/systemctl\n\
             \"$@\" || true"
        ),
    );
    let mut unshare = command("unshare");
    unshare
        .args([
            "--net",
            "--mount",
            "--uts",
            "--pid",
            "--kill-child",
            "--mount-proc",
            "sh",
        ])
        .arg(enter);
    unshare
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(INSIDE, "1");
    let mut inner = Process::spawn(&mut unshare);
    let deadline = Instant::now() + 4 * PATIENCE;
    while inner.is_running() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(50));
    }
    let log = inner.log();
    assert!(
        log.contains("test result: ok. 1 passed"),
        "the test failed in its namespaces:\n{log}"
    );
}

impl Stock {
    /// As `web_server` and the service spell it.
    pub fn name(&self) -> &'static str {
        match self.server {
            Server::Nginx => "nginx",
            Server::Apache => "apache",
        }
    }

    /// A path in `/etc/nginx` or `/etc/apache2`, unless it is absolute.
    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        Path::new(if self.server == Server::Nginx {
            "/etc/nginx"
        } else {
            "/etc/apache2"
        })
        .join(relative)
    }

    pub fn write(&self, relative: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn read(&self, relative: impl AsRef<Path>) -> String {
        String::from_utf8_lossy(&fs::read(self.path(relative)).unwrap()).into_owned()
    }

    /// Writes `sites-available/NAME.conf`, links it into `sites-enabled`, and returns the former.
    pub fn add_site(&self, name: &str, text: impl AsRef<[u8]>) -> PathBuf {
        let available = format!("sites-available/{name}.conf");
        let link = self.path(format!("sites-enabled/{name}.conf"));
        std::os::unix::fs::symlink(Path::new("..").join(&available), link).unwrap();
        self.write(available, text)
    }

    /// Enables Apache's modules by their links, as `a2enmod` does, but without their dependencies.
    pub fn enable_modules(&self, modules: &[&str]) {
        for file in modules
            .iter()
            .flat_map(|module| ["load", "conf"].map(|ending| format!("{module}.{ending}")))
        {
            if self.path("mods-available").join(&file).exists() {
                let target = Path::new("../mods-available").join(&file);
                std::os::unix::fs::symlink(target, self.path("mods-enabled").join(file)).unwrap();
            }
        }
    }

    /// A CA that validates on port 80.
    pub fn pebble(&self) -> Pebble {
        Pebble::with(PebbleOptions {
            http_port: Some(80),
            ..Default::default()
        })
    }

    /// The server's own test of its config.
    pub fn test(&self) -> Output {
        Process::run(self.control().arg("-t"))
    }

    pub fn start(&self) {
        let arguments: &[&str] = if self.server == Server::Nginx {
            &[]
        } else {
            &["-k", "start"]
        };
        // Not a `Process`, which would take the server along when it is dropped.
        let status = self.control().args(arguments).status().unwrap();
        assert!(
            status.success(),
            "the server did not start: {}",
            self.test()
        );
        wait_until("the server has started", || {
            self.pid().is_some() && (is_listening(80) || is_listening(443))
        });
    }

    pub fn stop(&self) {
        let pid = self.pid().unwrap();
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), Signal::SIGTERM).unwrap();
        wait_until("the server has stopped", || {
            !Path::new(&format!("/proc/{pid}")).exists()
        });
    }

    /// How often `systemctl reload` has been run.
    pub fn reloads(&self) -> usize {
        fs::read_to_string(RELOADS)
            .unwrap_or_default()
            .lines()
            .count()
    }

    pub fn refuse_next_reload(&self) {
        fs::write("/run/refuse-reload", "").unwrap();
    }

    /// All of the server's folder in `/etc`.
    pub fn tree(&self) -> Tree {
        let entry = |path: PathBuf| {
            let found = path.symlink_metadata().unwrap();
            let bytes = match fs::read_link(&path) {
                Ok(target) => target.into_os_string().into_encoded_bytes(),
                Err(_) => fs::read(&path).unwrap(),
            };
            (
                path,
                (
                    found.mode(),
                    found.uid(),
                    found.gid(),
                    bytes.into_iter().map(char::from).collect(),
                ),
            )
        };
        files_under(&self.path("")).into_iter().map(entry).collect()
    }

    #[track_caller]
    pub fn assert_tree(&self, expected: &Tree) {
        let found = self.tree();
        for path in found.keys().chain(expected.keys()) {
            assert_eq!(found.get(path), expected.get(path), "{}", path.display());
        }
    }

    /// Over plain HTTP, on port 80.
    pub fn get(&self, name: &str, path: &str) -> Answer {
        Request::new("GET", path, name)
            .send_to(loopback(80))
            .unwrap()
    }

    fn control(&self) -> std::process::Command {
        command(if self.server == Server::Nginx {
            "nginx"
        } else {
            "apachectl"
        })
    }

    fn pid(&self) -> Option<i32> {
        let file = if self.server == Server::Nginx {
            "/run/nginx.pid"
        } else {
            "/run/apache2/apache2.pid"
        };
        fs::read_to_string(file).ok()?.trim().parse().ok()
    }
}

/// A GET by a client that trusts only `roots_pem`.
pub fn get_over_tls(
    address: SocketAddr,
    name: &str,
    path: &str,
    roots_pem: &str,
) -> io::Result<Answer> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_slice_iter(roots_pem.as_bytes()).map(Result::unwrap),
    );
    let builder = ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    let config = builder
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let connection = ClientConnection::new(
        Arc::new(config),
        ServerName::try_from(name.to_owned()).unwrap(),
    )
    .unwrap();
    let socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    Request::new("GET", path, name).send_over(StreamOwned::new(connection, socket))
}

#[test]
fn both_stock_servers_run_in_the_namespaces() {
    with_stock(Server::Nginx, |nginx| {
        for stock in [
            nginx,
            &Stock {
                server: Server::Apache,
            },
        ] {
            stock.start();
            assert_eq!(stock.get("example.test", "/").status, 200);
            stock.stop();
        }
    });
}

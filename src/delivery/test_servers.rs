//! Real servers for the tests of this folder.

use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::output::Material;
use crate::config::{Protocol, VerifyTarget};
use crate::model::{Command, KeyType, Program, Request};
use crate::os::{now, process};
use crate::pki::Root;
use crate::pki::tests::{DAY, issue, request};

/// Long enough for a machine under heavy load.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn material(names: &[&str], key_type: KeyType) -> Material {
    let root = Root::generate("test", now(), 2 * DAY).unwrap();
    let (key, chain) = issue(
        &root,
        &Request {
            key_type,
            ..request(names)
        },
    );
    Material {
        key,
        chain,
        trust: Some(root.cert_pem()),
        alias: "web".into(),
    }
}

pub fn write_combined(path: &Path, material: &Material) {
    std::fs::write(
        path,
        material.key.to_pem() + &material.chain.fullchain_pem(),
    )
    .unwrap();
}

pub fn program(name: &str) -> PathBuf {
    process::find(&Command {
        program: Program::Argv(vec![name.into()]),
        directory: "/".into(),
    })
    .unwrap()
}

pub fn listen(protocol: Protocol) -> (TcpListener, VerifyTarget) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (
        listener,
        VerifyTarget::new(protocol, "127.0.0.1".into(), port),
    )
}

/// A server that is handed its listening socket as stdin, so that no other test can take its port.
pub struct Server {
    pub target: VerifyTarget,
    child: Child,
}

impl Server {
    /// `LISTEN` in `servers` stands for its address. Its pid file is `nginx.pid`.
    pub fn nginx(folder: &Path, servers: &str) -> Self {
        let (listener, target) = listen(Protocol::Tls);
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path temp;"));
        let http = format!(
            "access_log off; {} {}",
            temporary.join(" "),
            servers.replace("LISTEN", &target.to_string())
        );
        let config = format!(
            "daemon off; pid nginx.pid; error_log error.log; events {{}} http {{ {http} }}"
        );
        std::fs::write(folder.join("nginx.conf"), config).unwrap();
        let mut command = std::process::Command::new(program("nginx"));
        command
            .env("NGINX", "0;")
            .args(["-e", "error.log", "-c", "nginx.conf", "-p"])
            .arg(folder);
        Self::start(command, listener, target)
    }

    /// `bind` is what follows the address on that line.
    pub fn haproxy(folder: &Path, bind: &str) -> Self {
        let (listener, target) = listen(Protocol::Tls);
        let config = format!(
            "global\n maxconn 50\nfrontend test\n mode http\n timeout client 60s\n bind fd@0 {bind}\n"
        );
        std::fs::write(folder.join("haproxy.cfg"), config).unwrap();
        let mut command = std::process::Command::new(program("haproxy"));
        command
            .args(["-db", "-f", "haproxy.cfg"])
            .current_dir(folder);
        Self::start(command, listener, target)
    }

    fn start(
        mut command: std::process::Command,
        listener: TcpListener,
        target: VerifyTarget,
    ) -> Self {
        use std::os::unix::process::CommandExt;
        listener.set_nonblocking(true).unwrap();
        let child = command
            .process_group(0)
            .stdin(OwnedFd::from(listener))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        Self { target, child }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = killpg(
            Pid::from_raw(self.child.id().cast_signed()),
            Signal::SIGKILL,
        );
        let _ = self.child.wait();
    }
}

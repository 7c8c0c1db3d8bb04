//! nginx: with a webroot for the peers and as the listener's rival, or with many sites in TLS.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::ca::HTTP_PORT;
use crate::process::{Process, command};

pub const CHALLENGES: &str = ".well-known/acme-challenge";

pub struct Nginx {
    pub webroot: PathBuf,
    process: Process,
}

impl Nginx {
    pub fn start(folder: &Path) -> Result<Self> {
        let server = format!("server {{ listen 127.0.0.1:{HTTP_PORT}; root webroot; }}");
        Self::with_servers(folder, &server, HTTP_PORT)
    }

    /// `servers` goes into the `http` block, and must listen on `port`.
    pub fn with_servers(folder: &Path, servers: &str, port: u16) -> Result<Self> {
        let folder = folder.join("nginx");
        let webroot = folder.join("webroot");
        fs::create_dir_all(webroot.join(CHALLENGES))?;

        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path {it};"));
        let config = format!(
            "daemon off; user root; pid nginx.pid; worker_processes auto;
             events {{}}
             http {{
                 access_log off; keepalive_requests 1000000; open_file_cache max=16; {}
                 {servers}
             }}",
            temporary.join(" ")
        );
        fs::write(folder.join("nginx.conf"), config)?;
        let mut process = Process::start(
            command("nginx", &folder)
                .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
                .arg(&folder),
        )?;
        process.wait_for_port(port)?;
        Ok(Self { webroot, process })
    }

    /// Returns when the workers have let go of the port too.
    pub fn stop(self) -> Result<()> {
        self.process.stop()
    }
}

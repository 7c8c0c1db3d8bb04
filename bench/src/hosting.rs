//! An nginx with plain HTTP sites, for a client to edit.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::process::{Process, command, output};
use crate::scene::Site;

/// nginx logs this line once for each reload that it begins.
const RELOAD: &str = ": reconfiguring\n";

pub struct Hosting {
    pub folder: PathBuf,
    pub config: PathBuf,
    pub pid_file: PathBuf,
    log: PathBuf,
    process: Process,
}

impl Hosting {
    /// Each name gets a site on port 80, whose page is that name.
    pub fn start(site: &Site) -> Result<Self> {
        let folder = site.folder.join("nginx");
        fs::create_dir_all(folder.join("sites"))?;
        for name in &site.names {
            write_site(&folder, name)?;
        }

        let config = folder.join("nginx.conf");
        let pid_file = folder.join("nginx.pid");
        let log = folder.join("error.log");
        let text = main_config(&folder, &pid_file, &log, site.names.len());
        fs::write(&config, text)?;

        let mut nginx = command("nginx", &folder);
        nginx.args(["-e", "stderr", "-c"]).arg(&config);
        let mut process = Process::start(&mut nginx)?;
        process.wait_for_port(80)?;
        process.wait_until("nginx has written its PID", || Ok(pid_file.exists()))?;

        Ok(Self {
            folder,
            config,
            pid_file,
            log,
            process,
        })
    }

    /// Fails unless the site serves its own page, with a certificate that `chain` vouches for.
    pub fn check_https(&self, name: &str, chain: &Path) -> Result<()> {
        let mut curl = command("curl", &self.folder);
        curl.args(["--silent", "--show-error", "--fail", "--max-time", "30"])
            .args(["--connect-to", "::127.0.0.1:443", "--cacert"])
            .arg(chain)
            .arg(format!("https://{name}/"));

        let page = output(&mut curl).with_context(|| format!("{name} does not serve HTTPS"))?;
        ensure!(page == name, "{name} serves another page: {page:?}");
        Ok(())
    }

    pub fn reloads(&self) -> Result<usize> {
        Ok(fs::read_to_string(&self.log)?.matches(RELOAD).count())
    }

    /// Returns when the workers have let go of the ports too.
    pub fn stop(self) -> Result<()> {
        self.process.stop()
    }
}

fn write_site(folder: &Path, name: &str) -> Result<()> {
    let root = folder.join("www").join(name);
    fs::create_dir_all(&root)?;
    fs::write(root.join("index.html"), name)?;

    let server = format!(
        r"server {{
    listen 80;
    server_name {name};
    root {root:?};
}}
"
    );
    Ok(fs::write(folder.join("sites").join(name), server)?)
}

/// What nginx writes to has an absolute path, since certbot runs it without `-p`.
fn main_config(folder: &Path, pid_file: &Path, log: &Path, sites: usize) -> String {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {:?};", folder.join(kind)))
        .join("\n    ");
    let hash_size = (4 * sites).max(512);

    format!(
        r"daemon off;
user root;
worker_processes auto;
pid {pid_file:?};
error_log {log:?} notice;
events {{
    worker_connections 4096;
}}
http {{
    access_log off;
    server_names_hash_max_size {hash_size};
    server_names_hash_bucket_size 256;
    {temporary}
    server {{
        listen 80 default_server;
        return 404;
    }}
    include sites/*;
}}
"
    )
}

//! Real HAProxy, PostgreSQL and Postfix, each on a loopback port with all its files in the host's
//! folder.

use std::fs;
use std::os::unix::fs::chown;

use nix::unistd::User;

use super::scene::*;
use crate::harness::*;

/// Reloads it by its master's pid file.
pub const HAPROXY_SERVICE: &str = "[service.haproxy]\npid_file = 'haproxy.pid'\nsignal = 'USR2'\n";
pub const POSTGRES_SERVICE: &str = "[service.postgresql]\npid_file = 'postgres/postmaster.pid'\n";
pub const POSTFIX_SERVICE: &str = "[service.postfix]\npid_file = 'postfix/queue/pid/master.pid'\n";

/// Serves every file in the host's folder `crt`. `options` go on the `bind` line.
pub fn haproxy(host: &Host, port: u16, options: &str) -> Process {
    let config = format!(
        "global\n  maxconn 50\n  nbthread 1\n\
         frontend https\n  mode http\n  timeout client 60s\n  \
         bind 127.0.0.1:{port} ssl crt {} {options}\n",
        host.path("crt").display()
    );
    haproxy_with(host, &config)
}

pub fn haproxy_with(host: &Host, config: &str) -> Process {
    let config = host.write("haproxy.cfg", config);
    let mut haproxy = command("haproxy");
    haproxy
        .args(["-W", "-db", "-f"])
        .arg(config)
        .arg("-p")
        .arg(host.path("haproxy.pid"));
    let mut process = Process::spawn(haproxy.current_dir(host.path("")));
    wait_for_haproxy(&mut process);
    process
}

/// Its master ignores signals until a start or a reload is complete, which is a moment after it
/// says so.
pub fn wait_for_haproxy(haproxy: &mut Process) {
    haproxy.wait_until("HAProxy has loaded its config", |haproxy| {
        let log = haproxy.log();
        log.matches("Loading success").count() > log.matches("Reloading HAProxy").count()
            && waits_for_signal(haproxy.id(), Signal::SIGUSR2)
    });
}

fn waits_for_signal(pid: u32, signal: Signal) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let field = |name: &str| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap_or_default()
            .trim()
    };
    let has_it = |name: &str| {
        u64::from_str_radix(field(name), 16).is_ok_and(|set| set >> (signal as u32 - 1) & 1 == 1)
    };
    field("State:").starts_with('S') && has_it("SigCgt:") && !has_it("SigBlk:")
}

/// Serves `web` from the state directory, as the user `postgres`.
pub struct Postgres(Process);

impl Postgres {
    pub fn start(host: &Host, port: u16) -> Self {
        let (user, group) = system_user("postgres");
        let data = host.path("postgres");
        fs::create_dir(&data).unwrap();
        chown(&data, Some(user), Some(group)).unwrap();
        let mut initdb = command_as("initdb", user, group);
        Process::run(
            initdb
                .args(["--no-sync", "--no-locale", "--auth=reject"])
                .arg(&data),
        )
        .expect_success();

        let settings = format!(
            "listen_addresses = '127.0.0.1'\nport = {port}\n\
             unix_socket_directories = ''\nfsync = off\n\
             shared_buffers = 1MB\nssl = on\nssl_cert_file = '{}'\nssl_key_file = '{}'\n",
            host.file("web", "fullchain.pem").display(),
            host.file("web", "privkey.pem").display()
        );
        fs::write(data.join("postgresql.conf"), settings).unwrap();
        let mut server = Self(Process::spawn(
            command_as("postgres", user, group).arg("-D").arg(&data),
        ));
        server.0.wait_for_log("ready to accept connections");
        server
    }

    pub fn process(&self) -> &Process {
        &self.0
    }
}

impl Drop for Postgres {
    /// Killed outright, it would leave its shared memory behind.
    fn drop(&mut self) {
        if self.0.is_running() {
            self.0.signal(Signal::SIGQUIT);
            let log = self.0.wait();
            eprint!("---- {log}");
        }
    }
}

/// Offers STARTTLS with the host's file `mail.pem`. It has no service that could queue or send
/// mail.
pub fn postfix(host: &Host, port: u16) -> Process {
    postfix_with(host, &format!("127.0.0.1:{port} inet n - n - - smtpd\n"))
}

/// `listeners` are lines of `master.cf`.
pub fn postfix_with(host: &Host, listeners: &str) -> Process {
    let (user, group) = system_user("postfix");
    let home = host.path("postfix");
    for folder in ["queue/pid", "queue/private", "queue/public", "data"] {
        fs::create_dir_all(home.join(folder)).unwrap();
    }
    for folder in ["queue/private", "queue/public", "data"] {
        chown(home.join(folder), Some(user), Some(group)).unwrap();
    }
    let settings = format!(
        "compatibility_level = 3.6\nmyhostname = {NAME}\n\
         inet_interfaces = 127.0.0.1\ninet_protocols = ipv4\n\
         queue_directory = {0}/queue\ndata_directory = {0}/data\n\
         maillog_file_prefixes = {0}\nmaillog_file = {0}/log\n\
         mynetworks = 127.0.0.0/8\nsmtpd_peername_lookup = no\n\
         alias_maps =\nlocal_recipient_maps =\n\
         smtpd_tls_security_level = encrypt\nsmtpd_tls_chain_files = {1}\n",
        home.display(),
        host.path("mail.pem").display()
    );
    let services = format!(
        "{listeners}tlsmgr unix - - n - 1 tlsmgr\n\
         postlog unix-dgram n - n - 1 postlogd\n"
    );
    for (name, text) in [("main.cf", settings), ("master.cf", services)] {
        // Postfix waits for a config that was written a moment ago to settle.
        backdate(&host.write(home.join(name), text));
    }
    let daemons = Process::run(
        command("postconf")
            .arg("-c")
            .arg(&home)
            .args(["-h", "daemon_directory"]),
    );
    let mut master =
        std::process::Command::new(format!("{}/master", daemons.expect_success().stdout.trim()));
    // With -d it stays in our process group.
    let mut process = Process::spawn(master.arg("-d").arg("-c").arg(&home));
    process.wait_until("Postfix has started", |_| {
        host.lines("postfix/log")
            .concat()
            .contains("daemon started")
    });
    process
}

/// The leaf that OpenSSL's client is shown at a loopback port.
#[track_caller]
pub fn seen_by_openssl(port: u16, options: &[&str]) -> Certificate {
    let mut client = command("openssl");
    client
        .args([
            "s_client",
            "-servername",
            NAME,
            "-connect",
            &loopback(port).to_string(),
        ])
        .args(options);
    Certificate::from_pem(
        &Process::run(&mut client)
            .expect_text("BEGIN CERTIFICATE")
            .stdout,
    )
}

/// Makes a file look an hour old.
pub fn backdate(path: &std::path::Path) {
    fs::File::open(path)
        .unwrap()
        .set_modified(std::time::SystemTime::now() - HOUR)
        .unwrap();
}

pub fn system_user(name: &str) -> (u32, u32) {
    require_root();
    let user = User::from_name(name)
        .unwrap()
        .unwrap_or_else(|| panic!("there is no user {name}: run tests/provision"));
    (user.uid.as_raw(), user.gid.as_raw())
}

//! A network of the test's own: ports 53 and 80 are free there, and nothing outside can be reached.

use std::env;
use std::thread;
use std::time::{Duration, Instant};

use super::{Host, PATIENCE, Process, command, program};

const INSIDE: &str = "CERTKEEPER_TEST_IN_NAMESPACE";

/// Runs the calling test again in new namespaces, and `test` there. The loopback interface has
/// 127.0.0.1, which is also the system's resolver, and 127.0.0.2. The hosts file has `hosts-only.test`.
pub fn isolated(test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        return test();
    }
    let dir = Host::new();
    dir.write("resolv.conf", "nameserver 127.0.0.1\n");
    dir.write("hosts", "127.0.0.1 localhost hosts-only.test\n");
    dir.write(
        "nsswitch.conf",
        "passwd: files\ngroup: files\nhosts: files dns\n",
    );
    let ip = program("ip");
    let enter = dir.script(
        "enter",
        &format!(
            "{ip:?} link set lo up\n\
             {ip:?} address add 127.0.0.2/8 dev lo\n\
             for file in resolv.conf hosts nsswitch.conf; do mount --bind $file /etc/$file; done\n\
             exec \"$@\""
        ),
    );
    let mut unshare = command("unshare");
    unshare
        .args(["--map-root-user", "--net", "--mount", "sh"])
        .arg(enter)
        .arg(env::current_exe().unwrap());
    unshare
        .args(["--exact", thread::current().name().unwrap()])
        .env(INSIDE, "1");
    let mut inner = Process::spawn(&mut unshare);

    // Longer than its own patience, so that it gets to say what it was waiting for.
    let deadline = Instant::now() + 3 * PATIENCE;
    while inner.is_running() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(50));
    }
    let log = inner.log();
    assert!(
        log.contains("test result: ok. 1 passed"),
        "the test failed in its namespace:\n{log}"
    );
}

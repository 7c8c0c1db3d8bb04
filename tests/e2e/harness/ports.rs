//! Ports that no other test will take, in this process or another.

use std::fs::{
    File, Permissions, {self},
};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;

use socket2::{Domain, Socket, Type};

/// Below Linux's ephemeral range, so no outgoing connection takes one between here and the bind.
const PORTS: Range<u16> = 20_000..32_000;
/// One lock file reserves this many ports, which keeps the number of open files low.
const BLOCK: u16 = 40;

/// A port that is this test's until the test process ends.
pub fn free_port() -> u16 {
    static RESERVED: Mutex<(Range<u16>, Vec<File>)> = Mutex::new((0..0, Vec::new()));
    let (unused, locks) = &mut *RESERVED.lock().unwrap();
    loop {
        if let Some(port) = unused.find(|&port| can_bind(port)) {
            return port;
        }
        let (first, lock) = reserve_block();
        *unused = first..first + BLOCK;
        locks.push(lock);
    }
}

/// `127.0.0.1:port`.
pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

/// Whether something accepts connections at `127.0.0.1:port`.
pub fn is_listening(port: u16) -> bool {
    TcpStream::connect(loopback(port)).is_ok()
}

fn reserve_block() -> (u16, File) {
    // Ports belong to the machine, so this does not follow `$TMPDIR`, and every user shares it.
    let dir = "/tmp/certkeeper-test-ports";
    if fs::create_dir(dir).is_ok() {
        fs::set_permissions(dir, Permissions::from_mode(0o1777)).unwrap();
    }
    let lock = |first: u16| {
        let path = format!("{dir}/{first}");
        let file = File::create_new(&path)
            .or_else(|_| File::open(&path))
            .ok()?;
        file.try_lock().ok()?;
        Some((first, file))
    };
    PORTS
        .step_by(BLOCK.into())
        .find_map(lock)
        .expect("every test port is reserved")
}

/// Binds without listening: a child that another thread is just forking holds a copy of this
/// socket for a moment, and only a listening one would keep the port's real user out.
fn can_bind(port: u16) -> bool {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&loopback(port).into()).is_ok()
}

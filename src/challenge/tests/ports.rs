//! Ports that no other test will take, in this process or another.

use std::net::{Ipv4Addr, SocketAddr};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr as UnixAddress, UnixDatagram};
use std::sync::Mutex;

use socket2::{Domain, Socket, Type};

/// Below Linux's ephemeral range, so that no outgoing connection takes one before it is bound, and
/// below the ports of the end-to-end tests.
const FIRST_PORT: u16 = 18_000;
const LAST_PORT: u16 = 19_999;

/// An address on loopback that is this test's until the process ends.
pub fn free_address() -> SocketAddr {
    static RESERVATIONS: Mutex<Vec<UnixDatagram>> = Mutex::new(Vec::new());

    for port in FIRST_PORT..=LAST_PORT {
        // An abstract socket is a lock that leaves no file behind.
        let name = UnixAddress::from_abstract_name(format!("certkeeper-test-port-{port}")).unwrap();
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        if let Ok(reservation) = UnixDatagram::bind_addr(&name)
            && can_bind(address)
        {
            RESERVATIONS.lock().unwrap().push(reservation);
            return address;
        }
    }
    panic!("every test port is taken");
}

/// This binds without listening. A child that another thread is just forking holds a copy of the
/// socket for a moment, and only a listening one would keep the port's real user out.
fn can_bind(address: SocketAddr) -> bool {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_reuse_address(true).unwrap();
    socket.bind(&address.into()).is_ok()
}

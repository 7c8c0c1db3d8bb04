//! One host's network path to etcd, which can lose everything in silence, as a partition does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use crate::harness::*;

pub struct Cable {
    pub urls: Vec<String>,
    ports: Vec<u16>,
    shared: Arc<(Mutex<State>, Condvar)>,
}

#[derive(Default)]
struct State {
    is_cut: bool,
    is_gone: bool,
}

impl Cable {
    pub fn to(members: &[u16]) -> Self {
        let shared = Arc::<(Mutex<State>, Condvar)>::default();
        let ports: Vec<_> = members.iter().map(|_| free_port()).collect();
        for (port, &member) in ports.iter().zip(members) {
            let (listener, shared) = (TcpListener::bind(loopback(*port)).unwrap(), shared.clone());
            thread::spawn(move || {
                for near in listener
                    .incoming()
                    .flatten()
                    .take_while(|_| !shared.0.lock().unwrap().is_gone)
                {
                    let Ok(far) = TcpStream::connect(loopback(member)) else {
                        continue;
                    };
                    for (from, to) in [(&near, &far), (&far, &near)] {
                        let (from, to, shared) = (
                            from.try_clone().unwrap(),
                            to.try_clone().unwrap(),
                            shared.clone(),
                        );
                        thread::spawn(move || carry(from, to, &shared));
                    }
                }
            });
        }
        Self {
            urls: ports
                .iter()
                .map(|port| format!("http://127.0.0.1:{port}"))
                .collect(),
            ports,
            shared,
        }
    }

    /// What is sent meanwhile arrives when it is mended, however outdated it is by then.
    pub fn set_cut(&self, is_cut: bool) {
        self.shared.0.lock().unwrap().is_cut = is_cut;
        self.shared.1.notify_all();
    }
}

impl Drop for Cable {
    fn drop(&mut self) {
        self.shared.0.lock().unwrap().is_gone = true;
        self.set_cut(false);
        self.ports
            .iter()
            .for_each(|port| drop(TcpStream::connect(loopback(*port))));
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, (state, mended): &(Mutex<State>, Condvar)) {
    let (mut buffer, _) = ([0; 16384], to.set_nodelay(true));
    loop {
        let length = from.read(&mut buffer).unwrap_or(0);
        drop(mended.wait_while(state.lock().unwrap(), |state| state.is_cut));
        if length == 0 || to.write_all(&buffer[..length]).is_err() {
            let _ = to.shutdown(Shutdown::Both);
            return;
        }
    }
}

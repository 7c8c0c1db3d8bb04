//! Containers, against a mock of the Docker Engine API.

use std::io::{BufReader, Write};
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Mutex};

use super::scene::*;
use crate::harness::*;

#[test]
fn a_running_one_is_signalled_or_restarted_and_a_stopped_one_is_left() {
    let host = Host::new();
    let socket = UnixListener::bind(host.path("engine.sock")).unwrap();
    let posts = Arc::new(Mutex::new(Vec::new()));
    let noted = posts.clone();
    std::thread::spawn(move || {
        for mut client in socket.incoming().flatten() {
            let request = Request::read_from(&mut BufReader::new(&client)).unwrap();
            noted
                .lock()
                .unwrap()
                .extend((request.method == "POST").then(|| request.path.clone()));
            let state =
                serde_json::json!({ "State": { "Running": !request.path.contains("stopped") } });
            let status = if request.path.contains("gone") {
                404
            } else {
                200
            };
            client
                .write_all(&Answer::new(status, "application/json", state.to_string()).to_bytes())
                .unwrap();
        }
    });
    let service = |name: &str, more: &str| {
        format!("[service.{name}]\ncontainer = '{name}'\nsocket = 'engine.sock'\n{more}\n")
    };
    let restart = "action = 'restart'";
    let services = [
        service("a", "signal = 'USR1'"),
        service("b", restart),
        service("stopped", restart),
        service("gone", ""),
    ];
    host.configure_local(&(web("services = ['a', 'b', 'stopped', 'gone']\n") + &services.concat()));
    host.run(&["renew"])
        .expect_code(1)
        .expect_text("no container named gone");
    posts.lock().unwrap().sort();
    assert_eq!(
        *posts.lock().unwrap(),
        ["/containers/a/kill?signal=SIGUSR1", "/containers/b/restart"]
    );
}

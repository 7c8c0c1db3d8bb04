//! Configs that are large once their includes are followed.

use std::fs;
use std::net::Ipv4Addr;

use super::scene::Scene;
use super::stock::{Server, with_stock};

const SITES: u32 = 100;
const DENIED_ADDRESSES: u32 = 10_000;
const MEMORY_LIMIT_KIB: u64 = 100 << 10;

/// Without the program's own code, which in a debug build is most of it.
fn peak_memory_kib(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let field = |name: &str| -> u64 {
        let line = status.lines().find(|line| line.starts_with(name));
        line.unwrap()
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse()
            .unwrap()
    };
    field("VmHWM:") - field("RssFile:")
}

fn deny_line(number: u32) -> String {
    format!("deny {};\n", Ipv4Addr::from_bits((10 << 24) + number))
}

fn site(number: u32) -> String {
    format!("server {{ listen 80; server_name s{number}.test; include deny.list; }}\n")
}

#[test]
fn a_deny_list_that_all_sites_include_takes_its_memory_once() {
    with_stock(Server::Nginx, |stock| {
        let scene = Scene::new(stock);
        scene.add_plain_site("web", "example.test");
        stock.start();
        scene.add("web", &["example.test"]).expect_success();

        let list: String = (0..DENIED_ADDRESSES).map(deny_line).collect();
        stock.write("deny.list", list);
        stock.add_site("many", (0..SITES).map(site).collect::<String>());

        // The daemon reads the config to find the addresses at which it verifies the renewal.
        let daemon = scene.host.daemon();
        scene.host.force("web").expect_success();
        assert_eq!(scene.host.wait_for_revision("web", 2)["verified"], true);

        let peak = peak_memory_kib(daemon.id());
        assert!(peak < MEMORY_LIMIT_KIB, "the daemon took {peak} KiB");
    });
}

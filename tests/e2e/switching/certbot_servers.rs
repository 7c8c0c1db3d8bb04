//! Hosts as `certbot --nginx` and `certbot --apache` leave them.

use super::clients::*;
use crate::harness::*;
use crate::web_servers::scene::Scene;
use crate::web_servers::stock::{Server, with_stock};

const NAMES: [&str; 3] = ["a.test", "b.test", "c.test"];

fn three_sites_move_and_come_back(server: Server) {
    with_stock(server, |stock| {
        let scene = Scene::new(stock);
        let Scene { host, ca, .. } = &scene;
        NAMES
            .iter()
            .for_each(|name| drop(scene.add_plain_site(name, name)));
        stock.start();
        NAMES.iter().for_each(|name| {
            drop(certbot(
                host,
                ca,
                &format!("run --{} --redirect -d {name}", stock.name()),
                &[],
            ))
        });
        let (config, old) = (stock.tree(), snapshot(&host.path(OLD)));
        let serial = |name| served_and_trusted(443, name, &ca.root()).unwrap().serial;

        host.run(&["import", "certbot", OLD, "--link"])
            .expect_code(1)
            .expect_text("left with certbot")
            .expect_text("--attach");
        assert_eq!(snapshot(&host.path(OLD)), old);
        host.assert_state("a.test", "at-risk");

        host.run(&[
            "import",
            "certbot",
            OLD,
            "--link",
            "--attach",
            "--take-account",
        ])
        .expect_success();
        host.renew();
        assert_eq!(ca.orders(), 3);
        host.run(&["renew", "--force", "--all"]).expect_success();
        for name in NAMES {
            assert_eq!(serial(name), host.leaf(name).serial);
            assert_eq!(host.assert_state(name, "ok")["verified"], true);
        }
        assert_eq!((ca.issued(), ca.accounts()), (6, 1));

        host.run(&["import", "certbot", OLD, "--undo"])
            .expect_success()
            .expect_text("the old client's key again");
        stock.assert_tree(&config);
        certbot(host, ca, "renew --force-renewal", &[]);
        NAMES.iter().for_each(|name| {
            wait_until("certbot's is served", || {
                serial(name) != host.leaf(name).serial
            })
        });
        assert_eq!((ca.issued(), ca.accounts()), (9, 1));
    });
}

#[test]
fn three_nginx_sites_move_and_come_back() {
    three_sites_move_and_come_back(Server::Nginx);
}

#[test]
fn three_apache_sites_move_and_come_back() {
    three_sites_move_and_come_back(Server::Apache);
}

#[test]
fn a_pre_hook_that_stops_the_plugins_server_is_a_to_do() {
    with_stock(Server::Nginx, |stock| {
        let scene = Scene::new(stock);
        let Scene { host, ca, .. } = &scene;
        scene.add_plain_site("a.test", "a.test");
        stock.start();
        certbot(host, ca, "run --nginx -d a.test", &[]);
        let lineage = format!("{OLD}/renewal/a.test.conf");
        let with_hook = "[renewalparams]\npre_hook = systemctl stop nginx\n";
        host.write(
            &lineage,
            host.read(&lineage).replace("[renewalparams]\n", with_hook),
        );
        let old = snapshot(&host.path(OLD));
        let import = ["import", "certbot", OLD, "--link", "--attach"];

        host.run(&import)
            .expect_code(1)
            .expect_text("stops nginx")
            .expect_text("left with certbot");

        assert_eq!(snapshot(&host.path(OLD)), old);
        host.assert_state("a.test", "at-risk");

        let declared = host.read("conf.d/a.test.toml");
        host.write(
            "conf.d/a.test.toml",
            declared.replace("systemctl stop nginx", "true"),
        );
        host.run(&import).expect_success();
        host.force("a.test").expect_success();
    });
}

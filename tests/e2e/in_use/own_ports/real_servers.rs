//! Each predefined server is seen in use, and a reload that does nothing is caught.

use super::scene::*;
use crate::delivery::scene::*;
use crate::delivery::servers::*;
use crate::harness::*;

#[test]
fn haproxy_is_asked_only_where_it_ends_tls() {
    with_units(|| {
        let combined = output("crt/web.pem", "combined");
        let host = issued_web(&combined);
        let neighbour = Neighbour::at("127.0.0.1:993");
        let backend = Neighbour::at("127.0.0.1:9000");

        let config = "global\n maxconn 50\n nbthread 1\n\
             defaults\n timeout client 60s\n timeout server 60s\n timeout connect 1s\n\
             frontend web\n mode http\n bind :80\n bind :443,:::443 v6only ssl crt crt/\n\
              bind 127.0.0.1:4443 accept-proxy ssl crt crt/ strict-sni\n\
             listen through\n mode tcp\n bind :8443\n server one 127.0.0.1:9000\n";
        let haproxy = haproxy_with(&host, config);
        // Its master ignores the signal until it has loaded its config.
        let pid = haproxy.id();
        let reload = format!(
            "old=$(cat /proc/{pid}/task/{pid}/children)\n\
             while [ \"$old\" = \"$(cat /proc/{pid}/task/{pid}/children)\" ]; do\n\
             kill -USR2 {pid}; sleep 0.5; done\n"
        );
        unit("haproxy.service", &format!("MainPID={pid}\n"), &reload);

        let addresses = ["127.0.0.1:443", "127.0.0.1:4443", "[::1]:443"];
        assert_is_watched(&host, "services = 'haproxy'", &combined, &addresses);
        neighbour.assert_untouched();
        backend.assert_untouched();
    });
}

#[test]
fn postfix_is_found_by_the_control_group_of_its_instance() {
    with_units(|| {
        let combined = output("mail.pem", "combined");
        let host = issued_web(&combined);
        let neighbour = Neighbour::at("127.0.0.1:465");

        // A second process would read the new file without a reload.
        let listeners = "smtp inet n - n - 1 smtpd\n\
             2465 inet n - n - 1 smtpd\n -o smtpd_tls_wrappermode=yes\n\
             2525 inet n - n - 1 smtpd\n -o smtpd_upstream_proxy_protocol=haproxy\n\
             10025 inet n - n - 1 smtpd\n -o smtpd_tls_security_level=none -o syslog_name=plain\n";
        let postfix = postfix_with(&host, listeners);
        let group = ControlGroup::with(&host, &postfix);
        let umbrella = "MainPID=0\nControlGroup=\nPropagatesReloadTo=postfix@-.service\n";
        unit(
            "postfix.service",
            umbrella,
            &format!("kill -HUP {}", postfix.id()),
        );
        let instance = format!("MainPID=0\nControlGroup={}\n", group.path);
        unit("postfix@-.service", &instance, "");

        let addresses = [
            "127.0.0.1:2465",
            "smtp://127.0.0.1:25",
            "smtp://127.0.0.1:2525",
        ];
        assert_is_watched(&host, "services = 'postfix'", &combined, &addresses);

        neighbour.assert_untouched();
        let log = host.read("postfix/log");
        assert_lacks(&log, &["lost connection", "improper command", "SSL_accept"]);
        assert_eq!(log.matches("plain/smtpd").count(), 2, "one visit:\n{log}");
    });
}

#[test]
fn dovecot_says_what_it_speaks_on_unusual_ports() {
    with_units(|| {
        let host = issued_web("");
        let neighbour = Neighbour::at("127.0.0.1:995");

        let config = format!(
            "protocols = imap\nlisten = *\nlog_path = {}\nssl_cert = <{}\nssl_key = <{}\n\
             passdb {{\n driver = static\n args = password=unused\n}}\n\
             service imap-login {{\n\
              inet_listener plain {{\n port = 1143\n }}\n\
              inet_listener wrapped {{\n port = 1993\n ssl = yes\n }}\n}}\n",
            host.path("dovecot.log").display(),
            host.file("web", "fullchain.pem").display(),
            host.file("web", "privkey.pem").display(),
        );
        let config = host.write("dovecot.conf", config);
        let mut dovecot = Process::spawn(command("dovecot").args(["-F", "-c"]).arg(config));
        dovecot.wait_until("Dovecot has started", |_| {
            host.lines("dovecot.log").concat().contains("starting up")
        });
        // Not every stand-in for systemd names a process, so it is found by its usual pid file.
        unit(
            "dovecot.service",
            "",
            &format!("kill -HUP {}", dovecot.id()),
        );

        let addresses = [
            "127.0.0.1:1993",
            "127.0.0.1:993",
            "imap://127.0.0.1:1143",
            "imap://127.0.0.1:143",
        ];
        assert_is_watched(&host, "services = 'dovecot'", "", &addresses);

        neighbour.assert_untouched();
        let log = host.read("dovecot.log");
        assert!(log.contains("Aborted login by logging out"), "{log}");
        assert_lacks(&log, &["auth failed", "SSL_accept", "invalid commands"]);
    });
}

#[test]
fn postgresql_is_found_by_the_unit_of_its_cluster() {
    with_units(|| {
        let host = issued_web("group = 'postgres'");
        let neighbour = Neighbour::at("127.0.0.1:5432");

        let postgres = Postgres::start(&host, 6543);
        let pid = postgres.process().id();
        let umbrella = "MainPID=0\nConsistsOf=postgresql@15-main.service\n";
        unit("postgresql.service", umbrella, &format!("kill -HUP {pid}"));
        unit(
            "postgresql@15-main.service",
            &format!("MainPID={pid}\n"),
            "",
        );

        let keys = "group = 'postgres'\nservices = 'postgresql'";
        assert_is_watched(&host, keys, "", &["postgres://127.0.0.1:6543"]);

        neighbour.assert_untouched();
        let log = postgres.process().log();
        assert_lacks(&log, &["FATAL", "could not", "startup packet"]);
    });
}

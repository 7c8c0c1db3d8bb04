//! Whether a pre hook stops a web server. certbot's plugins start it again for the challenge, and
//! certkeeper never starts a server.

use std::path::Path;

use super::{SCRIPT_SIZE_LIMIT, scripts};
use crate::config::WebServer;
use crate::import::tree::Hook;
use crate::os::file;

const STOP_WORDS: [&str; 4] = ["stop", "quit", "down", "shutdown"];
/// With `--now`, these of `systemctl` stop the unit too.
const DISABLE_WORDS: [&str; 2] = ["disable", "mask"];
const KILL_WORDS: [&str; 4] = ["kill", "killall", "pkill", "fuser"];
/// After these signals the server runs on.
const RELOAD_SIGNALS: [&str; 4] = ["hup", "sighup", "usr1", "sigusr1"];

/// In doubt it says yes, which costs the operator one look at the hook.
pub(super) fn stops(hook: &Hook, server: WebServer) -> bool {
    let code = match hook {
        Hook::Program(path) => file::read_text(path, SCRIPT_SIZE_LIMIT).unwrap_or_default(),
        Hook::Shell(line) => line.clone(),
    };
    let code = scripts::without_comments(&code);

    let called = scripts::paths_in(&code).filter(|path| !is_control_script(path));
    let mut called = called.filter_map(scripts::read);
    script_stops(&code, server) || called.any(|script| script_stops(&script, server))
}

/// An init script or `apachectl` can stop the server, but only its argument says whether it does.
fn is_control_script(path: &Path) -> bool {
    let path = path.to_string_lossy();
    path.contains("/init.d/") || path.ends_with("ctl") || path.ends_with("/service")
}

fn script_stops(script: &str, server: WebServer) -> bool {
    let code = scripts::without_comments(script)
        .replace("\\\n", " ")
        .to_lowercase();
    let is_named_anywhere = names_server(&code, server);

    code.split(['\n', ';', '&']).any(|command| {
        // A variable may hold the server's name, or its process id.
        let may_mean_server = names_server(command, server)
            || (is_named_anywhere && command.contains('$'))
            || names_http_port(command);
        may_mean_server && is_stop(command)
    })
}

fn is_stop(command: &str) -> bool {
    let has_any = |wanted: &[&str]| words(command).any(|word| wanted.contains(&word));
    has_any(&STOP_WORDS)
        || (has_any(&DISABLE_WORDS) && command.contains("--now"))
        || (has_any(&KILL_WORDS) && !has_any(&RELOAD_SIGNALS))
}

fn names_server(code: &str, server: WebServer) -> bool {
    let programs = match server {
        WebServer::Nginx => ["nginx", "openresty"],
        WebServer::Apache => ["apache", "httpd"],
    };
    programs.iter().any(|program| code.contains(program))
}

/// As `fuser` and `lsof` take it.
fn names_http_port(command: &str) -> bool {
    let is_fuser_or_lsof = words(command).any(|word| matches!(word, "fuser" | "lsof"));
    is_fuser_or_lsof && words(command).any(|word| matches!(word, "80" | "http"))
}

fn words(command: &str) -> impl Iterator<Item = &str> {
    command.split(|c: char| !c.is_ascii_alphanumeric())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn line_stops(line: &str, server: WebServer) -> bool {
        stops(&Hook::Shell(line.into()), server)
    }

    #[test]
    fn the_usual_ways_to_stop_a_server_are_known() {
        for line in [
            "systemctl stop nginx",
            "sudo /bin/systemctl stop haproxy nginx.service || true",
            "systemctl disable --now nginx",
            "service nginx stop",
            "/etc/init.d/nginx stop",
            "nginx -s quit",
            "killall nginx",
            "kill -QUIT $(cat /run/nginx.pid)",
            "pidof nginx | xargs kill",
            "fuser -k 80/tcp",
            "for unit in nginx haproxy; do systemctl stop \"$unit\"; done",
            "systemctl stop \\\n  nginx",
        ] {
            assert!(line_stops(line, WebServer::Nginx), "{line}");
        }
        for line in [
            "systemctl stop apache2",
            "service httpd stop",
            "apachectl -k graceful-stop",
        ] {
            assert!(line_stops(line, WebServer::Apache), "{line}");
        }
    }

    #[test]
    fn a_hook_that_leaves_the_server_running_is_no_stop() {
        for line in [
            "systemctl reload nginx",
            "/etc/init.d/nginx restart",
            "pkill -HUP nginx",
            "systemctl stop apache2",
            "systemctl stop haproxy && nginx -t",
            "# systemctl stop nginx\nufw allow 80",
        ] {
            assert!(!line_stops(line, WebServer::Nginx), "{line}");
        }
    }

    #[test]
    fn a_script_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let script = folder.path().join("before");
        fs::write(&script, "#!/bin/sh\nservice nginx stop\n").unwrap();

        assert!(line_stops(
            &format!("sh {}", script.display()),
            WebServer::Nginx
        ));
        assert!(stops(&Hook::Program(script), WebServer::Nginx));
    }
}

//! certbot's ways to prove a name.

use std::path::Path;

use super::ini::Ini;
use super::{PARAMS, Params};
use crate::import::clients::disk;
use crate::import::clients::dns::{self, TsigKey};
use crate::import::tree::{Dns, Proof, Settings};
use crate::model::Identifier;
use crate::model::text::one_line;

pub fn read(params: &Params, names: &[Identifier], settings: &mut Settings) {
    let plugin = params.own.get(PARAMS, "authenticator").or(params.get("authenticator")).unwrap_or("none");
    let is_dns = params.own.list(PARAMS, "pref_challs").first().is_some_and(|kind| kind.starts_with("dns"))
        || names.iter().any(Identifier::is_wildcard);
    match plugin {
        "standalone" => {
            let port = params.own.get(PARAMS, "http01_port").and_then(|port| port.parse().ok()).unwrap_or(80);
            settings.prove_all(names, &Proof::Listener { port });
        }
        "webroot" => webroots(params.own, names, settings),
        "manual" if is_dns => {
            settings.prove_all(names, &Proof::Dns);
            let dns = manual_dns(params, settings);
            settings.use_dns(dns);
        }
        _ if plugin.contains("dns-") || plugin.contains("route53") => {
            settings.prove_all(names, &Proof::Dns);
            settings.use_dns(dns_plugin(params, plugin));
        }
        _ => {
            settings.unproved = Some(format!("certbot's `{}` authenticator is not carried over", one_line(plugin, 80)))
        }
    }
    if let Some(unit) =
        [("nginx", "nginx"), ("apache", "apache2")].iter().find(|(name, _)| *name == plugin).map(|(_, unit)| unit)
    {
        settings.suggestions.extend([
            "Either the folder that the server has these names' files in:".into(),
            "webroot = \"/var/www/html\"".into(),
            "or stop the server for the few seconds of each renewal:".into(),
            format!("before = [\"systemctl\", \"stop\", \"{unit}\"]"),
            format!("after = [\"systemctl\", \"start\", \"{unit}\"]"),
        ]);
    }
}

/// A name that the map lacks gets the last `webroot_path`, as in certbot.
fn webroots(own: &Ini, names: &[Identifier], settings: &mut Settings) {
    if let Some(last) = own.list(PARAMS, "webroot_path").last() {
        settings.prove_all(names, &Proof::Webroot(last.into()));
    }
    for key in own.keys("webroot_map") {
        let mapped = key.parse().ok().zip(own.get("webroot_map", key));
        settings.proofs.extend(mapped.map(|(name, folder)| (name, Proof::Webroot(folder.into()))));
    }
    if names.iter().any(|name| !settings.proofs.contains_key(name)) {
        settings.unproved = Some("certbot has no webroot on record for some of its names".into());
    }
}

/// Wraps the two hooks in one command, which gives them their usual variables.
fn manual_dns(params: &Params, settings: &mut Settings) -> Result<Dns, String> {
    let present =
        params.get("manual_auth_hook").ok_or("certbot's `manual` authenticator had its DNS records set by hand")?;
    let cleanup = params.get("manual_cleanup_hook").unwrap_or(":");
    let script = format!(
        "name=${{2#_acme-challenge.}}\n\
         export CERTBOT_DOMAIN=\"${{name%.}}\" CERTBOT_IDENTIFIER=\"${{name%.}}\" CERTBOT_VALIDATION=\"$3\"\n\
         export CERTBOT_REMAINING_CHALLENGES=0\n\
         if [ \"$1\" = present ]; then\n{present}\nelse\n{cleanup}\nfi\n"
    );
    settings.note("the `manual` hooks now run as a DNS command, without CERTBOT_AUTH_OUTPUT and CERTBOT_ALL_DOMAINS");
    let mut dns = dns::command(vec!["sh".into(), "-c".into(), script, "sh".into()]);
    // The hooks expect the name itself, and have always had to wait for the record on their own.
    dns.set("follow_cname", false);
    dns.set("propagation_timeout", "0s");
    dns.set("timeout", "15m");
    Ok(dns)
}

fn dns_plugin(params: &Params, plugin: &str) -> Result<Dns, String> {
    let prefix = format!("{}_", plugin.replace('-', "_"));
    let param = |key: &str| params.get(&format!("{prefix}{key}")).map(String::from);
    let file = param("credentials");
    if plugin == "dns-google" {
        let account = file.map(|file| disk::text(Path::new(&file))).transpose()?;
        return dns::hosted(plugin, &|key| if key == "credentials" { account.clone() } else { param(key) });
    }
    let credentials = file.map(|file| Ini::read(Path::new(&file))).transpose();
    let credentials = credentials
        .map_err(|error| format!("the credentials of `{}` are not carried over: {error}", one_line(plugin, 80)))?;
    let variable = |key: &str| match &credentials {
        Some(credentials) => credentials.get("", &format!("{prefix}{key}")).map(String::from),
        None => std::env::var(key).ok().filter(|_| key.starts_with("AWS_")),
    };
    if plugin != "dns-rfc2136" {
        return dns::hosted(plugin, &variable);
    }
    let algorithm = variable("algorithm").unwrap_or_else(|| "hmac-md5".into());
    let key = variable("name").zip(variable("secret")).map(|(name, secret)| TsigKey { name, algorithm, secret });
    dns::rfc2136(variable("server"), variable("port"), key)
}

//! certbot's ways to validate a name.

use std::collections::BTreeMap;

use super::dns_plugin;
use super::params::Params;
use crate::config::WebServer;
use crate::import::tree::{Dns, OldMethod, ScriptKind, Settings};
use crate::model::text::one_line;
use crate::model::{Identifier, Problem};

pub fn read(params: &Params, names: &[Identifier], settings: &mut Settings) {
    let plugin = params.authenticator().unwrap_or_else(|| "none".into());
    // This is asked for with every plugin, so that it is never named as dropped.
    let preferred_challenges = params.list("pref_challs");

    match plugin.as_str() {
        "standalone" => standalone(params, names, settings),
        "webroot" => webroots(params, names, settings),
        "nginx" => settings.validate_all(names, &OldMethod::WebServer(WebServer::Nginx)),
        "apache" => settings.validate_all(names, &OldMethod::WebServer(WebServer::Apache)),
        "manual" => manual(params, names, &preferred_challenges, settings),
        _ if plugin.contains("dns-") || plugin.contains("route53") => {
            settings.validate_all(names, &OldMethod::Dns);
            let dns = dns_plugin::read(params, &plugin, names, settings);
            settings.use_dns(dns);
        }
        _ => {
            let plugin = one_line(&plugin, 80);
            let what = format!("certbot's `{plugin}` authenticator is not carried over");
            settings.unsupported = Some(Problem::new(what));
        }
    }
}

fn standalone(params: &Params, names: &[Identifier], settings: &mut Settings) {
    let port = params
        .get("http01_port")
        .and_then(|port| port.parse().ok())
        .unwrap_or(80);
    settings.validate_all(names, &OldMethod::Listener { port });

    if let Some(address) = params.get("http01_address") {
        settings.note(format!(
            "certbot listened on {address}; certkeeper uses `listen` under [http01]"
        ));
    }
}

/// A name that the map lacks gets the last `webroot_path`.
fn webroots(params: &Params, names: &[Identifier], settings: &mut Settings) {
    if let Some(last) = params.list("webroot_path").last() {
        settings.validate_all(names, &OldMethod::Webroot(last.into()));
    }

    for (list, folder) in webroot_map(params) {
        for name in list.split(',') {
            if let Ok(name) = name.trim().parse()
                && names.contains(&name)
            {
                settings
                    .methods
                    .insert(name, OldMethod::Webroot(folder.as_str().into()));
            }
        }
    }

    if names
        .iter()
        .any(|name| !settings.methods.contains_key(name))
    {
        let what = "certbot has no webroot on record for some of its names";
        settings.unsupported = Some(Problem::new(what));
    }
}

/// The folder for each list of names. A path or map in `cli.ini` replaces the lineage's map.
fn webroot_map(params: &Params) -> BTreeMap<String, String> {
    if let Some(json) = params.get("webroot_map") {
        return serde_json::from_str(json).unwrap_or_default();
    }
    if params.shared.get("webroot_path").is_some() {
        return BTreeMap::new();
    }

    let mut map = BTreeMap::new();
    for names in params.own.keys("webroot_map") {
        if let Some(folder) = params.own.get("webroot_map", names) {
            map.insert(names.into(), folder.into());
        }
    }
    map
}

fn manual(
    params: &Params,
    names: &[Identifier],
    preferred_challenges: &[&str],
    settings: &mut Settings,
) {
    let prefers_dns = preferred_challenges
        .first()
        .is_some_and(|kind| kind.starts_with("dns"));
    let (by_dns, by_http): (Vec<_>, Vec<_>) = names
        .iter()
        .cloned()
        .partition(|name| prefers_dns || name.is_wildcard());
    settings.validate_all(&by_dns, &OldMethod::Dns);

    let cleanup = params.get("manual_cleanup_hook").unwrap_or(":");
    let Some(present) = params.get("manual_auth_hook") else {
        let what = "certbot's `manual` authenticator had its challenges answered by hand";
        settings.unsupported = Some(Problem::new(what));
        return;
    };
    settings.note(
        "the `manual` hooks run with certbot's variables; unlike under certbot, one that fails \
         stops the order",
    );

    // Each hook gets a subshell, so that its `exit` or `cd` ends with it.
    let script = format!("auth_hook() (\n{present}\n)\ncleanup_hook() (\n{cleanup}\n)\n");
    settings.validate_all(&by_http, &OldMethod::HttpScript(script.clone()));
    if !by_dns.is_empty() {
        let mut dns = Dns::with_script(script, ScriptKind::CertbotHooks);
        // The hooks expect the name itself, and wait for the record on their own.
        dns.set("follow_cname", false);
        dns.set("propagation_timeout", "0s");
        dns.set("timeout", "30m");
        settings.dns = Some(dns);
    }
}

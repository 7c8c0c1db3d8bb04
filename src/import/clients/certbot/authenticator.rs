//! certbot's ways to validate a name.

use std::collections::BTreeMap;

use super::dns_plugin;
use super::params::Params;
use crate::config::WebServer;
use crate::import::tree::{Dns, Method, Script, Settings};
use crate::model::Identifier;
use crate::model::text::one_line;

pub fn read(params: &Params, names: &[Identifier], settings: &mut Settings) {
    let plugin = params.authenticator().unwrap_or_else(|| "none".into());
    let prefers_dns = params
        .list("pref_challs")
        .first()
        .is_some_and(|kind| kind.starts_with("dns"));
    match plugin.as_str() {
        "standalone" => {
            let port = params
                .get("http01_port")
                .and_then(|port| port.parse().ok())
                .unwrap_or(80);
            settings.validate_all(names, &Method::Listener { port });
            if let Some(address) = params.get("http01_address") {
                settings.note(format!(
                    "certbot listened on {address}; certkeeper uses `listen` under [http01]"
                ));
            }
        }
        "webroot" => webroots(params, names, settings),
        "nginx" => settings.validate_all(names, &Method::WebServer(WebServer::Nginx)),
        "apache" => settings.validate_all(names, &Method::WebServer(WebServer::Apache)),
        "manual" => manual(params, names, prefers_dns, settings),
        _ if plugin.contains("dns-") || plugin.contains("route53") => {
            settings.validate_all(names, &Method::Dns);
            let dns = dns_plugin::read(params, &plugin, names, settings);
            settings.use_dns(dns);
        }
        _ => {
            settings.unsupported = Some(format!(
                "certbot's `{}` authenticator is not carried over",
                one_line(&plugin, 80)
            ));
        }
    }
}

/// A name that the map lacks gets the last `webroot_path`. A path or map in `cli.ini` replaces the lineage's map.
fn webroots(params: &Params, names: &[Identifier], settings: &mut Settings) {
    if let Some(last) = params.list("webroot_path").last() {
        settings.validate_all(names, &Method::Webroot(last.into()));
    }
    let own = params
        .own
        .keys("webroot_map")
        .filter_map(|key| Some((key, params.own.get("webroot_map", key)?)));
    let map: BTreeMap<String, String> = match params.get("webroot_map") {
        Some(json) => serde_json::from_str(json).unwrap_or_default(),
        None if params.shared.get("webroot_path").is_some() => BTreeMap::new(),
        None => own
            .map(|(name, folder)| (name.into(), folder.into()))
            .collect(),
    };
    for (list, folder) in map {
        let mapped = list
            .split(',')
            .filter_map(|name| name.trim().parse().ok())
            .filter(|name| names.contains(name));
        settings
            .methods
            .extend(mapped.map(|name| (name, Method::Webroot(folder.as_str().into()))));
    }
    if names
        .iter()
        .any(|name| !settings.methods.contains_key(name))
    {
        settings.unsupported =
            Some("certbot has no webroot on record for some of its names".into());
    }
}

/// Each hook gets a subshell, so that its `exit` or `cd` ends with it.
fn manual(params: &Params, names: &[Identifier], prefers_dns: bool, settings: &mut Settings) {
    let cleanup = params.get("manual_cleanup_hook").unwrap_or(":");
    let script = params
        .get("manual_auth_hook")
        .map(|present| format!("auth_hook() (\n{present}\n)\ncleanup_hook() (\n{cleanup}\n)\n"));
    let (by_dns, by_http): (Vec<_>, Vec<_>) = names
        .iter()
        .cloned()
        .partition(|name| prefers_dns || name.is_wildcard());
    settings.validate_all(&by_dns, &Method::Dns);
    let Some(script) = script else {
        settings.unsupported =
            Some("certbot's `manual` authenticator had its challenges answered by hand".into());
        return;
    };
    settings
        .note("the `manual` hooks run with certbot's variables; unlike under certbot, one that fails stops the order");
    settings.validate_all(&by_http, &Method::HttpScript(script.clone()));
    if !by_dns.is_empty() {
        let script = Some(Script {
            text: script,
            is_private: false,
            is_certbots: true,
        });
        let mut dns = Dns {
            provider: "command",
            script,
            ..Dns::default()
        };
        // The hooks expect the name itself, and have always had to wait for the record on their own.
        dns.set("follow_cname", false);
        dns.set("propagation_timeout", "0s");
        dns.set("timeout", "30m");
        settings.dns = Some(dns);
    }
}

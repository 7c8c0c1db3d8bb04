//! acme.sh's ways to validate a name.

use super::conf::Conf;
use crate::config::WebServer;
use crate::import::clients::dns;
use crate::import::clients::dns::TsigKey;
use crate::import::tree::{Dns, Method, Settings};
use crate::model::text::one_line;
use crate::model::{Identifier, Problem};

/// `Le_Webroot` has a mode for each name in turn; the last one holds for the rest.
pub fn read(conf: &Conf, settings: &mut Settings) {
    let port = |name, default| {
        conf.get(name)
            .and_then(|port| port.parse().ok())
            .unwrap_or(default)
    };
    let others = conf.get("Le_Alt").unwrap_or_default().split(',');
    let mut modes = conf.raw("Le_Webroot").unwrap_or_default().split(',');
    let (mut mode, mut providers) = ("", Vec::new());
    for name in std::iter::once(conf.domain).chain(others) {
        mode = modes.next().filter(|mode| !mode.is_empty()).unwrap_or(mode);
        let Ok(name) = name.parse::<Identifier>() else {
            continue;
        };
        let method = match mode {
            "no" => Method::Listener {
                port: port("Le_HTTPPort", 80),
            },
            "alpn" => Method::TlsAlpn {
                port: port("Le_TLSPort", 443),
            },
            "apache" => Method::WebServer(WebServer::Apache),
            _ if mode.starts_with("nginx:") => Method::WebServer(WebServer::Nginx),
            _ if mode.starts_with('/') => Method::Webroot(mode.into()),
            _ if mode.starts_with("dns") => {
                providers.push(mode);
                Method::Dns
            }
            _ => {
                settings.unsupported = Some(format!(
                    "acme.sh's mode `{}` is not carried over",
                    one_line(mode, 100)
                ));
                continue;
            }
        };
        settings.methods.insert(name, method);
    }
    let Some(first) = providers.first() else {
        return;
    };
    let dns = dns(conf, first, settings);
    settings.use_dns(dns);
    if providers.iter().any(|other| other != first) {
        settings.missing_for_dns.push("its names use several DNS providers, and only the first is carried over; split it, or point each `_acme-challenge` name there by CNAME".into());
    }
}

fn dns(conf: &Conf, plugin: &str, settings: &mut Settings) -> Result<Dns, Problem> {
    let mut dns = match plugin {
        "dns" => return Err("its DNS records were set by hand".into()),
        "dns_nsupdate" => {
            let key = conf
                .saved("NSUPDATE_KEY")
                .map(|path| TsigKey::read(&conf.home.join(path)))
                .transpose()?;
            let server = conf.saved("NSUPDATE_SERVER").or(Some("localhost".into()));
            let mut dns = dns::rfc2136(server, conf.saved("NSUPDATE_SERVER_PORT"), key)?;
            dns.keys.extend(
                conf.saved("NSUPDATE_ZONE")
                    .map(|zone| ("zone".into(), zone.into())),
            );
            if conf.saved("NSUPDATE_OPT").is_some() {
                settings.warn("NSUPDATE_OPT is not carried over; test the updates with `certkeeper renew --dry-run`");
            }
            dns
        }
        _ => {
            let mut native = Settings::default();
            let ours = dns::hosted(plugin, &|name| conf.saved(name), &mut native);
            let is_whole = ours.is_ok() && native.missing_for_dns.is_empty();
            match (!is_whole)
                .then(|| super::script::dns(conf, plugin, settings))
                .flatten()
            {
                Some(script) => script,
                None => {
                    settings.notes.extend(native.notes);
                    settings.missing_for_dns.extend(native.missing_for_dns);
                    ours?
                }
            }
        }
    };
    if let Some(seconds) = conf
        .get("Le_DNSSleep")
        .and_then(|seconds| seconds.parse::<u32>().ok())
    {
        dns.wait_instead_of_checking(format!("{seconds}s"));
    }
    Ok(dns)
}

//! certbot's DNS plugins: its own, and those of third parties. Most keep their settings in a credentials file.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use super::params::Params;
use crate::import::clients::dns::TsigKey;
use crate::import::clients::ini::Ini;
use crate::import::clients::{disk, dns};
use crate::import::tree::{Dns, Settings};
use crate::model::text::{one_line, some_of};
use crate::model::{Identifier, Problem};

struct Credentials {
    file: Ini,
    /// What each key starts with, such as `dns_ovh_`.
    prefix: String,
    /// What was asked for, so that the rest can be named as not carried over.
    asked: RefCell<BTreeSet<String>>,
}

/// `plugin` is `dns-NAME`, or `PACKAGE:dns-NAME` in an old lineage.
pub fn read(
    params: &Params,
    plugin: &str,
    names: &[Identifier],
    settings: &mut Settings,
) -> Result<Dns, Problem> {
    let short = if plugin.contains("route53") {
        "dns-route53"
    } else {
        plugin.rsplit(':').next().unwrap_or(plugin)
    };
    let [long_prefix, prefix] = [plugin, short].map(|name| format!("{}_", name.replace('-', "_")));
    let param = |key: &str| {
        params
            .get(&format!("{long_prefix}{key}"))
            .or_else(|| params.get(&format!("{prefix}{key}")))
    };
    let wait = param("propagation_seconds").and_then(|seconds| seconds.parse::<u32>().ok());
    let path = param("credentials")
        .or_else(|| param("config"))
        .map(Path::new);
    let unreadable = |error| {
        format!(
            "the credentials of `{}` are not carried over: {error}",
            one_line(plugin, 80)
        )
    };

    let mut dns = if short == "dns-google" {
        let account = path.map(disk::text).transpose().map_err(unreadable)?;
        let variable = |key: &str| {
            if key == "service_account" {
                account.clone()
            } else {
                param(key).map(Into::into)
            }
        };
        dns::hosted(short, &variable, settings)?
    } else {
        let file = path
            .map(Ini::read)
            .transpose()
            .map_err(unreadable)?
            .unwrap_or_default();
        let credentials = Credentials {
            file,
            prefix: prefix.clone(),
            asked: RefCell::default(),
        };
        let variable = |key: &str| credentials.get(key).or_else(|| param(key).map(Into::into));
        let dns = match short {
            "dns-rfc2136" => rfc2136(&variable)?,
            "dns-azure" => azure(&credentials, names, settings)?,
            // It passes lego's variables on to one of lego's providers.
            "dns-multi" => dns::hosted(
                &variable("provider").unwrap_or_default(),
                &variable,
                settings,
            )?,
            "dns-route53" => dns::hosted(
                short,
                &|name| dns::with_aws_profile(name, &disk::environment),
                settings,
            )?,
            _ => dns::hosted(short, &variable, settings)?,
        };
        let unused = some_of(credentials.unused(), 10);
        if !unused.is_empty() {
            settings.note(format!(
                "these keys of the DNS credentials file are not carried over: {unused}"
            ));
        }
        dns
    };
    if let Some(seconds) = wait {
        dns.wait_instead_of_checking(format!("{seconds}s"));
    }
    Ok(dns)
}

impl Credentials {
    fn get(&self, key: &str) -> Option<String> {
        let is_it = |name: &&str| {
            let name = name.rsplit(':').next().unwrap_or(name);
            name.strip_prefix(&self.prefix).unwrap_or(name) == key
        };
        let name = self.file.keys("").find(is_it)?;
        self.asked.borrow_mut().insert(name.into());
        self.file.get("", name).map(Into::into)
    }

    /// Only keys with the plugin's prefix, since a stray line may be a secret.
    fn unused(&self) -> impl Iterator<Item = &str> {
        self.file
            .keys("")
            .filter(|name| name.contains(&self.prefix) && !self.asked.borrow().contains(*name))
    }
}

fn rfc2136(variable: &dyn Fn(&str) -> Option<String>) -> Result<Dns, Problem> {
    let algorithm = variable("algorithm").unwrap_or_else(|| "hmac-md5".into());
    let key = variable("name")
        .zip(variable("secret"))
        .map(|(name, secret)| TsigKey {
            name,
            algorithm,
            secret,
        });
    dns::rfc2136(variable("server"), variable("port"), key)
}

/// Each `zoneN` is `DOMAIN:/subscriptions/ID/resourceGroups/NAME`.
fn azure(
    credentials: &Credentials,
    names: &[Identifier],
    settings: &mut Settings,
) -> Result<Dns, Problem> {
    let keys = credentials
        .file
        .keys("")
        .filter_map(|key| key.strip_prefix(&credentials.prefix));
    let zones: Vec<_> = keys
        .filter(|key| key.starts_with("zone"))
        .filter_map(|key| credentials.get(key))
        .collect();
    let place_of = |name: &Identifier| {
        let name = format!(".{}", name.base());
        let around = zones
            .iter()
            .filter_map(|zone| zone.split_once(':'))
            .filter(|(zone, _)| name.ends_with(&format!(".{zone}")));
        let mut parts = around.max_by_key(|(zone, _)| zone.len())?.1.split('/');
        Some((parts.nth(2)?, parts.nth(1)?))
    };
    let places: BTreeSet<_> = names.iter().filter_map(place_of).collect();
    let subscriptions: BTreeSet<_> = places
        .iter()
        .map(|(subscription, _)| *subscription)
        .collect();
    if subscriptions.len() > 1 {
        return Err(
            "its zones are in several Azure subscriptions, and a certificate has one DNS section"
                .into(),
        );
    }
    let variable = |key: &str| match key {
        "AZURE_SUBSCRIPTION_ID" => subscriptions.first().map(|id| (*id).into()),
        "AZURE_RESOURCE_GROUP" => places
            .first()
            .filter(|_| places.len() == 1)
            .map(|(_, group)| (*group).into()),
        "environment" => credentials.get(key).map(|name| {
            name.to_lowercase()
                .replace("azure", "")
                .replace("cloud", "")
        }),
        _ => credentials.get(key),
    };
    dns::hosted("dns-azure", &variable, settings)
}

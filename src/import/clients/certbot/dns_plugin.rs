//! certbot's DNS plugins: its own, and those of third parties. Most keep their settings in a
//! credentials file.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use super::params::Params;
use crate::import::clients::disk;
use crate::import::clients::dns::{self, Lookup, TsigKey};
use crate::import::clients::ini::Ini;
use crate::import::tree::{Dns, Settings};
use crate::model::text::{one_line, some_of};
use crate::model::{Identifier, Problem};

struct Plugin<'a> {
    params: &'a Params<'a>,
    /// `dns-NAME`, or `PACKAGE:dns-NAME` in an old lineage.
    full_name: &'a str,
    /// `dns-NAME`.
    name: &'a str,
}

struct Credentials {
    file: Ini,
    /// What each key starts with, such as `dns_ovh_`.
    prefix: String,
    /// What was asked for, so that the rest can be named as not carried over.
    asked: RefCell<BTreeSet<String>>,
}

/// Where Azure keeps a zone.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct AzurePlace<'a> {
    subscription: &'a str,
    resource_group: &'a str,
}

pub fn read(
    params: &Params,
    full_name: &str,
    names: &[Identifier],
    settings: &mut Settings,
) -> Result<Dns, Problem> {
    let name = if full_name.contains("route53") {
        "dns-route53"
    } else {
        without_package(full_name)
    };
    let plugin = Plugin {
        params,
        full_name,
        name,
    };
    let wait = plugin.option("propagation_seconds");
    let path = plugin
        .option("credentials")
        .or_else(|| plugin.option("config"))
        .map(Path::new);

    let mut dns = if name == "dns-google" {
        plugin.with_service_account(path, settings)?
    } else {
        plugin.with_credentials(path, names, settings)?
    };
    if let Some(seconds) = wait
        && let Ok(seconds) = seconds.parse::<u32>()
    {
        dns.wait_instead_of_checking(format!("{seconds}s"));
    }
    Ok(dns)
}

impl<'a> Plugin<'a> {
    fn option(&self, key: &str) -> Option<&'a str> {
        let under = |name| self.params.get(&format!("{}{key}", option_prefix(name)));
        under(self.full_name).or_else(|| under(self.name))
    }

    /// Google's credentials file is the JSON of a service account, and is carried over whole.
    fn with_service_account(
        &self,
        path: Option<&Path>,
        settings: &mut Settings,
    ) -> Result<Dns, Problem> {
        let account = path
            .map(disk::text)
            .transpose()
            .map_err(|cause| self.unreadable(cause))?;
        let variable = |key: &str| match key {
            "service_account" => account.clone(),
            _ => self.option(key).map(String::from),
        };
        dns::hosted(self.name, &variable, settings)
    }

    fn with_credentials(
        &self,
        path: Option<&Path>,
        names: &[Identifier],
        settings: &mut Settings,
    ) -> Result<Dns, Problem> {
        let file = path
            .map(Ini::read)
            .transpose()
            .map_err(|cause| self.unreadable(cause))?;
        let credentials = Credentials {
            file: file.unwrap_or_default(),
            prefix: option_prefix(self.name),
            asked: RefCell::default(),
        };
        let variable = |key: &str| {
            credentials
                .get(key)
                .or_else(|| self.option(key).map(String::from))
        };

        let dns = match self.name {
            "dns-rfc2136" => rfc2136(&variable)?,
            "dns-azure" => azure(&credentials, names, settings)?,
            // It passes lego's variables on to one of lego's providers.
            "dns-multi" => {
                let provider = variable("provider").unwrap_or_default();
                dns::hosted(&provider, &variable, settings)?
            }
            "dns-route53" => {
                let variable = |name: &str| dns::with_aws_profile(name, &disk::environment);
                dns::hosted(self.name, &variable, settings)?
            }
            _ => dns::hosted(self.name, &variable, settings)?,
        };

        let unused = some_of(credentials.unused(), 10);
        if !unused.is_empty() {
            settings.note(format!(
                "these keys of the DNS credentials file are not carried over: {unused}"
            ));
        }
        Ok(dns)
    }

    fn unreadable(&self, cause: Problem) -> Problem {
        let plugin = one_line(self.full_name, 80);
        cause.context(format!(
            "the credentials of `{plugin}` are not carried over"
        ))
    }
}

impl Credentials {
    /// The file may name the key with or without the plugin's prefix and package.
    fn get(&self, key: &str) -> Option<String> {
        let name = self.file.keys("").find(|name| {
            let name = without_package(name);
            name.strip_prefix(&self.prefix).unwrap_or(name) == key
        })?;
        self.asked.borrow_mut().insert(name.into());
        self.file.get("", name).map(String::from)
    }

    /// Only keys with the plugin's prefix, since a stray line may be a secret.
    fn unused(&self) -> impl Iterator<Item = &str> {
        self.file
            .keys("")
            .filter(|name| name.contains(&self.prefix) && !self.asked.borrow().contains(*name))
    }
}

fn without_package(name: &str) -> &str {
    name.rsplit(':').next().unwrap_or(name)
}

/// `dns_ovh_` for `dns-ovh`.
fn option_prefix(plugin: &str) -> String {
    format!("{}_", plugin.replace('-', "_"))
}

fn rfc2136(variable: Lookup) -> Result<Dns, Problem> {
    // This is the plugin's own default.
    let algorithm = variable("algorithm").unwrap_or_else(|| "hmac-md5".into());
    let key = TsigKey::from_parts(variable("name"), variable("secret"), algorithm);
    dns::rfc2136(variable("server"), variable("port"), key)
}

fn azure(
    credentials: &Credentials,
    names: &[Identifier],
    settings: &mut Settings,
) -> Result<Dns, Problem> {
    let zones: Vec<_> = credentials
        .file
        .keys("")
        .filter_map(|key| key.strip_prefix(&credentials.prefix))
        .filter(|key| key.starts_with("zone"))
        .filter_map(|key| credentials.get(key))
        .collect();
    let places: BTreeSet<_> = names
        .iter()
        .filter_map(|name| azure_place(name, &zones))
        .collect();

    let subscriptions: BTreeSet<_> = places.iter().map(|place| place.subscription).collect();
    if subscriptions.len() > 1 {
        return Err(Problem::new(
            "its zones are in several Azure subscriptions, and a certificate has one DNS section",
        ));
    }

    let variable = |key: &str| match key {
        "AZURE_SUBSCRIPTION_ID" => Some(places.first()?.subscription.into()),
        "AZURE_RESOURCE_GROUP" if places.len() > 1 => None,
        "AZURE_RESOURCE_GROUP" => Some(places.first()?.resource_group.into()),
        "environment" => {
            // The plugin's `AzurePublicCloud` is our `public`.
            let name = credentials.get(key)?.to_lowercase();
            Some(name.replace("azure", "").replace("cloud", ""))
        }
        _ => credentials.get(key),
    };
    dns::hosted("dns-azure", &variable, settings)
}

/// The place of the innermost zone that holds the name. Each of `zones` has the form
/// `DOMAIN:/subscriptions/ID/resourceGroups/NAME`.
fn azure_place<'a>(name: &Identifier, zones: &'a [String]) -> Option<AzurePlace<'a>> {
    let name = format!(".{}", name.base());
    let (_, resource) = zones
        .iter()
        .filter_map(|zone| zone.split_once(':'))
        .filter(|(domain, _)| name.ends_with(&format!(".{domain}")))
        .max_by_key(|(domain, _)| domain.len())?;

    match resource.split('/').collect::<Vec<_>>()[..] {
        [_, _, subscription, _, resource_group, ..] => Some(AzurePlace {
            subscription,
            resource_group,
        }),
        _ => None,
    }
}

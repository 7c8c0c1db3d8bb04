//! The settings of one lineage, as `certbot renew` sees them: `cli.ini` wins over the lineage's own
//! file.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::cli_ini::{CliIni, is_true};
use crate::import::clients::ini::Ini;

pub const SECTION: &str = "renewalparams";

/// Options that change nothing about a renewal, or whose result is read from the certificate.
const IRRELEVANT: &[&str] = &[
    "account",
    "agree_tos",
    "allow_subset_of_names",
    "autorenew",
    "break_my_certs",
    "cert_name",
    "config_dir",
    "debug",
    "disable_hook_validation",
    "disable_renew_updates",
    "domain",
    "domains",
    "eff_email",
    "elliptic_curve",
    "expand",
    "hsts",
    "keep",
    "keep_until_expiring",
    "logs_dir",
    "manual_public_ip_logging_ok",
    "max_log_backups",
    "n",
    "no_eff_email",
    "no_hsts",
    "no_random_sleep_on_renew",
    "no_redirect",
    "no_self_upgrade",
    "non_interactive",
    "noninteractive",
    "preconfigured_renewal",
    "q",
    "quiet",
    "redirect",
    "register_unsafely_without_email",
    "reinstall",
    "rsa_key_size",
    "staple_ocsp",
    "strict_permissions",
    "text",
    "tls_sni_01_port",
    "uir",
    "user_agent",
    "user_agent_comment",
    "v",
    "verbose",
    "work_dir",
];

/// Plugins that `cli.ini` can choose with a flag of their name.
const PLUGIN_FLAGS: [&str; 5] = ["nginx", "apache", "standalone", "webroot", "manual"];

pub struct Params<'a> {
    /// The lineage's file in `renewal/`.
    pub own: &'a Ini,
    pub shared: &'a CliIni,
    /// What was asked for, so that the rest can be named as not carried over.
    asked: RefCell<BTreeSet<String>>,
}

impl<'a> Params<'a> {
    pub fn new(own: &'a Ini, shared: &'a CliIni) -> Self {
        Self {
            own,
            shared,
            asked: RefCell::default(),
        }
    }

    /// An empty value in `cli.ini` turns the lineage's own off.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.asked.borrow_mut().insert(key.into());
        self.shared
            .get(key)
            .or(self.own.get(SECTION, key))
            .filter(|value| !value.is_empty())
    }

    pub fn list(&self, key: &str) -> Vec<&'a str> {
        self.asked.borrow_mut().insert(key.into());
        if self.shared.get(key).is_some() {
            self.shared.list(key)
        } else {
            self.own.list(SECTION, key)
        }
    }

    pub fn is_on(&self, flag: &str) -> bool {
        self.get(flag).is_some_and(is_true)
    }

    /// The lineage's file calls it `renew_hook`, and that name wins there.
    pub fn deploy_hook(&self) -> Option<&'a str> {
        let old_name = self.get("renew_hook");
        let new_name = self.get("deploy_hook");
        if self.shared.get("deploy_hook").is_some() {
            new_name
        } else {
            old_name.or(new_name)
        }
    }

    pub fn authenticator(&self) -> Option<String> {
        let flag = self
            .shared
            .keys()
            .find(|key| is_plugin_flag(key) && self.is_on(key));
        // `or` evaluates both keys, so that both count as asked for.
        let named = self
            .shared
            .get("authenticator")
            .or(flag)
            .or(self.get("configurator"))
            .or(self.get("authenticator"));
        named.map(|name| name.replace('_', "-"))
    }

    pub fn installer(&self) -> Option<&'a str> {
        let flag = ["nginx", "apache"]
            .into_iter()
            .find(|server| self.shared.is_on(server));
        self.shared
            .get("installer")
            .or(flag)
            .or(self.get("configurator"))
            .or(self.get("installer"))
    }

    /// The options that nothing has asked for, but for those of plugins that are not in use.
    pub fn not_carried_over(&self) -> BTreeSet<&'a str> {
        let authenticator = self.authenticator();
        let plugins_in_use: Vec<_> = [authenticator.as_deref(), self.installer()]
            .into_iter()
            .flatten()
            .map(|plugin| plugin.replace('-', "_"))
            .collect();

        let mut keys: BTreeSet<_> = self.shared.keys().collect();
        for key in self.own.keys(SECTION) {
            if self
                .own
                .get(SECTION, key)
                .is_some_and(|value| value != "False")
            {
                keys.insert(key);
            }
        }

        let asked = self.asked.borrow();
        keys.retain(|key| !asked.contains(*key) && !IRRELEVANT.contains(key));
        keys.retain(|key| {
            !is_plugin_option(key) || plugins_in_use.iter().any(|plugin| key.starts_with(plugin))
        });
        keys
    }
}

/// Such as `nginx` or `dns_ovh`.
fn is_plugin_flag(key: &str) -> bool {
    let dns_plugin = key.strip_prefix("dns_");
    PLUGIN_FLAGS.contains(&key) || dns_plugin.is_some_and(|name| !name.contains('_'))
}

/// Such as `nginx_ctl` or `dns_ovh_credentials`.
fn is_plugin_option(key: &str) -> bool {
    let mut prefixes = PLUGIN_FLAGS.iter().chain(&["dns_", "http01_"]);
    prefixes.any(|prefix| key.starts_with(prefix))
}

//! The key type for a new certificate, as far as its sites decide that.

use crate::config::{Config, WebServer};
use crate::model::{Identifier, KeyType};
use crate::web_server::inspect::leaf_at;
use crate::web_server::locate::{cached_layout, service_in};
use crate::web_server::sites::{Layout, Site};

/// The key type that the sites of these names need, if that is not the default. Their ciphers may
/// suit only the algorithm that they have had.
pub fn key_type_for(config: &Config, server: WebServer, names: &[Identifier]) -> Option<KeyType> {
    let layout = cached_layout(server, service_in(&config.services, server)).ok()?;
    let servings = names
        .iter()
        .flat_map(|name| layout.named(name).unwrap_or_default());
    let sites: Vec<_> = servings
        .map(|serving| &layout.sites[serving.site])
        .collect();

    let files = sites
        .iter()
        .filter(|site| site.has_tls())
        .flat_map(|site| &site.certificates);
    let key_types: Vec<_> = files.filter_map(|file| leaf_at(file)?.key_type).collect();
    if key_types.is_empty() {
        let needs_rsa = sites.iter().any(|site| has_only_rsa_ciphers(&layout, site));
        return needs_rsa.then_some(KeyType::Rsa2048);
    }

    let chosen = key_types.iter().min_by_key(|key_type| key_type.is_rsa());
    chosen
        .copied()
        .filter(|key_type| *key_type != KeyType::default())
}

pub(in crate::web_server) fn has_only_rsa_ciphers(layout: &Layout, site: &Site) -> bool {
    let blocks = [&site.node, &layout.root]
        .into_iter()
        .chain(layout.root.all("http"));
    let mut settings =
        blocks.flat_map(|block| block.all("ssl_ciphers").chain(block.all("sslciphersuite")));
    let Some(setting) = settings.find(|setting| setting.args.len() == 1) else {
        return false;
    };

    // A suite that names no key exchange has RSA's.
    let is_for_rsa = |suite: &str| {
        suite.contains("RSA")
            || ["AES", "DES-"]
                .iter()
                .any(|start| suite.starts_with(start) && suite.contains("-SHA"))
    };
    let suites = setting.arg(0).split([':', ',', ' ']);
    let mut added =
        suites.filter(|suite| !suite.is_empty() && !suite.starts_with(['!', '-', '+', '@']));
    added.all(is_for_rsa)
}

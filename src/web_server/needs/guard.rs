//! Keeps a new TLS site to the hosts at which the plain site is served.
//!
//! A site on `HOST:443` would take all connections to that host from the sites on `*:443`. So it
//! joins those, and refuses a request that arrives at another host.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::{Needs, NewTlsSite};
use crate::config::WebServer;
use crate::model::{Identifier, Problem};
use crate::web_server::apache;
use crate::web_server::editor::{Editor, spaced};
use crate::web_server::sites::{ANY, ANY_IPV6, Address, HTTPS_PORT, Layout, Serving, Site};

const NGINX_TEST: &str = "if ($server_addr !~";
const APACHE_TEST: &str = "SetEnvIf Server_Addr";

/// The lines for the head of the site's TLS copy. It needs none unless its addresses are wider.
pub(in crate::web_server) fn lines(
    editor: &mut Editor<'_>,
    site: &Site,
    tls: &NewTlsSite,
) -> Vec<String> {
    let layout = editor.layout;
    let plain = sockets(layout, &tls.plain_addresses);
    let secure = sockets(layout, &tls.addresses);
    let is_allowed = |address: &Address| plain.iter().any(|own| includes(layout, own, address));
    if secure.iter().all(is_allowed) {
        return Vec::new();
    }

    let site_is_only_at = || {
        let place = layout.files.place_of(&site.node);
        format!("the site at {place} is served only at {}", spaced(&plain))
    };
    if !secure.iter().any(Address::is_wildcard) && !secure.iter().any(is_allowed) {
        let what = format!(
            "{}, and {} has port {HTTPS_PORT} only at {}",
            site_is_only_at(),
            layout.server,
            spaced(&secure)
        );
        editor.refuse(Problem::new(what).with_fix("give both ports a `Listen` on the same host"));
    }

    let Some(hosts) = plain.iter().map(expression).collect::<Option<Vec<_>>>() else {
        let what = format!(
            "{}, and at {} it would be served on other hosts too",
            site_is_only_at(),
            spaced(&secure)
        );
        editor.refuse(Problem::new(what).with_fix("write an IP address in the place of the name"));
        return Vec::new();
    };

    let hosts = format!("\"^({})$\"", hosts.join("|"));
    match layout.server {
        WebServer::Nginx => vec![format!("{NGINX_TEST} {hosts}) {{ return 421; }}")],
        // The redirect holds where a later section grants access.
        WebServer::Apache => vec![
            format!("{APACHE_TEST} {hosts} certkeeper_here"),
            "<If \"-z reqenv('certkeeper_here')\">".into(),
            "    Require all denied".into(),
            "    Redirect 421".into(),
            "</If>".into(),
        ],
    }
}

/// Where a client on this host reaches a name, if its site has a guard.
pub(in crate::web_server) fn reach(
    layout: &Layout,
    needs: &Needs<'_>,
    name: &Identifier,
    serving: &Serving<'_>,
) -> Option<String> {
    let address = &serving.group.listen.address;
    let text = layout.files.text_of(&layout.sites[serving.site].node);
    let has_guard = text.contains(NGINX_TEST) || text.contains(APACHE_TEST);
    if !has_guard || !address.is_wildcard() || !layout.is_copy(serving.site) {
        return None;
    }

    let plain = needs.public.iter().filter(|(other, _)| other == name);
    plain
        .map(|(_, plain)| &plain.group.listen)
        .find(|listen| includes(layout, address, &listen.address))
        .map(|listen| listen.reach.clone())
}

/// Whether the sites of `plain` are served at the host of `other`.
pub(super) fn is_served_at(layout: &Layout, plain: &Address, other: &Address) -> bool {
    let sockets = sockets(layout, [plain]);
    sockets.iter().any(|own| includes(layout, own, other))
}

/// Apache's wildcard stands only for the hosts that have a `Listen`.
fn sockets<'a>(
    layout: &Layout,
    addresses: impl IntoIterator<Item = &'a Address>,
) -> BTreeSet<Address> {
    let mut sockets = BTreeSet::new();
    for address in addresses {
        let mut listened = Vec::new();
        if layout.server == WebServer::Apache && address.is_wildcard() {
            listened = apache::listened(&layout.root);
            listened.retain(|socket| socket.port == address.port);
        }

        if listened.is_empty() {
            sockets.insert(address.clone());
        }
        sockets.extend(listened);
    }
    sockets
}

/// By their hosts alone. Apache's wildcard is for both families.
fn includes(layout: &Layout, outer: &Address, inner: &Address) -> bool {
    let has_family = layout.server == WebServer::Apache || outer.is_ipv6() == inner.is_ipv6();
    outer.host == inner.host || (outer.is_wildcard() && has_family)
}

/// Matches the address's host, as the server spells it. `None` for a name.
fn expression(address: &Address) -> Option<String> {
    match address.host.as_str() {
        ANY => Some("[0-9.]+".into()),
        ANY_IPV6 => Some(".*:.*".into()),
        "localhost" => Some(r"127\.0\.0\.1|::1".into()),
        _ => {
            let ip: IpAddr = address.reach().parse().ok()?;
            Some(ip.to_string().replace('.', r"\."))
        }
    }
}

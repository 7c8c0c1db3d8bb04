//! The `listen` lines that we write.

use std::iter;

use super::build::Http2;
use super::sites::listen;
use crate::model::Problem;
use crate::web_server::editor::{Editor, spaced};
use crate::web_server::sites::{ANY, ANY_IPV6, Address, Layout, Site};
use crate::web_server::tree::{Node, stored};

/// For a plain site that gets TLS at these addresses.
pub(super) fn tls_listen_lines(
    editor: &mut Editor<'_>,
    site: &Site,
    addresses: &[Address],
    http2: Http2,
) -> Vec<String> {
    let layout = editor.layout;
    let mut lines = Vec::new();
    for address in addresses {
        let is_on_same_host =
            |node: &&Node| listen(node).is_some_and(|plain| plain.address.host == address.host);
        let plain = site.node.all("listen").find(is_on_same_host);

        // `ipv6only=off` may be given only once, and no other site could then have `listen 443`.
        // So IPv4 gets a socket of its own.
        let ipv4 = Address::new(ANY, address.port);
        let plain_listen = plain.and_then(listen);
        let needs_ipv4 = plain_listen.is_some_and(|plain| is_dual_stack(layout, &plain.address))
            && !is_dual_stack(layout, address)
            && !addresses.contains(&ipv4);
        if needs_ipv4
            && layout
                .groups
                .get(&ipv4)
                .is_some_and(|group| !group.listen.is_tls)
        {
            let what = format!("nginx serves {ipv4} without TLS");
            editor.refuse(Problem::new(what).with_fix("move those sites to another port"));
        }

        for address in iter::once(address).chain(needs_ipv4.then_some(&ipv4)) {
            keep_default(editor, site, address);
            lines.push(tls_listen_line(editor, address, plain, http2));
        }
    }
    lines
}

/// Whether it is `[::]`, and takes IPv4 too. Any block on the address may say so.
fn is_dual_stack(layout: &Layout, address: &Address) -> bool {
    let ipv4 = Address::new(ANY, address.port);
    if address.host != ANY_IPV6 || layout.groups.contains_key(&ipv4) {
        return false;
    }

    let mut nodes = layout.sites.iter().flat_map(|site| site.node.all("listen"));
    nodes.any(|node| {
        node.has_arg("ipv6only=off") && listen(node).is_some_and(|found| found.address == *address)
    })
}

/// A new TLS address is behind the same proxy as the site's `plain` one.
fn tls_listen_line(
    editor: &Editor<'_>,
    address: &Address,
    plain: Option<&Node>,
    http2: Http2,
) -> String {
    let mut options = vec!["ssl"];

    // HTTP/2 is then an option of the address, and socket options may be given only once.
    if let Some(group) = editor.layout.groups.get(address) {
        if group.listen.is_http2 || editor.earlier.mentions(" ssl http2") {
            options.push("http2");
        }
        if editor.earlier.default_at.contains(address) && !group.listen.is_default {
            options.push("default_server");
        }
        return format!("listen {} {};", spelled(address), options.join(" "));
    }

    if http2 == Http2::ListenOption && editor.earlier.allows(" ssl http2") {
        options.push("http2");
    }
    if plain.is_some_and(|plain| plain.has_arg("proxy_protocol")) {
        options.push("proxy_protocol");
    }
    format!("listen {} {};", spelled(address), options.join(" "))
}

/// A `listen` for a second block on the address, without what may be given only once.
pub(super) fn copied_listen_line(node: &Node) -> String {
    let may_repeat = |arg: &&String| ["ssl", "quic", "http2"].contains(&arg.as_str());
    let address = node.args.iter().take(1);
    let options = node.args.iter().skip(1).filter(may_repeat);
    stored(&format!("listen {};", spaced(address.chain(options))))
}

/// Without `default_server`, the first block on an address is its default, and ours may come
/// before it.
fn keep_default(editor: &mut Editor<'_>, site: &Site, address: &Address) {
    let layout = editor.layout;
    if let Some(group) = layout.groups.get(address)
        && layout.precedes_default(site, group)
        && !editor.earlier.default_at.contains(address)
    {
        mark_default(editor, address);
    }
}

pub(super) fn mark_default(editor: &mut Editor<'_>, address: &Address) {
    let layout = editor.layout;
    let group = &layout.groups[address];
    if group.listen.is_default {
        return;
    }

    let is_on_address = |node: &&Node| listen(node).is_some_and(|found| found.address == *address);
    let default = &layout.sites[group.default].node;
    let Some(node) = default.all("listen").find(is_on_address) else {
        return;
    };
    let line = stored(&format!("listen {} default_server;", spaced(&node.args)));
    if layout.files.is_shared(node) {
        let what = format!(
            "the site would become the default at {address}, in the place of the one at {}",
            layout.place_of(group.default)
        );
        editor.refuse(Problem::new(what).with_fix("give that one a `listen … default_server`"));
    }
    editor.shared(|editor| editor.replace(node, vec![line]));
}

pub(super) fn spelled(address: &Address) -> String {
    stored(address.to_string().trim_start_matches("*:"))
}

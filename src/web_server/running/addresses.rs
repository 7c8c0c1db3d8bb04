//! Where a site presents its certificate, and which name a client must ask for there.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use crate::config::{Protocol, SiteAddress, VerifyTarget};
use crate::delivery::ports::{Bind, BindHost};
use crate::model::{Identifier, WebServer};
use crate::plan::delivery::search::Expected;
use crate::web_server::nginx;
use crate::web_server::sites::{ANY, Address, Group, Layout, Listen, Pattern, Rule, Site};
use crate::web_server::tree::Node;

/// Reaches `*` where the sites of 127.0.0.1 are others.
const OTHER_LOOPBACK: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

pub(super) struct TlsSite {
    endpoints: Vec<Endpoint>,
    /// Its wildcards and regular expressions.
    patterns: Vec<Pattern>,
}

/// One address of a site.
struct Endpoint {
    target: VerifyTarget,
    choice: Choice,
}

/// How the server comes to choose the site at an address.
enum Choice {
    /// It has this name, and no site before it does.
    Name(Identifier),
    /// It answers a client that asks for no name.
    Default,
    /// It is alone there.
    Always,
    /// Only by one of its patterns, which another site's may beat.
    Pattern,
}

/// A `server` block of nginx's `stream` or `mail`.
struct Proxy {
    /// Those at which it ends TLS.
    listens: Vec<(Listen, Protocol)>,
    certificates: Vec<PathBuf>,
    is_chosen_by_name: bool,
}

/// The sites that end TLS, each with the certificate files that it presents.
pub(super) fn tls_sites(layout: &Layout) -> Vec<(Vec<PathBuf>, TlsSite)> {
    let mut sites = Vec::new();
    for (number, site) in layout.sites.iter().enumerate() {
        if !is_on(&site.node, "ssl_reject_handshake") {
            sites.push((site.certificates.clone(), web_site(layout, number, site)));
        }
    }
    for proxy in proxies(layout) {
        if proxy.is_chosen_by_name {
            continue;
        }
        let endpoints = proxy.listens.iter().map(|(listen, protocol)| Endpoint {
            target: target(*protocol, listen),
            choice: Choice::Always,
        });
        let site = TlsSite {
            endpoints: endpoints.collect(),
            patterns: Vec::new(),
        };
        sites.push((proxy.certificates, site));
    }

    sites.retain(|(_, site)| !site.endpoints.is_empty());
    sites
}

/// Every address at which the server ends TLS, with whatever certificate.
pub(super) fn binds(layout: &Layout) -> Vec<Bind> {
    let groups = layout.groups.values().filter(|group| group.listen.is_tls);
    let web = groups.map(|group| (group.listen.clone(), Protocol::Tls));
    let proxied = proxies(layout).into_iter().flat_map(|proxy| proxy.listens);

    let bind = |(listen, protocol): (Listen, Protocol)| Bind {
        host: match (layout.server, listen.address.host.as_str()) {
            (WebServer::Nginx, ANY) => BindHost::Ip(Ipv4Addr::UNSPECIFIED.into()),
            // Apache's `Listen` decides that, and not its sites.
            (WebServer::Apache, ANY) => BindHost::Unknown,
            (_, host) => BindHost::parse(host),
        },
        ports: listen.address.port..=listen.address.port,
        expected: Expected::Configured(protocol),
        proxy_protocol: listen.proxy_protocol,
    };
    web.chain(proxied).map(bind).collect()
}

fn web_site(layout: &Layout, number: usize, site: &Site) -> TlsSite {
    let mut endpoints = Vec::new();
    for listen in &site.listens {
        let Some(group) = layout.groups.get(&listen.address) else {
            continue;
        };
        if !group.listen.is_tls {
            continue;
        }

        let mut target = target(Protocol::Tls, &group.listen);
        if is_loopback_shadowed(layout, listen) {
            if listen.address.host != ANY {
                continue;
            }
            target.host = OTHER_LOOPBACK.to_string();
        }
        endpoints.push(Endpoint {
            target,
            choice: choice(group, number, site),
        });
    }

    let patterns = site.names.iter().filter(|name| !name.is_exact());
    TlsSite {
        endpoints,
        patterns: patterns.cloned().collect(),
    }
}

/// A connection goes to the sites of its very address, if there are any.
fn is_loopback_shadowed(layout: &Layout, listen: &Listen) -> bool {
    let loopback = Address::new(&listen.reach, listen.address.port);
    listen.address.is_wildcard() && layout.groups.contains_key(&loopback)
}

fn choice(group: &Group, number: usize, site: &Site) -> Choice {
    let own_name = site
        .names
        .iter()
        .filter(|name| name.text != "_" && group.first_with(name) == Some(number))
        .filter_map(|name| name.text.parse::<Identifier>().ok())
        .find(|name| !name.is_address() && !name.is_wildcard());

    match own_name {
        Some(name) => Choice::Name(name),
        None if group.size == 1 => Choice::Always,
        None if group.default == number => Choice::Default,
        None => Choice::Pattern,
    }
}

fn proxies(layout: &Layout) -> Vec<Proxy> {
    let mut proxies = Vec::new();
    for module in layout.root.all("stream").chain(layout.root.all("mail")) {
        let (servers, settings): (Vec<_>, Vec<_>) = module
            .directives()
            .into_iter()
            .partition(|node| node.name == "server");
        let inherited = Node::root(settings.into_iter().cloned().collect());

        for server in servers {
            proxies.push(Proxy::read(layout, module, server, &inherited));
        }
    }
    proxies
}

impl Proxy {
    fn read(layout: &Layout, module: &Node, server: &Node, inherited: &Node) -> Self {
        let is_mail = module.name == "mail";
        let with = |name: &str| if server.has(name) { server } else { inherited };

        let mut listens = Vec::new();
        for listen in server.all("listen").filter_map(nginx::listen) {
            let protocol = match (listen.is_tls, is_mail) {
                (true, true) => Some(Protocol::ImplicitTls),
                (true, false) => Some(Protocol::Tls),
                _ if is_on(with("starttls"), "starttls") => {
                    mail_protocol(server, listen.address.port)
                }
                _ => None,
            };
            listens.extend(protocol.map(|protocol| (listen, protocol)));
        }

        let files = with("ssl_certificate").all("ssl_certificate");
        Self {
            listens,
            certificates: files.map(|node| layout.folder.join(node.arg(0))).collect(),
            is_chosen_by_name: !is_mail && server.has("server_name"),
        }
    }
}

/// Without a `protocol`, nginx goes by the port.
fn mail_protocol(server: &Node, port: u16) -> Option<Protocol> {
    let written = server.all("protocol").next().map(|node| node.arg(0));
    match (written, port) {
        (Some("smtp"), _) | (None, 25 | 587) => Some(Protocol::Smtp),
        (Some("imap"), _) | (None, 143) => Some(Protocol::Imap),
        (Some("pop3"), _) | (None, 110) => Some(Protocol::Pop3),
        _ => None,
    }
}

fn is_on(block: &Node, switch: &str) -> bool {
    block.all(switch).any(|node| node.arg(0) != "off")
}

fn target(protocol: Protocol, listen: &Listen) -> VerifyTarget {
    VerifyTarget {
        proxy_protocol: listen.proxy_protocol,
        ..VerifyTarget::new(protocol, listen.reach.clone(), listen.address.port)
    }
}

impl TlsSite {
    /// One for each of its addresses: it presents the same certificate for all its names. `names`
    /// are the certificate's.
    pub fn addresses(&self, names: &[Identifier]) -> impl Iterator<Item = SiteAddress> {
        self.endpoints.iter().filter_map(move |endpoint| {
            // An address stands for a client that asks for no name.
            let no_name = || {
                let address = endpoint.target.host.parse();
                Identifier::Ip(address.unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST)))
            };
            let name = match &endpoint.choice {
                Choice::Name(name) => name.clone(),
                Choice::Always => names.first().cloned().unwrap_or_else(no_name),
                Choice::Default => no_name(),
                Choice::Pattern => names.iter().find(|name| self.matches(name))?.clone(),
            };

            Some(SiteAddress {
                target: VerifyTarget {
                    name: Some(name),
                    ..endpoint.target.clone()
                },
                is_known_name: !matches!(endpoint.choice, Choice::Pattern),
            })
        })
    }

    fn matches(&self, name: &Identifier) -> bool {
        // For a wildcard, a name under it is made up.
        let name = name.to_string().replace('*', "www");
        self.patterns.iter().any(|pattern| match &pattern.rule {
            Rule::Matching { regex, .. } => {
                regex.as_ref().is_none_or(|regex| regex.is_match(&name))
            }
            Rule::Exact => false,
        })
    }
}

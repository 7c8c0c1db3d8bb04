//! What the server is asked about an edit, and what it must answer.

use std::collections::{BTreeSet, HashSet};
use std::net::IpAddr;

use super::client::{Client, Endpoint, Question};
use super::{Check, ExpectedPage, Proof};
use crate::model::Identifier;
use crate::web_server::copy::Copy;
use crate::web_server::needs::{Needs, guard};
use crate::web_server::plan::{Outcome, Scope, redirects_in, tls_owners};
use crate::web_server::sites::{ANY, Address, Group, HTTP_PORT, HTTPS_PORT, Layout, Serving, Site};
use crate::web_server::wanted::Wanted;

/// No site has this name, so the default site answers.
const UNKNOWN_NAME: &str = "certkeeper-test.invalid";
/// Stands for the `*` of a wildcard.
const ANY_LABEL: &str = "certkeeper-test";
const IPV6_LOOPBACK: &str = "::1";
const MISSING_PAGE: &str = "/certkeeper-test-page";
/// How many of a site's own paths are asked for.
const PATH_LIMIT: usize = 6;
/// How many of the sites that were not edited are asked.
const SAMPLE_SIZE: usize = 20;
/// How many other names of an edited site are asked.
const NAME_LIMIT: usize = 20;

/// An edit, by the config before and after it.
pub(in crate::web_server) struct Edited<'a> {
    pub old: &'a Layout,
    pub new: &'a Layout,
    pub chosen: &'a [Wanted],
    pub outcome: &'a Outcome,
    /// A route changes little, and the CA's requests follow ours under any limit on them.
    pub scope: Scope,
}

impl Edited<'_> {
    pub fn proof(&self) -> Proof {
        let mut checks = Vec::new();
        let mut own_names = HashSet::new();
        let mut edited_sites = BTreeSet::new();
        for wanted in self.chosen {
            let Ok(needs) = wanted.needs(self.new) else {
                continue;
            };
            let old = wanted
                .remembering(&needs)
                .needs(self.old)
                .unwrap_or_default();
            self.add_own(&mut checks, wanted, &old, &needs);

            own_names.extend(needs.servings().map(|(name, _)| as_host(name)));
            edited_sites.extend(old.sites());
        }

        let mut others = self.other_names(&edited_sites);
        others.retain(|name| !own_names.contains(name));
        for name in &others {
            self.add_other(&mut checks, name);
        }

        let ports = self.new.groups.keys().map(|address| address.port);
        let other_ports = ports.filter(|port| ![HTTP_PORT, HTTPS_PORT].contains(port));
        let groups = self.new.groups.values();
        Proof {
            checks,
            client: Client {
                other_ports: other_ports.collect(),
                ..Client::default()
            },
            endpoints: groups
                .flat_map(|group| endpoints(self.new, group))
                .collect(),
        }
    }

    /// Each name at each of its addresses. The first name of a site is asked for more paths.
    fn add_own(&self, checks: &mut Vec<Check>, wanted: &Wanted, old: &Needs<'_>, new: &Needs<'_>) {
        let own_names: Vec<_> = wanted.names().iter().map(as_host).collect();
        let mut asked = HashSet::new();
        let mut visited = HashSet::new();

        for (name, serving) in new.servings() {
            let address = &serving.group.listen.address;
            if !asked.insert((name, address)) {
                continue;
            }
            let site = &self.new.sites[serving.site];
            let mut paths = vec!["/".to_owned()];
            if visited.insert((serving.site, address)) && self.scope != Scope::Route {
                paths.extend(paths_of(site));
            }

            let mut certificates = Vec::new();
            if serving.group.listen.is_tls && wanted.is_used_by(site) {
                certificates.clone_from(&site.certificates);
            }
            let mut reached = endpoints(self.new, serving.group);
            if let Some(host) = guard::reach(self.new, new, name, serving) {
                reached.truncate(1);
                reached[0].host = host;
            }

            for endpoint in reached {
                for path in &paths {
                    let question = Question {
                        endpoint: endpoint.clone(),
                        name: as_host(name),
                        path: path.clone(),
                    };
                    let page = if endpoint.is_tls {
                        self.over_tls(wanted, old, name, serving, &question)
                    } else {
                        self.over_http(wanted, new, name, serving)
                    };
                    checks.push(Check {
                        question,
                        page,
                        certificates: certificates.clone(),
                        owner: Some(wanted.name.clone()),
                        own_names: own_names.clone(),
                    });
                }
            }
        }
    }

    fn over_http(
        &self,
        wanted: &Wanted,
        new: &Needs<'_>,
        name: &Identifier,
        serving: &Serving<'_>,
    ) -> ExpectedPage {
        let address = &serving.group.listen.address;
        let is_redirected = new.redirects.iter().any(|(redirect, names)| {
            redirect.site == serving.site
                && redirect.plain_port == address.port
                && names.contains(name)
        });

        if is_redirected && self.outcome.redirected.contains(&wanted.name) {
            ExpectedPage::RedirectToHttps
        } else if self.outcome.unredirected.contains(&wanted.name)
            || !self.old.groups.contains_key(address)
        {
            ExpectedPage::Any
        } else {
            ExpectedPage::AsBefore
        }
    }

    fn over_tls(
        &self,
        wanted: &Wanted,
        old: &Needs<'_>,
        name: &Identifier,
        serving: &Serving<'_>,
        question: &Question,
    ) -> ExpectedPage {
        if self.outcome.refreshed.contains(&wanted.name) {
            // It has just got the operator's changes.
            return ExpectedPage::NoNewLoop;
        }

        let address = &serving.group.listen.address;
        let was_served = |(other, before): &(Identifier, Serving<'_>)| {
            // Our own site may have been the default only by chance.
            let is_by_chance = before.group.site_for(&name.to_string()).is_none()
                && !tls_owners(self.old, before.site).is_empty();
            other == name && before.group.listen.address == *address && !is_by_chance
        };
        if old.secured.iter().any(was_served) {
            return ExpectedPage::AsBefore;
        }
        if Copy::at(self.new, serving.site).is_some_and(|copy| copy.is_amended()) {
            // The operator wants HTTPS to differ.
            return ExpectedPage::NoNewLoop;
        }

        let plain = old.public.iter().filter(|(other, _)| other == name);
        let mut plain: Vec<_> = plain
            .flat_map(|(_, plain)| endpoints(self.old, plain.group))
            .collect();
        plain.sort_by_key(|plain| plain.host != question.endpoint.host);
        match plain.into_iter().next() {
            Some(endpoint) => ExpectedPage::AsOverHttp(Question {
                endpoint,
                ..question.clone()
            }),
            None => ExpectedPage::Any,
        }
    }

    /// A name for the default site, the other names of the edited sites, and a sample of the rest.
    /// That begins with the sites in the edited files.
    fn other_names(&self, edited: &BTreeSet<usize>) -> BTreeSet<String> {
        let sites = &self.old.sites;
        let mut names = BTreeSet::from([UNKNOWN_NAME.to_owned()]);
        for site in edited {
            names.extend(
                sites[*site]
                    .identifiers()
                    .iter()
                    .take(NAME_LIMIT)
                    .map(as_host),
            );
        }

        let files: HashSet<_> = edited.iter().map(|site| sites[*site].node.file).collect();
        let others = (0..sites.len()).filter(|site| !edited.contains(site));
        let (near, far): (Vec<_>, Vec<_>) =
            others.partition(|site| files.contains(&sites[*site].node.file));
        for group in [near, far] {
            let step = group.len().div_ceil(SAMPLE_SIZE).max(1);
            let sample = group.iter().step_by(step);
            names.extend(sample.filter_map(|site| sites[*site].identifiers().first().map(as_host)));
        }
        names
    }

    /// Wherever it has a site, and on the usual ports also where it has none.
    fn add_other(&self, checks: &mut Vec<Check>, name: &str) {
        for group in self.old.groups.values() {
            let named = group.site_for(name);
            let is_usual = [HTTP_PORT, HTTPS_PORT].contains(&group.listen.address.port);
            if (named.is_none() && !is_usual) || self.may_change(name, group, named) {
                continue;
            }

            for endpoint in endpoints(self.old, group) {
                checks.push(Check {
                    question: Question {
                        endpoint,
                        name: name.to_owned(),
                        path: "/".into(),
                    },
                    page: ExpectedPage::AsBefore,
                    certificates: Vec::new(),
                    owner: None,
                    own_names: Vec::new(),
                });
            }
        }
    }

    /// Whether a name that none of the certificates has reaches lines of ours only by chance: it
    /// has left the certificate, or it has no site.
    fn may_change(&self, name: &str, group: &Group, named: Option<usize>) -> bool {
        let site = named.unwrap_or(group.default);
        let mut chosen = self.chosen.iter().map(|wanted| wanted.name.as_str());
        if !group.listen.is_tls {
            let has_name = |line: &&str| line.replace('\\', "").contains(name);
            return chosen.any(|owner| redirects_in(self.old, site, owner).iter().any(has_name));
        }

        let owners = tls_owners(self.old, site);
        !owners.is_empty() && (named.is_none() || chosen.any(|owner| owners.contains(&owner)))
    }
}

/// Apache's `Listen` without an address is for both families.
fn endpoints(layout: &Layout, group: &Group) -> Vec<Endpoint> {
    let address = &group.listen.address;
    let mut endpoints = vec![Endpoint::of(&group.listen)];

    let mut listens = layout.root.all("listen");
    if address.host == ANY
        && listens.any(|node| node.arg(0).parse() == Ok(address.port))
        && !layout
            .groups
            .contains_key(&Address::new(IPV6_LOOPBACK, address.port))
    {
        endpoints.push(Endpoint {
            host: IPV6_LOOPBACK.into(),
            ..Endpoint::of(&group.listen)
        });
    }
    endpoints
}

/// A page that is not there, and the plain paths that the site has rules for.
fn paths_of(site: &Site) -> Vec<String> {
    let mut paths = vec![MISSING_PAGE.to_owned()];
    for node in site.node.distinct_descendants() {
        let path = match (node.name.as_str(), node.args.as_slice()) {
            ("location", [path])
            | ("alias" | "proxypass", [path, _, ..])
            | ("redirect", [.., path, _]) => path,
            ("location", [kind, path]) if kind == "=" || kind == "^~" => path,
            _ => continue,
        };

        let is_plain = |next: char| next.is_ascii_alphanumeric() || "/._-".contains(next);
        let is_ours = path.starts_with("/.certkeeper") || path.starts_with("/.well-known");
        if path.starts_with('/')
            && path.len() > 1
            && path.chars().all(is_plain)
            && !is_ours
            && !paths.contains(path)
        {
            paths.push(path.clone());
        }
    }
    paths.truncate(1 + PATH_LIMIT);
    paths
}

/// As in a URL.
pub(in crate::web_server) fn as_host(name: &Identifier) -> String {
    match name {
        Identifier::Ip(IpAddr::V6(ip)) => format!("[{ip}]"),
        _ => name.to_string().replace('*', ANY_LABEL),
    }
}

//! What a seed chooses, in terms that fit both servers.

use fastrand::Rng;

pub const SHOP: &str = "shop.example.test";
pub const WWW: &str = "www.example.test";
pub const BLOG: &str = "blog.example.test";

pub const EXTRA_PORT: u16 = 8080;
/// Paths of pairs, without their endings.
pub const OLD_PAIR: &str = "/run/old";
pub const NEIGHBOUR_PAIR: &str = "/run/neighbour";

/// Not left to chance, so that every few dozen seeds have some.
const HOSTILE_EVERY: u64 = 11;
const STATIC_FILES: Part = Part::new("/", 200, "");

/// Lines of a site, and the status that they give to a path.
pub struct Part {
    pub path: &'static str,
    pub status: u16,
    pub text: &'static str,
}

/// The lines that give a site its names and its folder.
pub struct Names {
    /// What `add` is asked for.
    pub certified: &'static [&'static str],
    /// Those of [`SHOP`], [`WWW`] and [`BLOG`] that the lines match.
    pub matched: &'static [&'static str],
    pub text: &'static str,
}

/// The parts of one server.
pub struct Catalog {
    pub names: &'static [Names],
    /// Each has a path of its own, so any of them go together.
    pub local: &'static [Part],
    pub whole_site: &'static [Part],
    /// The operator's redirects to HTTPS.
    pub own_redirects: &'static [Part],
    /// With one of these, HTTPS would answer `/` differently.
    pub hostile: &'static [Part],
}

/// Another site. It has the name `LABEL.test` and the folder `/var/www/LABEL`.
pub struct Neighbour {
    pub file: &'static str,
    pub label: &'static str,
    pub has_tls: bool,
}

pub struct Case {
    pub names: &'static Names,
    pub local: Vec<&'static Part>,
    pub whole_site: &'static Part,
    pub own_redirect: Option<&'static Part>,
    /// `add` may refuse it.
    pub is_hostile: bool,
    pub has_tls: bool,
    pub has_ipv6: bool,
    pub has_extra_port: bool,
    /// The site and its neighbours listen on the loopback addresses, and not on all.
    pub has_specific_addresses: bool,
    /// The local parts are in a file of their own.
    pub has_include: bool,
    pub has_stock_site: bool,
    /// It sorts before or after the stock site's.
    pub file: &'static str,
    pub neighbours: Vec<Neighbour>,
    /// `add` gets `--redirect`.
    pub wants_redirect: bool,
}

impl Part {
    pub const fn new(path: &'static str, status: u16, text: &'static str) -> Self {
        Self { path, status, text }
    }
}

impl Case {
    /// Uses only the parts that `is_usable` accepts.
    pub fn choose(
        seed: u64,
        rng: &mut Rng,
        catalog: &Catalog,
        is_usable: impl Fn(&Part) -> bool,
    ) -> Self {
        let usable = |parts: &'static [Part]| -> Vec<&'static Part> {
            parts.iter().filter(|part| is_usable(part)).collect()
        };
        let names = &catalog.names[rng.usize(..catalog.names.len())];
        let is_hostile = seed.is_multiple_of(HOSTILE_EVERY);
        let has_tls = !is_hostile && one_in(rng, 3);

        let mut own_redirect = None;
        if !is_hostile && one_in(rng, 4) {
            let mut redirects = usable(catalog.own_redirects);
            // A redirect that spells out one name would send the other name there too.
            redirects.retain(|part| names.certified.len() == 1 || !part.text.contains(SHOP));
            own_redirect = rng.choice(redirects);
        }

        // Where only a redirect can be seen, the statuses of the other parts must be true.
        let is_hidden = own_redirect.is_some() && !has_tls;
        let whole_site = if is_hostile {
            rng.choice(usable(catalog.hostile)).unwrap()
        } else if !is_hidden && one_in(rng, 3) {
            rng.choice(usable(catalog.whole_site)).unwrap()
        } else {
            &STATIC_FILES
        };

        let mut local = usable(catalog.local);
        rng.shuffle(&mut local);
        local.truncate(rng.usize(..=4));

        Self {
            names,
            local,
            whole_site,
            own_redirect,
            is_hostile,
            has_tls,
            has_ipv6: !one_in(rng, 3),
            has_extra_port: one_in(rng, 5),
            has_specific_addresses: one_in(rng, 5),
            has_include: one_in(rng, 3),
            has_stock_site: !one_in(rng, 4),
            file: if rng.bool() { "0-site" } else { "site" },
            neighbours: choose_neighbours(rng),
            wants_redirect: rng.bool(),
        }
    }

    /// The paths to ask for, with the status of each in a site of static files.
    pub fn paths(&self) -> Vec<(&'static str, u16)> {
        let mut paths = vec![("/", 200), ("/docs", 301), ("/not%20there?a=b", 404)];
        // The usual hand-written redirects decode this path.
        if self.wants_redirect && self.own_redirect.is_none() && !self.is_hostile {
            paths.push(("/what%3Fx", 404));
        }
        paths.extend(self.local.iter().map(|part| (part.path, part.status)));
        paths
    }

    /// The status of `/` before `add`, over HTTPS if the site has that.
    pub fn home_status(&self) -> u16 {
        match self.own_redirect {
            Some(redirect) if !self.has_tls => redirect.status,
            _ => self.whole_site.status,
        }
    }

    /// `add` may also refuse these, since no copy of them could answer as they do.
    pub fn is_beyond_a_copy(&self) -> bool {
        let names = self.names.text;
        // For an expression, `$server_name` is the expression's own text.
        let shows_expression = names.contains('~') && self.local_text().contains("$server_name");
        // In Apache, a copy before the default site would be the default.
        let may_hide_copy = self.has_tls && names.contains("ServerAlias *");
        shows_expression || may_hide_copy
    }

    pub fn local_text(&self) -> String {
        let texts: Vec<_> = self.local.iter().map(|part| part.text).collect();
        texts.join("\n") + "\n"
    }

    pub fn own_redirect_text(&self) -> &'static str {
        self.own_redirect.map_or("", |part| part.text)
    }
}

fn choose_neighbours(rng: &mut Rng) -> Vec<Neighbour> {
    let mut neighbours = Vec::new();
    for (file, label) in [("0-before", "before"), ("z-after", "after")] {
        if rng.bool() {
            let has_tls = rng.bool();
            neighbours.push(Neighbour {
                file,
                label,
                has_tls,
            });
        }
    }
    neighbours
}

pub fn one_in(rng: &mut Rng, times: u8) -> bool {
    rng.u8(..times) == 0
}

/// The lines of all `texts`, indented between two other lines.
pub fn block(opening: &str, texts: &[&str], closing: &str) -> String {
    let mut block = format!("{opening}\n");
    for line in texts.iter().flat_map(|text| text.lines()) {
        if !line.is_empty() {
            block += &format!("    {line}\n");
        }
    }
    block + closing + "\n"
}

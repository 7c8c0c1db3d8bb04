//! The lines of ours that a config has, and whether they are still right.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::slice;

use crate::model::Problem;
use crate::web_server::copy::{Copy, Earlier, has_outdated_lines};
use crate::web_server::draft::Draft;
use crate::web_server::marks::{Kind, Mark, Region, SHARED};
use crate::web_server::needs::Needs;
use crate::web_server::sites::{Layout, Site};
use crate::web_server::wanted::Wanted;

/// Each of our redirects has a line with one of these.
const REDIRECT_WORDS: [&str; 2] = ["$certkeeper_origin", "%{SERVER_NAME} =~ /^("];

/// A region, and the site that it lies in or holds.
#[derive(Clone, Copy)]
struct Placed<'a> {
    site: usize,
    file: usize,
    region: &'a Region,
}

pub(super) struct Existing<'a> {
    pub layout: &'a Layout,
    declared: HashMap<&'a str, &'a Wanted>,
    by_owner: HashMap<&'a str, Vec<Placed<'a>>>,
}

/// The regions that concern one certificate.
pub(super) struct Lines<'a> {
    layout: &'a Layout,
    wanted: &'a Wanted,
    /// The sites that serve its names.
    sites: BTreeSet<usize>,
    own: Vec<Placed<'a>>,
    /// In its sites, under a name that is gone or that has no business there: it was renamed, or a
    /// file was copied.
    foreign: Vec<Placed<'a>>,
}

/// The regions that are to be undone.
#[derive(Default)]
pub(super) struct RegionSet {
    marks: BTreeSet<Mark>,
    /// Each by its file and its start.
    regions: BTreeSet<(PathBuf, usize)>,
}

impl<'a> Existing<'a> {
    pub fn new(layout: &'a Layout, declared: impl Iterator<Item = &'a Wanted>) -> Self {
        let mut by_owner = HashMap::<_, Vec<_>>::new();
        for placed in (0..layout.sites.len()).flat_map(|site| regions_of(layout, site)) {
            let owner = placed.region.mark.owner.as_str();
            by_owner.entry(owner).or_default().push(placed);
        }

        Self {
            layout,
            declared: declared
                .map(|wanted| (wanted.name.as_str(), wanted))
                .collect(),
            by_owner,
        }
    }

    pub fn lines_of(&self, wanted: &'a Wanted, needs: &Needs<'_>) -> Lines<'a> {
        let sites = needs.sites();
        let mut foreign = Vec::new();
        for site in &sites {
            let mut regions = regions_of(self.layout, *site);
            regions.extend(copy_after(self.layout, *site));
            regions.retain(|placed| self.is_foreign(placed.region, *site, wanted));
            foreign.extend(regions);
        }

        Lines {
            layout: self.layout,
            wanted,
            sites,
            own: self
                .by_owner
                .get(wanted.name.as_str())
                .cloned()
                .unwrap_or_default(),
            foreign,
        }
    }

    fn is_foreign(&self, region: &Region, site: usize, wanted: &Wanted) -> bool {
        let owner = region.mark.owner.as_str();
        if owner == SHARED || owner == wanted.name.as_str() {
            return false;
        }
        let Some(owner) = self.declared.get(owner) else {
            return true;
        };

        match owner.needs(self.layout) {
            Ok(needs) => !needs.sites().contains(&site),
            // The file's copy may be what stands in the owner's way.
            Err(_) => {
                let patterns = &self.layout.sites[site].names;
                let is_here = |name: String| patterns.iter().any(|own| own.may_match(&name));
                !owner.names().iter().map(ToString::to_string).any(is_here)
            }
        }
    }
}

impl Lines<'_> {
    fn of_kind(&self, kind: Kind) -> impl Iterator<Item = &Placed<'_>> {
        let all = self.own.iter().chain(&self.foreign);
        all.filter(move |placed| placed.region.mark.kind == kind)
    }

    fn tls_sites(&self) -> BTreeSet<usize> {
        self.of_kind(Kind::Tls).map(|placed| placed.site).collect()
    }

    fn text_of(&self, placed: &Placed<'_>) -> impl Iterator<Item = &str> + use<'_> {
        placed
            .region
            .lines(&self.layout.files.sources[placed.file].text)
    }

    /// Whether some are under another name, or in a site that serves none of its names.
    pub fn are_misplaced(&self, kind: Kind) -> bool {
        self.of_kind(kind).any(|placed| {
            let is_own = placed.region.mark.owner == self.wanted.name.as_str();
            let is_needed = self.sites.contains(&placed.site)
                || self.is_in_original(placed)
                || self.is_shadowed(placed.site);
            !is_own || !is_needed
        })
    }

    /// Whether it is in the original of a copy, which has lost its names by our own edit. The route
    /// that the copy was given stays there for as long as the copy does.
    fn is_in_original(&self, placed: &Placed<'_>) -> bool {
        if self.wanted.is_used_by(&self.layout.sites[placed.site]) {
            return false;
        }
        if placed.region.mark.kind == Kind::Tls {
            return !placed.region.is_insertion();
        }

        // A twin may have written the copy.
        let has_taken_names = |other: &Placed<'_>| {
            let mark = &other.region.mark;
            mark.kind == Kind::Tls && mark.owner != SHARED && !other.region.is_insertion()
        };
        regions_of(self.layout, placed.site)
            .iter()
            .any(has_taken_names)
            && !self.are_misplaced(Kind::Tls)
    }

    /// Whether some hold a route whose module is no longer loaded. A copy has its original's.
    pub fn have_broken_route(&self, kind: Kind) -> bool {
        self.of_kind(kind).any(|placed| {
            (kind == Kind::Route || self.layout.is_copy(placed.site))
                && self.wanted.has_broken_route(self.layout, placed.site)
        })
    }

    /// Whether it has one of the names, which a copy of ours has taken.
    fn is_shadowed(&self, site: usize) -> bool {
        let names = self.wanted.names();
        let patterns = &self.layout.sites[site].names;
        let has = |name: String| patterns.iter().any(|pattern| pattern.may_match(&name));
        names.iter().map(ToString::to_string).any(has)
    }

    /// The names to which these lines give a certificate that is not for them.
    pub fn names_lacking_in(&self, wanted: &Wanted) -> BTreeSet<String> {
        let mut lacking = BTreeSet::new();
        for index in self.tls_sites() {
            let site = &self.layout.sites[index];
            if wanted.is_used_by(site) && !site.is_main_server() {
                let mut names = self.layout.names_left_to(site);
                names.retain(|name| !wanted.covers_all(slice::from_ref(name)));
                lacking.extend(names.into_iter().map(|name| name.text));
            }
        }
        lacking
    }

    pub fn has_outdated_copy(&self) -> bool {
        let mut sites = self.tls_sites().into_iter();
        sites.any(|site| has_outdated_lines(self.layout, site))
    }

    /// One under another name counts if it is for these names.
    pub fn have_redirect(&self) -> bool {
        let names: Vec<_> = self.wanted.names().iter().map(|name| name.base()).collect();
        let has_name = |line: &str| {
            let line = line.replace('\\', "");
            names.iter().any(|name| line.contains(name))
        };
        self.of_kind(Kind::Redirect).any(|placed| {
            placed.region.mark.owner == self.wanted.name.as_str()
                || self.text_of(placed).any(has_name)
        })
    }

    pub fn earlier(&self) -> Earlier {
        let mut earlier = Earlier::default();
        for placed in self.of_kind(Kind::Tls) {
            let lines: HashSet<_> = self.text_of(placed).map(String::from).collect();
            let turns_tls_on =
                |line: &String| line.starts_with("listen ") || line == "SSLEngine on";
            if lines.iter().any(turns_tls_on) {
                earlier.lines.extend(lines);
            }
        }

        // A copy in a site that serves none of the names has no successor.
        for site in self.tls_sites().intersection(&self.sites) {
            earlier.copies.extend(Copy::at(self.layout, *site));
            for (address, group) in &self.layout.groups {
                if group.listen.is_tls && group.default == *site {
                    earlier.default_at.insert(address.clone());
                }
            }
        }
        earlier
    }
}

impl RegionSet {
    pub fn has(&self, path: &Path, region: &Region) -> bool {
        self.marks.contains(&region.mark)
            || self.regions.contains(&(path.to_owned(), region.span.start))
    }

    pub fn add_all_of(&mut self, owner: &str) {
        for kind in Kind::ALL {
            self.add_mark(owner, kind);
        }
    }

    pub fn extend(&mut self, lines: &Lines<'_>, kind: Kind) {
        self.add_mark(lines.wanted.name.as_str(), kind);
        self.extend_with_foreign(lines, kind);
    }

    pub fn extend_with_foreign(&mut self, lines: &Lines<'_>, kind: Kind) {
        for placed in &lines.foreign {
            if placed.region.mark.kind == kind {
                self.add(lines.layout, placed);
            }
        }
    }

    fn add_mark(&mut self, owner: &str, kind: Kind) {
        let owner = owner.to_owned();
        self.marks.insert(Mark { owner, kind });
    }

    fn add(&mut self, layout: &Layout, placed: &Placed<'_>) {
        let path = layout.files.sources[placed.file].path.clone();
        self.regions.insert((path, placed.region.span.start));
    }
}

/// A file that was copied for a new site, with the names replaced, names files of ours that do not
/// exist yet. The server cannot load it until its TLS lines are gone.
pub(super) fn undo_broken_tls(draft: &mut Draft, chosen: &[Wanted]) -> Result<(), Problem> {
    let layout = &draft.layout;
    let is_broken = |site: &usize| {
        let mut certificates = layout.sites[*site].certificates.iter();
        certificates.any(|path| path.ends_with("current/fullchain.pem") && !path.exists())
    };

    let mut undone = RegionSet::default();
    for needs in chosen.iter().filter_map(|wanted| wanted.needs(layout).ok()) {
        for site in needs.sites().into_iter().filter(is_broken) {
            for placed in regions_of(layout, site) {
                if placed.region.mark.kind == Kind::Tls {
                    undone.add(layout, &placed);
                }
            }
        }
    }
    draft.undo(|path, region| undone.has(path, region))
}

/// The owners of the lines that give a site TLS, or our certificate.
pub(in crate::web_server) fn tls_owners(layout: &Layout, site: usize) -> Vec<&str> {
    let marks = regions_of(layout, site)
        .into_iter()
        .map(|placed| &placed.region.mark);
    marks
        .filter(|mark| mark.kind == Kind::Tls && mark.owner != SHARED)
        .map(|mark| mark.owner.as_str())
        .collect()
}

/// The lines of a certificate's redirects in a site, as far as the server can run them.
pub(in crate::web_server) fn redirects_in<'a>(
    layout: &'a Layout,
    site: usize,
    owner: &str,
) -> Vec<&'a str> {
    let mut lines = Vec::new();
    for Placed { file, region, .. } in regions_of(layout, site) {
        if region.mark.owner != owner {
            continue;
        }

        let mut found: Vec<_> = region.lines(&layout.files.sources[file].text).collect();
        if region.mark.kind != Kind::Redirect {
            // In a block of ours, a redirect has no comments of its own.
            found.retain(|line| REDIRECT_WORDS.iter().any(|word| line.contains(word)));
        }
        let needs_module = found.iter().any(|line| line.starts_with("Rewrite"));
        if !needs_module || layout.has_mod_rewrite() {
            lines.extend(found);
        }
    }
    lines
}

/// Those in its block, the one that holds it, and those in the files that only it includes.
fn regions_of(layout: &Layout, site: usize) -> Vec<Placed<'_>> {
    let Site { node, .. } = &layout.sites[site];
    let sources = &layout.files.sources;
    let mut found = Vec::new();

    if node.body.is_none() {
        // Apache's main server is all that lies outside the sites.
        for child in &node.children {
            found.extend(
                layout
                    .files
                    .region_of(child)
                    .map(|region| (child.file, region)),
            );
        }
    } else {
        let regions = &sources[node.file].regions;
        let first = regions.partition_point(|region| region.span.end <= node.span.start);
        let inside = regions[first..]
            .iter()
            .take_while(|region| region.span.start < node.span.end);
        found.extend(inside.map(|region| (node.file, region)));

        for file in node.included_files() {
            if sources[file].times_included == 1 {
                found.extend(sources[file].regions.iter().map(|region| (file, region)));
            }
        }
    }

    found.dedup_by_key(|(file, region)| (*file, region.span.start));
    let placed = found
        .into_iter()
        .map(|(file, region)| Placed { site, file, region });
    placed.collect()
}

/// The copy that follows a plain site in its file.
fn copy_after(layout: &Layout, site: usize) -> Option<Placed<'_>> {
    let next = site + 1;
    let file = layout.sites[site].node.file;
    let node = &layout.sites.get(next)?.node;
    if layout.sites[site].has_tls() || node.file != file || !layout.is_copy(next) {
        return None;
    }

    Some(Placed {
        site: next,
        file,
        region: layout.files.region_of(node)?,
    })
}

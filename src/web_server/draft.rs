//! A server's config as it will be, in memory. It is read again after each round of edits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::journal::{Attached, Change};
use super::marks::{Edit, Kind, Mark, Region, SHARED};
use super::sites::Layout;
use super::tree::{MAIN_FILE, Overlay};
use super::{apache, locate, marks, tree};
use crate::config::WebServer;
use crate::model::{Fingerprint, Problem};

/// How much of a line's fingerprint the journal keeps.
const LINE_ID_LENGTH: usize = 12;
/// A line with one of these is ours, also in a copy of a file in which the names were replaced.
const OUR_WORDS: [&str; 4] = [
    "/current/fullchain.pem",
    "/current/privkey.pem",
    "$certkeeper_origin",
    "%{SERVER_NAME} =~ /^(",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Attach,
    Detach,
}

pub(super) struct Draft {
    pub layout: Layout,
    /// The ids of the lines that we have ever written between our comments.
    pub own_lines: BTreeSet<String>,
    /// The ids of the operator's lines in our copies. They stay theirs when we write them again.
    foreign_lines: BTreeSet<String>,
    main: PathBuf,
    original: Overlay,
    texts: Overlay,
}

impl Draft {
    /// Reads the config as it is on disk.
    pub fn new(server: WebServer, main: &Path, journal: &Attached) -> Result<Self, Problem> {
        let layout = locate::read_layout(server, main, &Overlay::new())?;
        if let Some(denied) = &layout.files.denied {
            return Err(denied.clone());
        }

        let mut texts = Overlay::new();
        for source in &layout.files.sources {
            texts.insert(source.path.clone(), source.text.clone());
        }
        // A file that the server no longer includes may still hold our lines.
        for path in journal.files.values().flatten() {
            if !texts.contains_key(path)
                && let Ok(text) = tree::read(path)
            {
                texts.insert(path.clone(), text);
            }
        }

        Ok(Self {
            layout,
            own_lines: journal.lines.clone(),
            foreign_lines: BTreeSet::new(),
            main: main.to_owned(),
            original: texts.clone(),
            texts,
        })
    }

    pub fn apply(&mut self, edits: &[Edit]) -> Result<(), Problem> {
        if edits.is_empty() {
            return Ok(());
        }

        let mut by_file = BTreeMap::<usize, Vec<&Edit>>::new();
        for edit in edits {
            self.check_owner(edit)?;
            by_file.entry(edit.file).or_default().push(edit);
            let lines = edit.lines.iter().flat_map(|line| line.split('\n'));
            let ids = lines.map(line_id);
            self.own_lines
                .extend(ids.filter(|id| !self.foreign_lines.contains(id)));
        }

        let files = &self.layout.files;
        for (file, edits) in by_file {
            let source = &files.sources[file];
            let text = marks::apply(&source.text, &edits).map_err(|overlap| {
                let place = files.place(file, overlap.offset);
                Problem::new(format!("two certificates need the block at {place}"))
                    .with_fix("give each a block of its own")
            })?;
            self.original
                .entry(source.path.clone())
                .or_insert_with(|| source.text.clone());
            self.texts.insert(source.path.clone(), text);
        }
        self.read_again()
    }

    /// One certificate's TLS lines may not replace lines that were written for another.
    fn check_owner(&self, edit: &Edit) -> Result<(), Problem> {
        if edit.span.is_empty() || edit.mark.kind != Kind::Tls {
            return Ok(());
        }
        let files = &self.layout.files;
        let Some(region) = files.region_at(edit.file, edit.span.start) else {
            return Ok(());
        };

        let owner = &region.mark.owner;
        let name = &edit.mark.owner;
        if name == owner || name == SHARED {
            return Ok(());
        }

        let place = files.place(edit.file, edit.span.start);
        let what = format!("{name}: the site at {place} is attached to {owner}");
        Err(Problem::new(what).with_fix("give each certificate a block of its own"))
    }

    pub fn undo(&mut self, is_chosen: impl Fn(&Path, &Region) -> bool) -> Result<(), Problem> {
        self.undo_with_copies(is_chosen, &[])
    }

    /// Nothing stays of `copies`, since the operator's lines in them go into their successors.
    pub fn undo_with_copies(
        &mut self,
        is_chosen: impl Fn(&Path, &Region) -> bool,
        copies: &[&str],
    ) -> Result<(), Problem> {
        let copied: BTreeSet<_> = copies
            .iter()
            .flat_map(|copy| copy.lines())
            .map(line_id)
            .collect();
        // Without the journal, all that lies between our comments counts as ours.
        let is_ours = |line: &str| {
            let id = line_id(line);
            self.own_lines.is_empty()
                || self.own_lines.contains(&id)
                || copied.contains(&id)
                || OUR_WORDS.iter().any(|word| line.contains(word))
        };

        let mut is_changed = false;
        for (path, text) in &mut self.texts {
            let undone = marks::undo(text, |region| is_chosen(path, region), is_ours);
            is_changed |= undone != *text;
            *text = undone;
        }
        if !self.own_lines.is_empty() {
            let foreign = copied.difference(&self.own_lines);
            self.foreign_lines.extend(foreign.cloned());
        }

        if is_changed {
            self.read_again()?;
        }
        Ok(())
    }

    /// Undoes what all sites share, once neither we nor the operator have a site that needs it.
    pub fn undo_unused(&mut self) -> Result<(), Problem> {
        self.undo_unused_macros()?;

        for kind in [Kind::Redirect, Kind::Route, Kind::Tls] {
            let is_user = |mark: &Mark| mark.owner != SHARED && mark.kind.relies_on(kind);
            if self.marks().keys().any(is_user) {
                continue;
            }

            let texts = self.texts.clone();
            let in_effect = count_operators_lines(&self.layout);
            self.undo(|_, region| region.mark.kind == kind)?;
            if count_operators_lines(&self.layout) < in_effect {
                // The operator has come to rely on our `Listen`, or on a module that we load.
                self.texts = texts;
                self.read_again()?;
            }
        }
        Ok(())
    }

    fn undo_unused_macros(&mut self) -> Result<(), Problem> {
        let main = &self.layout.files.sources[MAIN_FILE];
        let texts = self.texts.values().map(String::as_str);
        let unused = apache::unused_macro_calls(main, texts);
        if unused.is_empty() {
            return Ok(());
        }

        let main = main.path.clone();
        self.undo(|path, region| path == main && unused.contains(&region.span.start))
    }

    /// Each mark in the config, with the files that have it.
    pub fn marks(&self) -> BTreeMap<Mark, BTreeSet<&Path>> {
        let mut found = BTreeMap::<_, BTreeSet<_>>::new();
        for (path, text) in &self.texts {
            for region in marks::find(text) {
                found.entry(region.mark).or_default().insert(path.as_path());
            }
        }
        found
    }

    /// The changed files, in an order that leaves a working config after each. The main file loads
    /// what the sites need, so it is the first to gain our lines, and the last to lose them.
    pub fn changes(&self, direction: Direction) -> Vec<Change> {
        let mut changes = Vec::new();
        for (path, after) in &self.texts {
            if let Some(before) = self.original.get(path)
                && before != after
            {
                changes.push(Change {
                    path: path.clone(),
                    before: before.clone(),
                    after: after.clone(),
                });
            }
        }

        let main = &self.layout.files.sources[MAIN_FILE].path;
        match direction {
            Direction::Attach => changes.sort_by_key(|change| change.path != *main),
            Direction::Detach => changes.sort_by_key(|change| change.path == *main),
        }
        changes
    }

    /// Whether the server reads one of the changed files.
    pub fn is_read_by_server(&self, changes: &[Change]) -> bool {
        let read: BTreeSet<_> = self
            .layout
            .files
            .sources
            .iter()
            .map(|source| &source.path)
            .collect();
        changes.iter().any(|change| read.contains(&change.path))
    }

    fn read_again(&mut self) -> Result<(), Problem> {
        self.layout = locate::read_layout(self.layout.server, &self.main, &self.texts)?;
        Ok(())
    }
}

/// A measure of what the operator's config does. It falls when that loses something of ours.
fn count_operators_lines(layout: &Layout) -> usize {
    let named = layout.sites.iter().filter(|site| site.is_named());
    let addresses: usize = named.map(|site| site.listens.len()).sum();
    addresses + apache::count_module_users(layout)
}

pub(super) fn line_id(line: &str) -> String {
    Fingerprint::of(line.trim_ascii())
        .to_string()
        .chars()
        .take(LINE_ID_LENGTH)
        .collect()
}

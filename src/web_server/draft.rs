//! A server's config as it will be, in memory. It is read again after each round of edits.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::marks::{Edit, Kind, Mark, SHARED};
use super::sites::Layout;
use super::tree::Overlay;
use super::{marks, tree};
use crate::config::WebServer;
use crate::model::{Fingerprint, Problem, text};

pub(super) struct Draft {
    pub layout: Layout,
    /// The lines that we have ever written between our comments.
    pub own_lines: BTreeSet<String>,
    main: PathBuf,
    original: Overlay,
    texts: Overlay,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Change {
    pub path: PathBuf,
    pub before: String,
    pub after: String,
}

impl Draft {
    /// `edited` may name files that the server no longer includes.
    pub fn new(
        server: WebServer,
        main: &Path,
        edited: &[PathBuf],
        own_lines: BTreeSet<String>,
    ) -> Result<Self, Problem> {
        let layout = super::read_layout(server, main, &Overlay::new())?;
        if let Some(error) = &layout.files.denied {
            return Err(Problem::from(format!("{error}; run this command as root")));
        }
        let sources = layout.files.sources.iter();
        let mut texts: Overlay = sources
            .map(|source| (source.path.clone(), source.text.clone()))
            .collect();
        for path in edited
            .iter()
            .filter(|path| !texts.contains_key(*path))
            .collect::<Vec<_>>()
        {
            texts.extend(tree::read(path).ok().map(|text| (path.clone(), text)));
        }
        Ok(Self {
            layout,
            own_lines,
            main: main.to_owned(),
            original: texts.clone(),
            texts,
        })
    }

    pub fn apply(&mut self, edits: Vec<Edit>) -> Result<(), Problem> {
        let (files, mut by_file) = (&self.layout.files, BTreeMap::<usize, Vec<&Edit>>::new());
        for edit in &edits {
            let around = files
                .region_at(edit.file, edit.span.start)
                .filter(|_| !edit.span.is_empty());
            if let Some(Mark { owner, .. }) = around.map(|region| &region.mark)
                && edit.mark.kind == Kind::Tls
                && ![owner, SHARED].contains(&edit.mark.owner.as_str())
            {
                return Err(Problem::from(format!(
                    "{}: the site at {} is attached to {owner}; give each certificate a block of its own, or run: \
                     certkeeper detach {owner}",
                    edit.mark.owner,
                    files.place(edit.file, edit.span.start)
                )));
            }
            by_file.entry(edit.file).or_default().push(edit);
            self.own_lines.extend(
                edit.lines
                    .iter()
                    .flat_map(|line| line.split('\n'))
                    .map(line_id),
            );
        }
        for (file, edits) in by_file {
            let source = &files.sources[file];
            let text = marks::apply(&source.text, &edits).map_err(|offset| {
                format!(
                    "two certificates need the block at {}; give each a block of its own",
                    files.place(file, offset)
                )
            })?;
            self.original
                .entry(source.path.clone())
                .or_insert_with(|| source.text.clone());
            self.texts.insert(source.path.clone(), text);
        }
        if edits.is_empty() {
            Ok(())
        } else {
            self.read_again()
        }
    }

    pub fn undo(&mut self, is_chosen: impl Fn(&Mark) -> bool) -> Result<(), Problem> {
        // Without the journal, all that lies between our comments counts as ours.
        let is_ours =
            |line: &str| self.own_lines.is_empty() || self.own_lines.contains(&line_id(line));
        let mut is_changed = false;
        for text in self.texts.values_mut() {
            let undone = marks::undo(text, &is_chosen, is_ours);
            is_changed |= std::mem::replace(text, undone) != *text;
        }
        if is_changed {
            self.read_again()
        } else {
            Ok(())
        }
    }

    /// Takes back what all sites share, once neither we nor the operator have a site that needs it.
    pub fn undo_unused(&mut self) -> Result<(), Problem> {
        for kind in [Kind::Route, Kind::Tls] {
            if self
                .marks()
                .keys()
                .any(|mark| mark.kind == kind && mark.owner != SHARED)
            {
                continue;
            }
            let named = |layout: &Layout| {
                layout
                    .sites
                    .iter()
                    .filter(|site| site.is_named())
                    .map(|site| site.listens.len())
                    .sum::<usize>()
            };
            let (texts, before) = (self.texts.clone(), named(&self.layout));
            self.undo(|mark| mark.kind == kind)?;
            if named(&self.layout) < before {
                self.texts = texts;
                self.read_again()?;
            }
        }
        Ok(())
    }

    /// With the files that have each.
    pub fn marks(&self) -> BTreeMap<Mark, BTreeSet<&Path>> {
        let mut found = BTreeMap::<_, BTreeSet<_>>::new();
        for (path, text) in &self.texts {
            for region in marks::find(text) {
                found.entry(region.mark).or_default().insert(path.as_path());
            }
        }
        found
    }

    /// In an order that leaves a working config after each: the main file loads what the sites need.
    pub fn changes(&self, is_adding: bool) -> Vec<Change> {
        let changed = self.texts.iter().filter_map(|(path, after)| {
            let before = self.original.get(path).filter(|before| *before != after)?;
            Some(Change {
                path: path.clone(),
                before: before.clone(),
                after: after.clone(),
            })
        });
        let mut changes: Vec<_> = changed.collect();
        let order: HashMap<_, _> = self
            .layout
            .files
            .sources
            .iter()
            .zip(0..)
            .map(|(it, n)| (&it.path, n))
            .collect();
        changes.sort_by_key(|change| (order.get(&change.path) == Some(&0)) != is_adding);
        changes
    }

    fn read_again(&mut self) -> Result<(), Problem> {
        self.layout = super::read_layout(self.layout.server, &self.main, &self.texts)?;
        Ok(())
    }
}

impl Change {
    pub fn unified_diff(&self) -> String {
        let (before, after, path) = (
            tree::decoded(&self.before),
            tree::decoded(&self.after),
            text::path(&self.path),
        );
        similar::TextDiff::from_lines(&before, &after)
            .unified_diff()
            .header(&path, &path)
            .to_string()
    }
}

fn line_id(line: &str) -> String {
    Fingerprint::of(line.trim_ascii())
        .to_string()
        .chars()
        .take(12)
        .collect()
}

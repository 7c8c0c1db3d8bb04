//! A new copy, with what the operator has changed in the earlier one.

use similar::{Algorithm, DiffTag, capture_diff_slices};

use super::Copy;
use super::pieces::Piece;

impl Copy {
    /// What we wrote. Without our comments, that is what we would write again.
    fn written_ids(&self, fresh: &[Piece]) -> Vec<String> {
        if let Some(stamp) = &self.stamp {
            return stamp.ids.clone();
        }

        let is_fresh = |piece: &Piece| fresh.iter().any(|other| other.id == piece.id);
        let written = self
            .pieces
            .iter()
            .filter(|piece| piece.is_identity() || is_fresh(piece));
        written.map(|piece| piece.id.clone()).collect()
    }

    /// `fresh`, with the operator's changes. Where both set the same thing, the operator's stays.
    pub(super) fn merged_into(&self, fresh: &[Piece]) -> Vec<Piece> {
        let base = self.written_ids(fresh);
        let ours = Changes::between(&base, fresh);
        let theirs = Changes::between(&base, &self.pieces);
        // A file that was copied for another site has had the same changes on both sides.
        let is_new_to_us =
            |piece: &Piece| ours.added.iter().flatten().any(|ours| ours.id == piece.id);
        let outlives_original = |piece: &Piece| {
            let is_head = piece.is_identity() || piece.directive == "listen";
            self.has_replaced_original && !is_head && !is_new_to_us(piece)
        };

        let mut merged = Vec::new();
        for index in 0..=base.len() {
            for piece in ours.added[index].iter().copied() {
                merged.push((Source::Fresh, piece));
            }
            for piece in theirs.added[index].iter().copied() {
                if !piece.names_our_files() && !is_new_to_us(piece) {
                    merged.push((Source::Earlier, piece));
                }
            }

            merged.extend(match (ours.kept_at(index), theirs.kept_at(index)) {
                (Some(_), Some(piece)) => Some((Source::Both, piece)),
                (None, Some(piece)) if outlives_original(piece) => Some((Source::Earlier, piece)),
                (Some(piece), None) if piece.names_our_files() => Some((Source::Both, piece)),
                _ => None,
            });
        }
        without_overruled(&merged)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Fresh,
    Earlier,
    Both,
}

fn without_overruled(merged: &[(Source, &Piece)]) -> Vec<Piece> {
    let mut kept = Vec::new();
    for &(source, piece) in merged {
        let mut rivals = merged
            .iter()
            .filter(|(_, other)| other.setting == piece.setting);
        // A directive that is there more often is one that may repeat.
        let is_overruled = source == Source::Fresh
            && piece.setting.is_some()
            && rivals.clone().count() == 2
            && rivals.any(|(source, _)| *source == Source::Earlier);
        if !is_overruled {
            kept.push(piece.clone());
        }
    }
    kept
}

/// How a list of pieces differs from the one that was written.
struct Changes<'a> {
    /// For each written piece, its place now.
    kept: Vec<Option<&'a Piece>>,
    /// The new pieces before each written one, and at the end.
    added: Vec<Vec<&'a Piece>>,
}

impl<'a> Changes<'a> {
    fn between(base: &[String], pieces: &'a [Piece]) -> Self {
        let mut changes = Self {
            kept: vec![None; base.len()],
            added: vec![Vec::new(); base.len() + 1],
        };

        let ids: Vec<_> = pieces.iter().map(|piece| piece.id.clone()).collect();
        for operation in capture_diff_slices(Algorithm::Myers, base, &ids) {
            let (tag, old, new) = operation.as_tag_tuple();
            if tag != DiffTag::Equal {
                changes.added[old.start].extend(&pieces[new]);
                continue;
            }
            for (index, piece) in old.zip(&pieces[new]) {
                changes.kept[index] = Some(piece);
            }
        }
        changes
    }

    fn kept_at(&self, index: usize) -> Option<&'a Piece> {
        self.kept.get(index).copied().flatten()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::WebServer;
    use crate::web_server::copy::Stamp;
    use crate::web_server::copy::original::Outline;
    use crate::web_server::copy::pieces::pieces;

    fn merge(written: &str, now: &str, fresh: &str) -> String {
        let pieces = |text: &str| pieces(WebServer::Nginx, &text.replace(' ', ";\n"));
        let ids = pieces(written).into_iter().map(|piece| piece.id);
        let copy = Copy {
            names: Vec::new(),
            body: String::new(),
            pieces: pieces(now),
            stamp: Some(Stamp {
                original: Outline::default(),
                ids: ids.collect(),
            }),
            has_replaced_original: false,
            is_outdated: false,
        };

        let merged = copy.merged_into(&pieces(fresh));
        let lines = merged.into_iter().flat_map(|piece| piece.lines);
        lines.collect::<String>().replace(';', " ")
    }

    #[test]
    fn a_new_copy_keeps_the_operators_changes() {
        for (written, now, fresh, merged) in [
            ("a b ", "a b ", "a c ", "a c "),
            ("a b ", "a deny b ", "a b c ", "a deny b c "),
            ("a b c ", "a c ", "a b c d ", "a c d "),
            ("a b ", "a x ", "c a b ", "c a x "),
            // The operator's line is the same as one of ours.
            ("a b ", "a b a ", "a b ", "a b a "),
            // Both were changed in the same way.
            ("a b ", "a x ", "a x ", "a x "),
        ] {
            assert_eq!(
                merge(written, now, fresh),
                merged,
                "{written}/{now}/{fresh}"
            );
        }
    }
}

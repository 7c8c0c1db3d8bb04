//! Lists of directives that are shared, so that a file takes its memory once however often it is
//! included.

use std::collections::HashMap;
use std::ops::Deref;
use std::slice;
use std::sync::Arc;

use super::Node;

/// A clone shares the nodes.
#[derive(Clone, Debug, Default)]
pub(in crate::web_server) struct Nodes {
    list: Arc<[Node]>,
    /// A Bloom filter of the directives' names, with which a search skips a long deny list.
    names: u128,
}

/// A node as the server understands it, with the index of the parsed node that it replaces.
pub(in crate::web_server) type Change = (usize, Node);

/// What each parsed list last became when it was loaded.
#[derive(Default)]
pub(super) struct Rewrites(HashMap<usize, Rewrite>);

struct Rewrite {
    /// Keeps the list's address, which is the key, from being used again.
    _parsed: Nodes,
    changed: Vec<usize>,
    loaded: Nodes,
}

impl Nodes {
    /// `false` if it is certain that no directive that applies directly here has this name.
    pub(super) fn may_have(&self, name: &str) -> bool {
        self.names & bit_of(name) != 0
    }

    /// The same for all clones.
    pub(super) fn address(&self) -> usize {
        self.list.as_ptr().addr()
    }
}

fn bit_of(name: &str) -> u128 {
    let mix = |hash: u32, byte: u8| hash.wrapping_mul(31).wrapping_add(u32::from(byte));
    1 << (name.bytes().fold(0, mix) % u128::BITS)
}

impl From<Vec<Node>> for Nodes {
    fn from(nodes: Vec<Node>) -> Self {
        let mut names = 0;
        for node in &nodes {
            if node.is_transparent {
                names |= node.children.names;
            } else {
                names |= bit_of(&node.name);
            }
        }

        Self {
            list: nodes.into(),
            names,
        }
    }
}

impl Deref for Nodes {
    type Target = [Node];

    fn deref(&self) -> &[Node] {
        &self.list
    }
}

impl<'a> IntoIterator for &'a Nodes {
    type Item = &'a Node;
    type IntoIter = slice::Iter<'a, Node>;

    fn into_iter(self) -> Self::IntoIter {
        self.list.iter()
    }
}

impl PartialEq for Nodes {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.list, &other.list) || self.list == other.list
    }
}

impl Rewrites {
    pub fn was_left_unchanged(&self, parsed: &Nodes) -> bool {
        let last = self.0.get(&parsed.address());
        last.is_some_and(|last| last.changed.is_empty())
    }

    /// The list that these very changes gave the last time.
    pub fn find(&self, parsed: &Nodes, changes: &[Change]) -> Option<Nodes> {
        let last = self.0.get(&parsed.address())?;
        let indices = changes.iter().map(|(index, _)| index);
        let is_as_before = |(index, node): &Change| last.loaded[*index] == *node;

        let is_same = indices.eq(&last.changed) && changes.iter().all(is_as_before);
        is_same.then(|| last.loaded.clone())
    }

    pub fn apply(&mut self, parsed: &Nodes, changes: Vec<Change>) -> Nodes {
        let changed: Vec<usize> = changes.iter().map(|(index, _)| *index).collect();
        let loaded = if changes.is_empty() {
            parsed.clone()
        } else {
            let mut nodes = parsed.to_vec();
            for (index, node) in changes {
                nodes[index] = node;
            }
            Nodes::from(nodes)
        };

        let rewrite = Rewrite {
            _parsed: parsed.clone(),
            changed,
            loaded: loaded.clone(),
        };
        self.0.insert(parsed.address(), rewrite);
        loaded
    }
}

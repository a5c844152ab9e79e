//! Copies a trie into a new array, so that one which is mostly free can be unmapped.

use super::arena::{Arena, Cell, Words};
use super::node::{Field, Node};

/// A child is copied right after its parent, so that they share lines, unless it is this deep.
const RECURSION_MAX: usize = 32;

/// What a node is, which decides what its fields hold.
#[derive(Clone, Copy)]
enum Role {
    /// A glob's node is one too.
    Ordinary,
    Junction,
    Anchor,
}

impl Role {
    /// The fields that hold tables, each with its nodes' role, or `None` if it holds values.
    fn tables(self) -> &'static [(Field, Option<Self>)] {
        match self {
            Self::Ordinary => &[
                (Field::ANY, Some(Self::Ordinary)),
                (Field::HERE, None),
                (Field::REST, None),
                (Field::JUNCTION, Some(Self::Junction)),
                (Field::LITERALS, Some(Self::Ordinary)),
            ],
            Self::Junction => &[
                (Field::SKIP, Some(Self::Ordinary)),
                (Field::NO_PREFIX, Some(Self::Anchor)),
                (Field::PREFIXES, Some(Self::Anchor)),
            ],
            Self::Anchor => &[
                (Field::GLOBS, Some(Self::Ordinary)),
                (Field::SUFFIXES, Some(Self::Anchor)),
                (Field::INFIXES, Some(Self::Anchor)),
            ],
        }
    }
}

/// Returns the copy's root.
pub(super) fn copy_trie(from: &Words, root: Cell, to: &mut Arena) -> Cell {
    let root = Node::read(from, root).copy_to(from, to);
    let mut deferred = vec![(root, Role::Ordinary)];
    while let Some(copy) = deferred.pop() {
        copy_tables(from, to, copy, 0, &mut deferred);
    }
    root
}

/// Takes a node's copy, whose tables are still those in `from`.
fn copy_tables(
    from: &Words,
    to: &mut Arena,
    (cell, role): (Cell, Role),
    depth: usize,
    deferred: &mut Vec<(Cell, Role)>,
) {
    if depth == RECURSION_MAX {
        return deferred.push((cell, role));
    }
    let node = Node::read(to.words(), cell);
    for &(field, child_role) in role.tables() {
        let table = node.table(field).copy_to(from, to, |to, value| {
            let Some(role) = child_role else { return value };
            let child = Node::read(from, value).copy_to(from, to);
            copy_tables(from, to, (child, role), depth + 1, deferred);
            child
        });
        Node::set(to, cell, field, table.0);
    }
}

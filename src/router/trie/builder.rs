//! Changes a trie by copying the path to each change, so that published versions stay as they are.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::Trie;
use super::arena::{Arena, Cell, Garbage, Words};
use super::compact::copy_trie;
use super::footprint::{Footprint, bytes_beside};
use super::globs::{Literals, end_summary, infix_summary};
use super::node::{Field, Node};
use super::table::Table;
use super::text::Seed;
use crate::label::{Glob, Step};

/// Globs that differ only in their wildcards are tried one by one, so there is a limit to them.
const GLOBS_PER_ANCHOR: usize = 256;

/// Copying a larger trie would hold up changes for too long.
const COMPACTED_BYTES_MAX: usize = 16 << 20;

/// Why a pattern was not added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MatcherFull {
    /// Too many globs at one position differ only in their wildcards.
    #[error(
        "too many globs at this position differ from this one only in their wildcards; \
         give it more literal text, or raise max_globs"
    )]
    Globs,
    /// The patterns have taken their share of the memory, or the trie has reached 3.75 GiB.
    #[error("the memory for patterns is used up; remove some, or allow the process more memory")]
    Memory,
}

/// One step from a node to a child.
struct Edge {
    field: Field,
    kind: Kind,
    /// Its place in [`Path::keys`].
    key: Range<usize>,
}

/// The way to a pattern's last node. Its memory serves one change after another.
#[derive(Default)]
struct Path {
    edges: Vec<Edge>,
    keys: Vec<u8>,
    /// As far as it has been followed.
    hops: Vec<Hop>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// The key is a run of segments, which the trie may hold in several nodes.
    Literals,
    /// The parent also sets these bits, in this field.
    Anchor(Field, u32),
    Glob,
    /// The field has one child at most, without a key.
    Sole,
}

/// A parent on the way to a node, and where it keeps the child.
struct Hop {
    parent: Cell,
    field: Field,
    kind: Kind,
    hash: u32,
}

pub(crate) struct Builder {
    arena: Arena,
    footprint: Footprint,
    root: Cell,
    seed: Seed,
    /// It counts the changes.
    pub(super) version: u64,
    pub(crate) globs_per_anchor_max: usize,
    /// How many times more than once a value was inserted under the same steps.
    repeats: HashMap<(Vec<Step>, u32), u32>,
    path: Path,
    /// The key of the node that was last found.
    found_key: Vec<u8>,
}

impl Builder {
    pub(crate) fn new() -> Self {
        let mut arena = Arena::new();
        let root = Node::create(&mut arena, b"");
        Self {
            arena,
            footprint: Footprint::new(),
            root,
            seed: Seed::default(),
            version: 0,
            globs_per_anchor_max: GLOBS_PER_ANCHOR,
            repeats: HashMap::new(),
            path: Path::default(),
            found_key: Vec::new(),
        }
    }

    /// The trie as it stands. It holds still only until the next change, unless that follows a
    /// [`seal`](Self::seal).
    pub(crate) fn trie(&self) -> Trie {
        Trie {
            words: Arc::clone(self.arena.words()),
            root: self.root,
            seed: self.seed.clone(),
            version: self.version,
        }
    }

    /// Makes the present version immutable. Returns the cells that only older versions use.
    pub(crate) fn seal(&mut self) -> Garbage {
        self.arena.seal()
    }

    /// Takes back what a seal returned, once nobody reads any version older than that seal's.
    pub(crate) fn recycle(&mut self, garbage: Garbage) {
        self.arena.recycle(garbage);
    }

    pub(crate) fn bytes(&self) -> usize {
        self.arena.live_bytes()
    }

    /// What patterns take, in the trie and beside it.
    pub(crate) fn footprint_bytes(&self) -> usize {
        self.bytes() + self.footprint.heap_bytes()
    }

    /// Moves the trie to a new array if its own is mostly free. That goes with its last version.
    pub(crate) fn shrink(&mut self) {
        self.repeats.shrink_to(2 * self.repeats.len());
        self.footprint.forget_probes();
        if self.arena.is_sparse() && self.bytes() <= COMPACTED_BYTES_MAX {
            let mut arena = self.arena.successor();
            self.root = copy_trie(self.arena.words(), self.root, &mut arena);
            self.arena = arena;
        }
    }

    /// Limits what patterns take, in the trie and beside it.
    pub(crate) fn limit_memory(&mut self, bytes: usize) {
        self.footprint.bytes_max = bytes;
        self.arena.reserve_at_most(bytes);
    }

    /// Counts memory that the caller keeps for patterns, beyond their text and an entry for each.
    pub(crate) fn charge(&mut self, bytes: usize) {
        self.footprint.charge(bytes);
    }

    pub(crate) fn refund(&mut self, bytes: usize) {
        self.footprint.refund(bytes);
    }

    /// Whether it is time to refuse new patterns. There is still room to undo a removal.
    pub(crate) fn is_full(&mut self) -> bool {
        self.arena.is_full()
            || !self.footprint.has_room(self.bytes(), self.arena.next_array_bytes())
    }

    /// Adds a value, below 2^30, under all of a pattern's alternatives or under none.
    pub(crate) fn insert(
        &mut self,
        alternatives: &[Vec<Step>],
        value: u32,
    ) -> Result<(), MatcherFull> {
        for (done, steps) in alternatives.iter().enumerate() {
            self.insert_steps(steps, value)
                .inspect_err(|_| self.remove(&alternatives[..done], value))?;
        }
        Ok(())
    }

    /// Undoes one successful `insert` with the same arguments.
    pub(crate) fn remove(&mut self, alternatives: &[Vec<Step>], value: u32) {
        alternatives.iter().for_each(|steps| self.remove_steps(steps, value));
    }

    fn insert_steps(&mut self, steps: &[Step], value: u32) -> Result<(), MatcherFull> {
        let field = self.path.compile(steps);
        let cell = self.descend().map_err(|reached| {
            self.prune(reached);
            MatcherFull::Globs
        })?;
        self.charge(bytes_beside(steps));
        let values = self.node(cell).table(field);
        let hash = self.seed.value(value);
        let mut present = false;
        values.candidates(self.arena.words(), hash, |other| present |= other == value);
        if present {
            *self.repeats.entry((steps.to_vec(), value)).or_default() += 1;
        } else {
            let hash_of = |_: &Words, other| self.seed.value(other);
            let values = values.insert(&mut self.arena, hash, value, hash_of);
            Node::set(&mut self.arena, cell, field, values.0);
        }
        Ok(())
    }

    fn remove_steps(&mut self, steps: &[Step], value: u32) {
        self.refund(bytes_beside(steps));
        if !self.repeats.is_empty()
            && let Some((key, count)) = self.repeats.remove_entry(&(steps.to_vec(), value))
        {
            self.repeats.extend((count > 1).then_some((key, count - 1)));
            return;
        }
        let field = self.path.compile(steps);
        let cell = self.descend().expect("the path exists");
        let values = self.node(cell).table(field);
        let values = values.remove(&mut self.arena, self.seed.value(value), value);
        Node::set(&mut self.arena, cell, field, values.0);
        self.prune(cell);
    }

    /// Follows the path, making what is missing and making every node on the way editable.
    /// Fails, with the node that it reached, at an anchor that has no room for another glob.
    fn descend(&mut self) -> Result<Cell, Cell> {
        let mut path = std::mem::take(&mut self.path);
        let reached = self.follow(&mut path);
        self.path = path;
        self.version += 1;
        reached
    }

    fn follow(&mut self, Path { edges, keys, hops }: &mut Path) -> Result<Cell, Cell> {
        self.root = self.node(self.root).own(&mut self.arena);
        let mut cell = self.root;
        for &Edge { field, kind, ref key } in &*edges {
            let mut key = &keys[key.clone()];
            loop {
                let hop = Hop { parent: cell, field, kind, hash: hash_key(&self.seed, kind, key) };
                cell = self.child(&hop, key).ok_or(cell)?;
                hops.push(hop);
                match key.get(self.node(cell).key_len() + 1..) {
                    Some(rest) => key = rest,
                    None => break,
                }
            }
        }
        Ok(cell)
    }

    /// Returns an editable child whose key is `key`, or some leading segments of it.
    fn child(&mut self, hop: &Hop, key: &[u8]) -> Option<Cell> {
        let children = self.node(hop.parent).table(hop.field);
        let (child, children) = match self.find(children, hop, key) {
            Some((old, shared)) => {
                let child = match self.found_key.get(shared + 1..) {
                    Some(lower_key) => split(&mut self.arena, old, &key[..shared], lower_key),
                    None => old.own(&mut self.arena),
                };
                if child == old.cell {
                    return Some(child);
                }
                (child, children.replace(&mut self.arena, hop.hash, old.cell, child))
            }
            None => {
                if hop.kind == Kind::Glob
                    && children.len(self.arena.words()) >= self.globs_per_anchor_max
                {
                    return None;
                }
                self.adopt(children, hop, key)
            }
        };
        Node::set(&mut self.arena, hop.parent, hop.field, children.0);
        Some(child)
    }

    /// The child that `key` leads to, and how many bytes it shares with the child's own.
    fn find(&mut self, children: Table, hop: &Hop, key: &[u8]) -> Option<(Node, usize)> {
        let (words, own_key, mut found) = (self.arena.words(), &mut self.found_key, None);
        children.candidates(words, hop.hash, |cell| {
            if found.is_none() {
                let node = Node::read(words, cell);
                node.copy_key(words, own_key);
                let shared = match hop.kind {
                    Kind::Literals => shared_segments(own_key, key),
                    _ => (own_key == key).then_some(key.len()),
                };
                found = shared.map(|shared| (node, shared));
            }
        });
        found
    }

    fn adopt(&mut self, children: Table, hop: &Hop, key: &[u8]) -> (Cell, Table) {
        if let Kind::Anchor(summary, bits) = hop.kind {
            let bits = self.node(hop.parent).get(summary) | bits;
            Node::set(&mut self.arena, hop.parent, summary, bits);
        }
        let child = Node::create(&mut self.arena, key);
        let hash_of = |words: &Words, sibling| {
            let mut key = Vec::new();
            Node::read(words, sibling).copy_key(words, &mut key);
            hash_key(&self.seed, hop.kind, &key)
        };
        (child, children.insert(&mut self.arena, hop.hash, child, hash_of))
    }

    /// Removes the node that the path reached if it is empty, and so on upwards.
    fn prune(&mut self, mut cell: Cell) {
        for hop in self.path.hops.iter().rev() {
            let node = self.node(cell);
            if !node.is_empty() {
                return;
            }
            node.discard(&mut self.arena);
            let children = self.node(hop.parent).table(hop.field);
            let children = children.remove(&mut self.arena, hop.hash, cell);
            Node::set(&mut self.arena, hop.parent, hop.field, children.0);
            if let Kind::Anchor(summary, _) = hop.kind
                && children.is_empty()
            {
                Node::set(&mut self.arena, hop.parent, summary, 0);
            }
            cell = hop.parent;
        }
    }

    fn node(&self, cell: Cell) -> Node {
        Node::read(self.arena.words(), cell)
    }
}

impl Path {
    /// Becomes the path of a pattern, and returns the last node's field that holds its value.
    fn compile(&mut self, steps: &[Step]) -> Field {
        self.edges.clear();
        self.keys.clear();
        self.hops.clear();
        for step in steps {
            match (step, self.edges.last_mut()) {
                (Step::Literal(segment), Some(Edge { kind: Kind::Literals, key, .. })) => {
                    self.keys.push(b'.');
                    self.keys.extend_from_slice(segment);
                    key.end = self.keys.len();
                }
                (Step::Literal(segment), _) => self.push(Field::LITERALS, Kind::Literals, segment),
                (Step::Any, _) => self.push(Field::ANY, Kind::Sole, b""),
                (Step::Skip, _) => {
                    self.push(Field::JUNCTION, Kind::Sole, b"");
                    self.push(Field::SKIP, Kind::Sole, b"");
                }
                (Step::Glob(glob), _) => {
                    self.push(Field::JUNCTION, Kind::Sole, b"");
                    self.push_anchors(glob);
                    self.push(Field::GLOBS, Kind::Glob, glob.as_bytes());
                    self.push(Field::ANY, Kind::Sole, b"");
                }
                (Step::Rest, _) => return Field::REST,
            }
        }
        Field::HERE
    }

    fn push_anchors(&mut self, glob: &Glob) {
        let Literals { prefix, suffix, infixes } = Literals::of(glob);
        if prefix.is_empty() {
            self.push(Field::NO_PREFIX, Kind::Sole, b"");
        } else {
            let kind = Kind::Anchor(Field::PREFIX_SUMMARY, end_summary(&prefix));
            self.push(Field::PREFIXES, kind, &prefix);
        }
        if !suffix.is_empty() {
            let kind = Kind::Anchor(Field::SUFFIX_SUMMARY, end_summary(&suffix));
            self.push(Field::SUFFIXES, kind, &suffix);
        }
        for infix in &infixes {
            let kind = Kind::Anchor(Field::INFIX_SUMMARY, infix_summary(infix));
            self.push(Field::INFIXES, kind, infix);
        }
    }

    fn push(&mut self, field: Field, kind: Kind, key: &[u8]) {
        let start = self.keys.len();
        self.keys.extend_from_slice(key);
        self.edges.push(Edge { field, kind, key: start..self.keys.len() });
    }
}

/// Cuts a node's run of segments in two, and returns the upper node.
fn split(arena: &mut Arena, node: Node, upper_key: &[u8], lower_key: &[u8]) -> Cell {
    let lower = node.rekey(arena, lower_key);
    let upper = Node::create(arena, upper_key);
    Node::set(arena, upper, Field::LITERALS, Table::one(lower).0);
    upper
}

fn hash_key(seed: &Seed, kind: Kind, key: &[u8]) -> u32 {
    match kind {
        Kind::Literals => seed.first_segment(key),
        Kind::Anchor(..) => seed.anchor(key),
        Kind::Glob => seed.whole(key),
        Kind::Sole => 0,
    }
}

/// The length of the leading segments that two runs share, if they share any.
fn shared_segments(a: &[u8], b: &[u8]) -> Option<usize> {
    let is_dot = |byte: &u8| *byte == b'.';
    let pairs = a.split(is_dot).zip(b.split(is_dot)).take_while(|(a, b)| a == b);
    pairs.map(|(segment, _)| segment.len() + 1).sum::<usize>().checked_sub(1)
}

//! Queues of slots with O(1) removal from the middle.
//!
//! Each slot has a node that is allocated once and reused, so a warm queue allocates nothing.

use std::cell::Cell;
use std::rc::Rc;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use intrusive_collections::{LinkedList, LinkedListLink, intrusive_adapter};

use crate::Pattern;

struct Node<T> {
    link: LinkedListLink,
    slot: usize,
    value: Cell<T>,
}

intrusive_adapter!(NodeAdapter<T> = Rc<Node<T>>: Node<T> { link => LinkedListLink });

type List<T> = LinkedList<NodeAdapter<T>>;

struct Nodes<T>(Vec<Rc<Node<T>>>);

impl<T: Copy> Nodes<T> {
    /// The slot's node, holding `value` and ready to be linked.
    #[inline]
    fn prepare(&mut self, slot: usize, value: T) -> Rc<Node<T>> {
        if slot >= self.0.len() {
            self.grow(slot, value);
        }
        let node = &self.0[slot];
        assert!(!node.link.is_linked(), "the slot is already queued");
        node.value.set(value);
        Rc::clone(node)
    }

    #[cold]
    fn grow(&mut self, last: usize, value: T) {
        let node =
            |slot| Rc::new(Node { link: LinkedListLink::new(), slot, value: Cell::new(value) });
        self.0.extend((self.0.len()..=last).map(node));
    }

    #[inline]
    fn linked(&self, slot: usize) -> Option<&Rc<Node<T>>> {
        self.0.get(slot).filter(|node| node.link.is_linked())
    }
}

/// An entry of a [`Fifo`]. A later entry has a higher `order`.
#[derive(Clone, Copy)]
pub(super) struct Queued<T> {
    pub slot: usize,
    pub order: u64,
    pub value: T,
}

/// Slots in the order in which they were pushed, each with a value.
pub(super) struct Fifo<T> {
    list: List<(u64, T)>,
    nodes: Nodes<(u64, T)>,
    len: usize,
    pushed: u64,
}

// SAFETY: every clone of a node's `Rc` is inside this value, so they all change thread together.
unsafe impl<T: Send> Send for Fifo<T> {}

impl<T: Copy> Default for Fifo<T> {
    fn default() -> Self {
        Self { list: List::default(), nodes: Nodes(Vec::new()), len: 0, pushed: 0 }
    }
}

impl<T: Copy> Fifo<T> {
    #[inline]
    fn entry(node: &Node<(u64, T)>) -> Queued<T> {
        let (order, value) = node.value.get();
        Queued { slot: node.slot, order, value }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Queued<T>> {
        self.list.iter().map(Self::entry)
    }

    #[inline]
    pub fn get(&self, slot: usize) -> Option<Queued<T>> {
        self.nodes.linked(slot).map(|node| Self::entry(node))
    }

    /// The entry that follows `slot`, or the first of all for `None`.
    #[inline]
    pub fn after(&self, slot: Option<usize>) -> Option<Queued<T>> {
        let cursor = match slot {
            // SAFETY: a linked node is in this list, the only one that its nodes are given to.
            Some(slot) => unsafe {
                self.list.cursor_from_ptr(Rc::as_ptr(self.nodes.linked(slot)?))
            },
            None => self.list.cursor(),
        };
        cursor.peek_next().get().map(Self::entry)
    }

    #[inline]
    pub fn push(&mut self, slot: usize, value: T) {
        self.list.push_back(self.nodes.prepare(slot, (self.pushed, value)));
        self.pushed += 1;
        self.len += 1;
    }

    /// Returns the entry, and the slot that was before it.
    #[inline]
    pub fn remove(&mut self, slot: usize) -> Option<(Queued<T>, Option<usize>)> {
        let node = self.nodes.linked(slot)?;
        // SAFETY: as in `after`.
        let mut cursor = unsafe { self.list.cursor_mut_from_ptr(Rc::as_ptr(node)) };
        let previous = cursor.peek_prev().get().map(|node| node.slot);
        cursor.remove();
        self.len -= 1;
        Some((Self::entry(node), previous))
    }
}

/// Slots grouped by pattern, each group in the order in which it was pushed.
pub(super) struct Buckets {
    lists: HashMap<Pattern, List<Pattern>>,
    nodes: Nodes<Pattern>,
}

// SAFETY: as for `Fifo`.
unsafe impl Send for Buckets {}

impl Default for Buckets {
    fn default() -> Self {
        Self { lists: HashMap::new(), nodes: Nodes(Vec::new()) }
    }
}

impl Buckets {
    #[inline]
    pub fn first(&self, key: &Pattern) -> Option<usize> {
        self.lists.get(key)?.front().get().map(|node| node.slot)
    }

    #[inline]
    pub fn push(&mut self, slot: usize, key: Pattern) {
        self.lists.entry(key).or_default().push_back(self.nodes.prepare(slot, key));
    }

    /// Returns whether the slot was there.
    #[inline]
    pub fn remove(&mut self, slot: usize) -> bool {
        self.nodes.linked(slot).is_some() && self.unlink(slot)
    }

    fn unlink(&mut self, slot: usize) -> bool {
        let Some(node) = self.nodes.linked(slot) else { return false };
        let Entry::Occupied(mut bucket) = self.lists.entry(node.value.get()) else { return false };
        // SAFETY: a linked node is in the list of the key that it holds.
        unsafe { bucket.get_mut().cursor_mut_from_ptr(Rc::as_ptr(node)) }.remove();
        if bucket.get().is_empty() {
            bucket.remove();
        }
        true
    }
}

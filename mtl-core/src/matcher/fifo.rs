//! A queue of slots with O(1) removal from the middle.

use std::cell::Cell;
use std::ptr::NonNull;

use intrusive_collections::{LinkedList, LinkedListLink, UnsafeRef, intrusive_adapter};

/// Nodes come in blocks, so that slots in sequence lie in sequence, and never move.
const BLOCK: usize = 64;

struct Node<T> {
    link: LinkedListLink,
    slot: usize,
    value: Cell<T>,
}

intrusive_adapter!(NodeAdapter<T> = UnsafeRef<Node<T>>: Node<T> { link => LinkedListLink });

/// Slots in the order in which they were pushed, each with a value. Each slot's node is allocated
/// once and reused.
pub(super) struct Fifo<T> {
    list: LinkedList<NodeAdapter<T>>,
    blocks: Vec<NonNull<[Node<T>; BLOCK]>>,
    len: usize,
}

// SAFETY: every pointer to a node is inside this value, so they all change thread together.
unsafe impl<T: Send> Send for Fifo<T> {}

impl<T> Default for Fifo<T> {
    fn default() -> Self {
        Self { list: LinkedList::default(), blocks: Vec::new(), len: 0 }
    }
}

impl<T> Drop for Fifo<T> {
    fn drop(&mut self) {
        self.list.fast_clear();
        for block in &self.blocks {
            // SAFETY: `grow` leaked the box, and the list no longer points into it.
            drop(unsafe { Box::from_raw(block.as_ptr()) });
        }
    }
}

impl<T: Copy> Fifo<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (usize, T)> {
        self.list.iter().map(Node::entry)
    }

    #[inline]
    pub fn contains(&self, slot: usize) -> bool {
        self.linked(slot).is_some()
    }

    #[inline(always)]
    pub fn front(&self) -> Option<(usize, T)> {
        self.list.front().get().map(Node::entry)
    }

    /// The entry that follows `slot`, or the first of all for `None`.
    #[inline]
    pub fn after(&self, slot: Option<usize>) -> Option<(usize, T)> {
        let Some(slot) = slot else { return self.front() };
        // SAFETY: a linked node is in this list, the only one that its nodes are given to.
        unsafe { self.list.cursor_from_ptr(self.linked(slot)?) }.peek_next().get().map(Node::entry)
    }

    pub fn before(&self, slot: usize) -> Option<usize> {
        // SAFETY: as in `after`.
        unsafe { self.list.cursor_from_ptr(self.linked(slot)?) }
            .peek_prev()
            .get()
            .map(|node| node.slot)
    }

    /// # Panics
    ///
    /// If the slot is already queued.
    #[inline(always)]
    pub fn push(&mut self, slot: usize, value: T) {
        while slot >= self.blocks.len() * BLOCK {
            self.grow(value);
        }
        let node = self.node(slot).expect("there is a block for it");
        node.value.set(value);
        // SAFETY: the node stays where it is, and is only shared, until the queue is dropped.
        let node = unsafe { UnsafeRef::from_raw(node) };
        self.list.push_back(node);
        self.len += 1;
    }

    /// Returns whether the slot was there.
    #[inline(always)]
    pub fn remove(&mut self, slot: usize) -> bool {
        let Some(node) = self.linked(slot).map(std::ptr::from_ref) else { return false };
        // SAFETY: as in `after`.
        unsafe { self.list.cursor_mut_from_ptr(node) }.remove();
        self.len -= 1;
        true
    }

    #[inline(always)]
    fn node(&self, slot: usize) -> Option<&Node<T>> {
        // SAFETY: blocks live as long as the queue, and are only ever shared.
        self.blocks.get(slot / BLOCK).map(|block| &unsafe { block.as_ref() }[slot % BLOCK])
    }

    #[inline(always)]
    fn linked(&self, slot: usize) -> Option<&Node<T>> {
        self.node(slot).filter(|node| node.link.is_linked())
    }

    #[cold]
    fn grow(&mut self, value: T) {
        let first = self.blocks.len() * BLOCK;
        let node =
            |at| Node { link: LinkedListLink::new(), slot: first + at, value: Cell::new(value) };
        self.blocks.push(Box::leak(Box::new(std::array::from_fn(node))).into());
    }
}

impl<T: Copy> Node<T> {
    #[inline(always)]
    fn entry(&self) -> (usize, T) {
        (self.slot, self.value.get())
    }
}

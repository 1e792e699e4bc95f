//! What one member sends another in a round of the set-up.
//!
//! A parcel is 32-bit words: the number of sections, then each one's kind, partner and length, and
//! then their contents.

use std::sync::Arc;

use datatype::Layout;
use mtl_core::SendBuf;

use crate::List;
use crate::positions::{Form, Words, part};

/// Indices for the directory, or positions from it.
pub struct Section {
    pub list: List,
    pub form: Form,
    /// The member whose indices they are, or that the positions pair with.
    pub partner: usize,
    pub words: Words,
}

#[derive(Default)]
pub struct Parcel(pub Vec<Section>);

impl Parcel {
    pub fn push(&mut self, list: List, form: Form, partner: usize, words: Vec<u32>) {
        if !words.is_empty() {
            self.0.push(Section { list, form, partner, words: words.into() });
        }
    }

    /// Its words in order, of which an empty parcel has none.
    pub fn seal(self) -> Sealed {
        if self.0.is_empty() {
            return Sealed(Vec::new());
        }
        let label = |Section { list, form, partner, words }: &Section| {
            let len = words.len() as u64;
            [*list as u32 * 2 + *form as u32, *partner as u32, len as u32, (len >> 32) as u32]
        };
        let labels = self.0.iter().flat_map(label);
        let head: Vec<_> = [self.0.len() as u32].into_iter().chain(labels).collect();
        Sealed([head.into()].into_iter().chain(self.0.into_iter().map(|one| one.words)).collect())
    }

    pub fn open(mut rest: Words) -> Self {
        let count = rest.split_off_front(1)[0] as usize;
        let labels = rest.split_off_front(4 * count);
        let section = |&[kind, partner, low, high]: &[u32; 4]| Section {
            list: [List::Held, List::Wanted][kind as usize / 2],
            form: [Form::Regular, Form::Singles][kind as usize % 2],
            partner: partner as usize,
            words: rest.split_off_front((high as usize) << 32 | low as usize),
        };
        Self(labels.items().iter().map(section).collect())
    }
}

pub struct Sealed(Vec<Words>);

impl Sealed {
    pub fn words(&self) -> usize {
        self.0.iter().map(|words| words.len()).sum()
    }

    /// # Safety
    ///
    /// `self` must outlive the send.
    pub unsafe fn message(&self) -> SendBuf {
        let address = |words: &Words| words.as_ptr().expose_provenance().cast_signed();
        let parts = self.0.iter().map(|words| part(address(words), Layout::bytes(4 * words.len())));
        let plan = Layout::structure(parts).expect("the parts are in memory").compile();
        // SAFETY: the caller's promise, and the plan's offsets are the addresses of the words.
        unsafe { SendBuf::from_plan(std::ptr::null(), Arc::new(plan), 1) }
    }
}

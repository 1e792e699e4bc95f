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

    /// `None` unless it is a parcel of a map with so many members, whose sections hold whole
    /// `items`: a number of words for each form.
    pub fn open(mut rest: Words, members: usize, items: [usize; 2]) -> Option<Self> {
        let count = rest.split_off_front(1)?[0] as usize;
        let labels = rest.split_off_front(4 * count)?;
        let section = |&[kind, partner, low, high]: &[u32; 4]| {
            let (kind, partner) = (kind as usize, partner as usize);
            let words = rest.split_off_front((high as usize) << 32 | low as usize)?;
            let list = *[List::Held, List::Wanted].get(kind / 2)?;
            let is_sound = partner < members && words.len().is_multiple_of(items[kind % 2]);
            let form = [Form::Regular, Form::Singles][kind % 2];
            is_sound.then_some(Section { list, form, partner, words })
        };
        let sections = labels.items().iter().map(section).collect::<Option<_>>()?;
        rest.is_empty().then_some(Self(sections))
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn flat(parcel: Parcel) -> Vec<u32> {
        parcel.seal().0.iter().flat_map(|words| words.to_vec()).collect()
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 5000, failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_parcel_is_refused_or_is_what_was_sent(
            changes in prop::collection::vec((any::<Index>(), prop_oneof![0..14_u32, any::<u32>()]), 0..4),
            cut in prop_oneof![Just(0), 0..30_usize],
        ) {
            let mut parcel = Parcel::default();
            parcel.push(List::Held, Form::Regular, 1, vec![5; 12]);
            parcel.push(List::Wanted, Form::Singles, 2, vec![6; 9]);
            let mut words = flat(parcel);
            words.truncate(words.len() - cut);
            changes.iter().for_each(|(at, word)| *at.get_mut(&mut words) = *word);
            match Parcel::open(words.clone().into(), 3, [6, 3]) {
                None => prop_assert!(cut > 0 || !changes.is_empty()),
                Some(parcel) => {
                    prop_assert!(parcel.0.iter().all(|it| it.partner < 3 && it.words.len() % 3 == 0));
                    prop_assert!(words == [0] || flat(parcel) == words);
                }
            }
        }
    }
}

//! What a program may do to its own process between calls.

use std::rc::Rc;

use super::{Case, LENS, LONG, UNPROMISED_MODES, pairs, promise};
use crate::endpoint::Endpoint;
use crate::letter::Letter;
use crate::memory::Memory;
use crate::os::{self, IdleChild, Ticker};

pub const CASES: &[Case] = &[
    case!("process", timer_signals, promise::COMPLETION),
    case!("process", fork, promise::STANDARD),
    case!("process", remapped_buffers, promise::STANDARD),
];

/// The timer starts before the first message, so connecting is interrupted too.
fn timer_signals(ep: &mut Endpoint<'_>) {
    let ticker = Ticker::start();
    for (len, mode) in pairs(LENS.into_iter().chain([8 * LONG]), UNPROMISED_MODES) {
        let letter = Letter::new(1, len).in_mode(mode);
        let ticks = ticker.ticks();
        ep.send(letter);
        ep.drive("the timer", |_| ticker.ticks() > ticks + 1);
        ep.receive(letter);
        ep.expect_all_sent();
    }
}

/// The memory of a send and of a receive, which a back end may have registered.
struct Buffers([Memory; 2]);

impl Buffers {
    /// Memory that has been through one exchange.
    fn used(ep: &mut Endpoint<'_>) -> Self {
        Self([Memory::new(LONG), Memory::new(LONG)]).exchange(ep, 0, || ())
    }

    /// Sends new bytes round the ring, and calls `meanwhile` with both requests started.
    #[track_caller]
    fn exchange<T>(
        self,
        ep: &mut Endpoint<'_>,
        number: usize,
        meanwhile: impl FnOnce() -> T,
    ) -> Self {
        let (letter, Self(mut both)) = (Letter::new(1, LONG).numbered(number), self);
        both.iter_mut().for_each(Memory::wipe);
        let [from, into] = both;
        let receive = ep.post_memory(letter.pattern(), into);
        let send = ep.send_memory(ep.next(), letter, Rc::new(from.filled(letter.content(ep.me))));
        let _kept = meanwhile();
        let both = [ep.expect_sent(send), ep.expect(receive, letter)];
        Self(both.map(|memory| Rc::into_inner(memory).expect("it is not shared")))
    }
}

/// Writing after a fork gives the parent new pages, and leaves the old ones to the child.
fn fork(ep: &mut Endpoint<'_>) {
    let buffers = Buffers::used(ep);
    let child = IdleChild::fork();
    let buffers = buffers.exchange(ep, 1, || ());
    drop(child);
    buffers.exchange(ep, 2, IdleChild::fork).exchange(ep, 3, || ());
}

fn remapped_buffers(ep: &mut Endpoint<'_>) {
    let mut buffers = Buffers::used(ep);
    for number in 1..4 {
        buffers.0.iter_mut().for_each(|memory| os::replace_pages(memory.bytes_mut()));
        buffers = buffers.exchange(ep, number, || ());
    }
}

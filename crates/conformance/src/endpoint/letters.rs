//! Sends letters, and checks the ones that arrive down to the last byte.
//!
//! Most cases run in a ring, where every rank sends the same letters to the next one and expects
//! them from the previous one. That works in a job of any size. Calls that name no peer use it.

use std::rc::Rc;

use mtl_core::{Error, Message, Pattern, Peer, Status};

use super::{Endpoint, Request};
use crate::letter::Letter;
use crate::memory::Memory;

impl Endpoint<'_> {
    pub fn send(&mut self, letter: Letter) -> Request {
        self.send_to(self.next(), letter)
    }

    pub fn send_to(&mut self, to: Peer, letter: Letter) -> Request {
        let memory = Memory::new(letter.len).filled(letter.content(self.me));
        self.send_memory(to, letter, Rc::new(memory))
    }

    pub fn post(&mut self, pattern: Pattern, capacity: usize) -> Request {
        self.post_memory(pattern, Memory::new(capacity))
    }

    #[track_caller]
    pub fn receive(&mut self, letter: Letter) {
        self.receive_from(self.previous(), letter);
    }

    #[track_caller]
    pub fn receive_from(&mut self, from: Peer, letter: Letter) {
        let receive = self.post(letter.pattern().sent_by(from), letter.len);
        self.expect_from(receive, from, letter);
    }

    /// Receives with `pattern`, which has to take `letter`.
    #[track_caller]
    pub fn receive_by(&mut self, pattern: Pattern, letter: Letter) {
        let receive = self.post(pattern, letter.len);
        self.expect(receive, letter);
    }

    #[track_caller]
    pub fn expect(&mut self, receive: Request, letter: Letter) -> Rc<Memory> {
        self.expect_from(receive, self.previous(), letter)
    }

    /// Waits for a receive to get `letter`, or as much of it as fits.
    #[track_caller]
    pub fn expect_from(&mut self, receive: Request, from: Peer, letter: Letter) -> Rc<Memory> {
        let (result, memory) = self.wait(receive);
        let (status, capacity) = (letter.status(from), memory.len());
        let truncated = Err(Error::Truncated { status, capacity });
        let expected = if letter.len > capacity { truncated } else { Ok(status) };
        assert!(result == expected, "a receive ended with {result:?}, not {expected:?}");

        let len = letter.len.min(capacity);
        if let Some(at) = memory.first_wrong_byte(letter.content(from), len) {
            panic!("byte {at} of {letter:?} from {from} is wrong");
        }
        assert!(memory.is_blank_beyond(len), "bytes outside the buffer changed for {letter:?}");
        memory
    }

    #[track_caller]
    pub fn expect_cancelled(&mut self, receive: Request) {
        let (result, memory) = self.wait(receive);
        assert_eq!(result, Err(Error::Cancelled));
        assert!(memory.is_blank_beyond(0), "a cancelled receive changed its buffer");
    }

    #[track_caller]
    pub fn expect_lost(&mut self, request: Request, gone: Peer) {
        let (result, _) = self.wait(request);
        let names_it = matches!(result, Err(Error::PeerLost { peer, .. }) if peer == gone);
        assert!(names_it, "{gone} is gone, but a request ended with {result:?}");
    }

    /// Probes, and does nothing else, until a message is there.
    #[track_caller]
    pub fn probe(&mut self, pattern: Pattern) -> Status {
        self.retry("a probe", |this| this.mtl().iprobe(pattern).expect("iprobe failed"))
    }

    /// As [`Self::probe`], but takes the message.
    #[track_caller]
    pub fn matched_probe(&mut self, pattern: Pattern) -> (Message, Status) {
        self.retry("a matched probe", |this| this.mtl().improbe(pattern).expect("improbe failed"))
    }

    /// Sends a letter round the ring, and waits until the one for this rank is there unexpected.
    #[track_caller]
    pub fn send_unexpected(&mut self, letter: Letter) -> Request {
        let send = self.send(letter);
        assert_eq!(self.probe(letter.pattern()), letter.status(self.previous()));
        send
    }
}

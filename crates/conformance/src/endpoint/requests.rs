//! Keeps each request's memory until it completes, and checks that it does so exactly once.

use std::rc::Rc;

use mtl_core::{
    Cancel, Message, Mtl, Pattern, Peer, Progress, RecvBuf, RequestId, Result, Started, Status,
    Token,
};

use super::Endpoint;
use crate::letter::Letter;
use crate::memory::Memory;

/// A request's number, which is also its token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request(usize);

struct Entry {
    /// Sends may share it. `None` once the request has been waited for.
    memory: Option<Rc<Memory>>,
    /// The status that a send has to end with.
    sent: Option<Status>,
    id: Option<RequestId>,
    result: Option<Result<Status>>,
}

#[derive(Default)]
pub(super) struct Ledger(Vec<Entry>);

impl Ledger {
    fn next_token(&self) -> Token {
        Token(self.0.len() as u64)
    }

    fn open(
        &mut self,
        memory: Rc<Memory>,
        sent: Option<Status>,
        start: Result<Started>,
    ) -> Request {
        let request = Request(self.0.len());
        self.0.push(Entry { memory: Some(memory), sent, id: None, result: None });
        let entry = &mut self.0[request.0];
        match start {
            Ok(Started::Pending(id)) => entry.id = Some(id),
            Ok(Started::Done(status)) => entry.complete(Ok(status)),
            Err(error) => entry.complete(Err(error)),
        }
        request
    }

    /// Returns whether `progress` did anything.
    pub fn note(&mut self, progress: Progress) -> bool {
        let Progress::Completed(completion) = progress else { return progress == Progress::Moved };
        match self.0.get_mut(completion.token.0 as usize) {
            Some(entry) if entry.result.is_none() => entry.complete(completion.result),
            _ => panic!("{completion:?} belongs to no pending request"),
        }
        true
    }

    pub fn pending(&self) -> usize {
        self.0.iter().filter(|entry| entry.result.is_none()).count()
    }
}

impl Entry {
    fn complete(&mut self, result: Result<Status>) {
        self.result = Some(result);
        self.reuse_send_memory();
    }

    /// A back end that reads a send's memory after giving it back then sends the wrong bytes.
    fn reuse_send_memory(&mut self) {
        if self.sent.is_some()
            && let Some(memory) = self.memory.as_mut().and_then(Rc::get_mut)
        {
            memory.wipe();
        }
    }
}

impl Endpoint<'_> {
    /// Starts a send of memory that has the letter's bytes in it.
    pub fn send_memory(&mut self, to: Peer, letter: Letter, memory: Rc<Memory>) -> Request {
        let token = self.ledger.next_token();
        // SAFETY: the ledger keeps the memory until the send is over or the endpoint is dropped.
        let data = unsafe { memory.send_buf() };
        let started = self.mtl().isend(to, letter.bits, data, letter.mode, token);
        self.ledger.open(memory, Some(letter.status(to)), started)
    }

    /// Sends through [`Mtl::send`].
    #[track_caller]
    pub fn send_blocking(&mut self, to: Peer, letter: Letter) {
        let memory = Memory::new(letter.len).filled(letter.content(self.me));
        // SAFETY: the memory outlives the call, or else the endpoint, which a panic drops first.
        let (mut mtl, data) = (self.mtl.take().expect("it is open"), unsafe { memory.send_buf() });
        let result = mtl.send(to, letter.bits, data, letter.mode, &mut |progress| {
            if !self.ledger.note(progress) {
                std::thread::yield_now();
            }
            self.check_watchdog("a blocking send");
        });
        self.mtl = Some(mtl);
        assert_eq!(result, Ok(letter.status(to)), "a blocking send ended wrongly");
    }

    pub fn post_memory(&mut self, pattern: Pattern, memory: Memory) -> Request {
        self.start_receive(memory, |mtl, buffer, token| mtl.irecv(pattern, buffer, token))
    }

    pub fn post_probed(&mut self, message: Message, capacity: usize) -> Request {
        let memory = Memory::new(capacity);
        self.start_receive(memory, |mtl, buffer, token| mtl.imrecv(message, buffer, token))
    }

    fn start_receive(
        &mut self,
        mut memory: Memory,
        start: impl FnOnce(&mut dyn Mtl, RecvBuf, Token) -> Result<Started>,
    ) -> Request {
        let token = self.ledger.next_token();
        // SAFETY: as in `send_memory`, and the ledger does not touch a receive's memory.
        let started = start(self.mtl(), unsafe { memory.recv_buf() }, token);
        self.ledger.open(Rc::new(memory), None, started)
    }

    /// `None` for a request that ended in the call that started it.
    pub fn id(&self, request: Request) -> Option<RequestId> {
        self.ledger.0[request.0].id
    }

    pub fn result(&self, request: Request) -> Option<&Result<Status>> {
        self.ledger.0[request.0].result.as_ref()
    }

    pub fn is_done(&self, request: Request) -> bool {
        self.result(request).is_some()
    }

    pub fn cancel(&mut self, request: Request) -> Cancel {
        self.id(request).map_or(Cancel::TooLate, |id| self.mtl().cancel(id))
    }

    /// Overwrites the send's memory if the back end lets go of it.
    pub fn detach(&mut self, send: Request) {
        if self.id(send).is_some_and(|id| self.mtl().detach(id)) {
            self.ledger.0[send.0].reuse_send_memory();
        }
    }

    #[track_caller]
    pub fn wait(&mut self, request: Request) -> (Result<Status>, Rc<Memory>) {
        let goal = if self.ledger.0[request.0].sent.is_some() { "a send" } else { "a receive" };
        self.drive(goal, |this| this.is_done(request));
        let Entry { result, memory, .. } = &mut self.ledger.0[request.0];
        result.clone().zip(memory.take()).expect("a request is waited for once")
    }

    #[track_caller]
    pub fn expect_sent(&mut self, send: Request) -> Rc<Memory> {
        let (result, memory) = self.wait(send);
        assert_eq!(Some(result), self.ledger.0[send.0].sent.map(Ok), "a send ended wrongly");
        memory
    }

    /// Waits for the success of every send that has not been waited for.
    #[track_caller]
    pub fn expect_all_sent(&mut self) {
        for at in 0..self.ledger.0.len() {
            if let Entry { sent: Some(_), memory: Some(_), .. } = self.ledger.0[at] {
                self.expect_sent(Request(at));
            }
        }
    }
}

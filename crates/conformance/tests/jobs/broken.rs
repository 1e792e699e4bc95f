//! A back end with one fault put in, for the suite to find.

use std::task::Poll;
use std::time::{Duration, Instant};
use std::{hint, thread};

use mtl_core::{
    Cancel, Completion, MatchBits, Message, Mtl, Pattern, Peer, Progress, RecvBuf, RequestId,
    Result, SendBuf, SendMode, Started, Status, Token, Traffic,
};

const UNREPORTED: Token = Token(u64::MAX - 1);

/// Does as `inner` does, except as `fault` says.
pub struct Broken<M> {
    pub inner: M,
    pub fault: String,
    /// What "reorder" holds back until the next send.
    pub delayed: Option<(Peer, MatchBits, SendBuf)>,
    /// What "double" reports again.
    pub repeated: Option<Completion>,
    /// When "leak" last did.
    pub leaked_at: Instant,
}

impl<M: Mtl> Mtl for Broken<M> {
    fn isend(
        &mut self,
        to: Peer,
        bits: MatchBits,
        data: SendBuf,
        mode: SendMode,
        token: Token,
    ) -> Result<Started> {
        let done = Ok(Started::Done(Status { peer: to, bits, len: data.len() }));
        match (self.fault.as_str(), data.len()) {
            ("drop", 1000) => done,
            ("stick", 1000) => loop {
                thread::park();
            },
            ("reorder", 1000) if self.delayed.is_none() => {
                self.delayed = Some((to, bits, data.try_to_owned().unwrap()));
                done
            }
            ("duplicate", 1000) => {
                let copy = data.try_to_owned().unwrap();
                let _ = self.inner.isend(to, bits, copy, SendMode::Standard, UNREPORTED)?;
                self.inner.isend(to, bits, data, mode, token)
            }
            ("flip", 1000) => {
                let mut bytes = vec![0; 1000];
                data.piece(0..1000).copy_to(&mut bytes);
                bytes[777] ^= 1;
                self.inner.isend(to, bits, bytes.into(), mode, token)
            }
            ("leak", _) => {
                if self.leaked_at.elapsed() > Duration::from_millis(20) {
                    self.leaked_at = Instant::now();
                    hint::black_box(vec![1_u8; 1 << 20].leak());
                }
                self.inner.isend(to, bits, data, mode, token)
            }
            ("never-synchronous", _) => self.inner.isend(to, bits, data, SendMode::Standard, token),
            _ => {
                let started = self.inner.isend(to, bits, data, mode, token);
                if let Some((to, bits, data)) = self.delayed.take() {
                    let _ = self.inner.isend(to, bits, data, SendMode::Standard, UNREPORTED)?;
                }
                started
            }
        }
    }

    fn irecv(&mut self, pattern: Pattern, buffer: RecvBuf, token: Token) -> Result<Started> {
        if self.fault == "overrun" && buffer.capacity() == 999 {
            overrun(&buffer);
        }
        self.inner.irecv(pattern, buffer, token)
    }

    fn progress(&mut self) -> Progress {
        if let Some(completion) = self.repeated.take() {
            return Progress::Completed(completion);
        }
        match self.inner.progress() {
            Progress::Completed(Completion { token: UNREPORTED, .. }) => Progress::Moved,
            Progress::Completed(completion) if self.fault == "double" => {
                Progress::Completed(self.repeated.insert(completion).clone())
            }
            progress => progress,
        }
    }

    fn address(&self) -> Vec<u8> {
        self.inner.address()
    }

    fn add_procs(&mut self, procs: &[(Peer, &[u8])]) -> Result<()> {
        self.inner.add_procs(procs)
    }

    fn del_procs(&mut self, peers: &[Peer]) -> Result<()> {
        self.inner.del_procs(peers)
    }

    fn finalize(&mut self) -> Poll<()> {
        self.inner.finalize()
    }

    fn iprobe(&mut self, pattern: Pattern) -> Result<Option<Status>> {
        self.inner.iprobe(pattern)
    }

    fn improbe(&mut self, pattern: Pattern) -> Result<Option<(Message, Status)>> {
        self.inner.improbe(pattern)
    }

    fn imrecv(&mut self, message: Message, buffer: RecvBuf, token: Token) -> Result<Started> {
        self.inner.imrecv(message, buffer, token)
    }

    fn cancel(&mut self, request: RequestId) -> Cancel {
        self.inner.cancel(request)
    }

    fn detach(&mut self, request: RequestId) -> bool {
        self.inner.detach(request)
    }

    fn traffic(&self) -> Vec<(&'static str, Traffic)> {
        self.inner.traffic()
    }
}

/// Writes the byte after a contiguous buffer. `RecvBuf` keeps its address to itself, but shows it.
fn overrun(buffer: &RecvBuf) {
    let shown = format!("{buffer:?}");
    let digits = shown.split_once("0x").unwrap().1.split(',').next().unwrap();
    let end = usize::from_str_radix(digits, 16).unwrap() + buffer.capacity();
    // SAFETY: the byte is one of the suite's guards, inside the buffer's allocation.
    unsafe { std::ptr::with_exposed_provenance_mut::<u8>(end).write(0) };
}

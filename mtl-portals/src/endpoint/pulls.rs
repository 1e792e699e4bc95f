//! Ends a receive that has its message: for a long one, by getting the payload.

use mtl_core::{Completion, Peer, RecvBuf, RequestId, Result, Started, Status, Token};

use super::Endpoint;
use super::flights::Cargo;
use crate::interface::{Fate, Interface, Loan};
use crate::memory::Arena;
use crate::wire::{Form, Notice, SendId};

/// A payload that has to be unpacked comes in parts of this length.
const STAGING_LEN: usize = 256 << 10;

pub(super) struct Pull {
    buffer: RecvBuf,
    token: Token,
    pub status: Status,
    send: SendId,
    pub arrived: usize,
    wanted: usize,
    pub staging: Option<Arena>,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// It is in `ready_pulls`.
    Ready,
    /// A get of this length is under way.
    Getting(usize),
    /// The sender has been asked to expose the payload.
    Asking,
}

impl<I: Interface> Endpoint<I> {
    /// A short message's payload must be in the buffer already.
    #[inline]
    pub(super) fn conclude(
        &mut self,
        buffer: RecvBuf,
        token: Token,
        status: Status,
        form: Form,
    ) -> Result<Started> {
        let wanted = status.len.min(buffer.capacity());
        if let Form::Long { send, exposed } = form
            && wanted > 0
        {
            self.peers.alive(status.peer)?;
            let (arrived, staging, stage) = (0, None, Stage::Ready);
            let (slot, handle) = self.pulls.insert(Pull {
                buffer,
                token,
                status,
                send,
                arrived,
                wanted,
                staging,
                stage,
            });
            if exposed {
                self.ready_pulls.push_back(handle)
            } else {
                self.ask_for_exposure(slot)
            }
            return Ok(Started::Pending(RequestId(handle)));
        }
        if let Some(send) = form.send() {
            self.notify(status.peer, Notice::Done(send));
        }
        buffer.outcome(status).map(Started::Done)
    }

    /// As [`Self::conclude`], for a receive that is pending.
    #[inline]
    pub(super) fn conclude_pending(
        &mut self,
        buffer: RecvBuf,
        token: Token,
        status: Status,
        form: Form,
    ) {
        match self.conclude(buffer, token, status, form) {
            Ok(Started::Pending(_)) => {}
            Ok(Started::Done(status)) => self.completions.succeed(token, status),
            Err(error) => self.completions.fail(token, error),
        }
    }

    fn ask_for_exposure(&mut self, slot: usize) {
        let Pull { status, send, ref mut stage, .. } = self.pulls[slot];
        *stage = Stage::Asking;
        self.notify(status.peer, Notice::Want { send, pull: slot as u32 });
    }

    pub(super) fn is_asking(&self, from: Peer, slot: usize) -> bool {
        self.pulls
            .get(slot)
            .is_some_and(|pull| pull.stage == Stage::Asking && pull.status.peer == from)
    }

    pub(super) fn make_ready(&mut self, slot: usize) {
        self.pulls[slot].stage = Stage::Ready;
        self.ready_pulls.push_back(self.pulls.handle(slot));
    }

    /// Stops at the first whose peer has no slot, and lets it wait at the back.
    #[inline]
    pub(super) fn start_pulls(&mut self) {
        while let Some(handle) = self.ready_pulls.pop_front() {
            if self.pulls.slot(handle).is_some_and(|slot| !self.start_get(slot)) {
                return self.ready_pulls.push_back(handle);
            }
        }
    }

    fn start_get(&mut self, slot: usize) -> bool {
        let from = self.pulls[slot].status.peer;
        if self.peers[from].lost.is_some() || !self.has_slot_for(from) {
            return false;
        }
        let pull = &mut self.pulls[slot];
        let (offset, mut len) =
            (pull.arrived, self.limits.message_len.min(pull.wanted - pull.arrived));
        let memory = if let Some(whole) = pull.buffer.contiguous(pull.wanted) {
            std::ptr::slice_from_raw_parts_mut(whole.cast::<u8>().wrapping_add(offset), len)
        } else {
            len = len.min(STAGING_LEN);
            pull.staging = pull.staging.take().or_else(|| Arena::zeroed(len));
            let Some(staging) = &pull.staging else { return false };
            staging.range(0, len)
        };
        // SAFETY: a pull that is getting does not end until the get does.
        let memory = unsafe { Loan::new(memory) };
        let target = self.peers[from].address.for_payload(pull.send);
        let cargo = Cargo::Get(self.pulls.handle(slot));
        if self.launch(from, cargo, |nic, _, tag| nic.get(memory, target, offset, tag)) {
            self.pulls[slot].stage = Stage::Getting(len);
        }
        true
    }

    pub(super) fn on_got(&mut self, handle: u64, fate: Fate) {
        let slot = self.pulls.slot(handle).expect("a pull outlasts its get");
        let pull = &mut self.pulls[slot];
        let (from, Stage::Getting(asked)) = (pull.status.peer, pull.stage) else {
            unreachable!("the pull has a get under way")
        };
        match fate {
            // The sender's interface may have a lower limit than ours.
            Fate::Accepted(len) if (1..=asked).contains(&len) => {
                if let Some(staging) = &pull.staging {
                    // SAFETY: the get has ended.
                    pull.buffer.write(pull.arrived, unsafe { staging.read(0, len) });
                }
                pull.arrived += len;
                if pull.arrived == pull.wanted {
                    let Pull { buffer, token, status, send, .. } = self.pulls.remove(slot);
                    self.notify(from, Notice::Done(send));
                    return self
                        .completions
                        .push(Completion { token, result: buffer.outcome(status) });
                }
                self.make_ready(slot);
            }
            Fate::Refused => self.ask_for_exposure(slot),
            Fate::Accepted(_) => self.expel(from, "it exposed less of a message than it announced"),
            Fate::Failed => {}
        }
        if let Some(error) = self.peers.loss(from) {
            self.fail_pull(slot, error);
        }
    }

    pub(super) fn fail_pull(&mut self, slot: usize, error: mtl_core::Error) {
        let token = self.pulls.remove(slot).token;
        self.completions.fail(token, error);
    }
}

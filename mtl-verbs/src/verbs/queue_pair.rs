//! Queue pairs, and the work that is posted to them.

use std::ffi::c_int;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{io, ptr};

use mtl_core::Remote;

use super::{CompletionQueue, Domain, SharedQueue, Span, done, made, sys, thread_safe};

thread_safe!(QueuePair, Batch);

/// What queue pairs are made from.
#[derive(Clone)]
pub struct QueuePairSpec {
    pub domain: Arc<Domain>,
    pub completions: Arc<CompletionQueue>,
    pub receives: Arc<SharedQueue>,
    pub kind: sys::ibv_qp_type,
    /// The most work requests in the send queue.
    pub depth: usize,
    /// The most bytes that a work request can carry in itself.
    pub inline: usize,
    /// A lost packet is sent again after 4.096 µs times two to this power.
    pub ack_timeout: u8,
}

impl QueuePairSpec {
    fn attributes(&self) -> sys::ibv_qp_init_attr {
        sys::ibv_qp_init_attr {
            send_cq: self.completions.raw.as_ptr(),
            recv_cq: self.completions.raw.as_ptr(),
            srq: self.receives.raw.as_ptr(),
            cap: sys::ibv_qp_cap {
                max_send_wr: self.depth as u32,
                max_send_sge: 1,
                max_inline_data: self.inline as u32,
                ..Default::default()
            },
            qp_type: self.kind,
            ..Default::default()
        }
    }

    /// Sets `inline`. A device tells its limit only by refusing more.
    pub fn find_inline_limit(&mut self) -> io::Result<()> {
        self.inline = 256;
        loop {
            match QueuePair::new(self) {
                Err(_) if self.inline > 0 => self.inline -= 16,
                made => return made.map(drop),
            }
        }
    }
}

pub struct QueuePair {
    raw: NonNull<sys::ibv_qp>,
    /// The rdma_cm id that made it, which the owner keeps for longer.
    cm_id: Option<NonNull<sys::rdma_cm_id>>,
    _spec: QueuePairSpec,
}

impl QueuePair {
    pub fn new(spec: &QueuePairSpec) -> io::Result<Self> {
        // SAFETY: the attributes point to live queues.
        let raw = made("make a queue pair", unsafe {
            sys::ibv_create_qp(spec.domain.as_ptr(), &mut spec.attributes())
        })?;
        Ok(Self { raw, cm_id: None, _spec: spec.clone() })
    }

    /// A queue pair that rdma_cm takes through its states.
    ///
    /// # Safety
    ///
    /// The id must outlive it.
    pub unsafe fn for_cm_id(
        spec: &QueuePairSpec,
        id: NonNull<sys::rdma_cm_id>,
    ) -> io::Result<Self> {
        // SAFETY: the id is live, and has a queue pair once this has succeeded.
        unsafe {
            done(
                "make a queue pair",
                sys::rdma_create_qp(id.as_ptr(), spec.domain.as_ptr(), &mut spec.attributes()),
            )?;
            Ok(Self {
                raw: NonNull::new_unchecked(id.as_ref().qp),
                cm_id: Some(id),
                _spec: spec.clone(),
            })
        }
    }

    pub fn number(&self) -> u32 {
        // SAFETY: it is live.
        unsafe { self.raw.as_ref() }.qp_num
    }

    /// Moves to `state`, and sets the attributes that `mask` names.
    pub fn enter(
        &self,
        state: sys::ibv_qp_state,
        attributes: sys::ibv_qp_attr,
        mask: sys::ibv_qp_attr_mask,
    ) -> io::Result<()> {
        let (mut attributes, mask) =
            (sys::ibv_qp_attr { qp_state: state, ..attributes }, sys::IBV_QP_STATE | mask);
        // SAFETY: it is live, and the kernel checks the rest.
        done("set up a queue pair", unsafe {
            sys::ibv_modify_qp(self.raw.as_ptr(), &mut attributes, mask as c_int)
        })
    }

    /// Posts the batch with one doorbell, and empties it.
    ///
    /// # Safety
    ///
    /// Each span that is not inline is the device's until its work has completed.
    #[inline(always)]
    pub unsafe fn post(&self, batch: &mut Batch) -> io::Result<()> {
        let mut chain = ptr::null_mut();
        for (request, span) in batch.0.iter_mut().rev() {
            (request.next, request.sg_list) = (chain, span);
            chain = request;
        }
        // SAFETY: every provider has this function, and the chain is whole.
        let code = unsafe {
            (*self.raw.as_ref().context).ops.post_send.unwrap_unchecked()(
                self.raw.as_ptr(),
                chain,
                &mut ptr::null_mut(),
            )
        };
        batch.0.clear();
        done("post a send", code)
    }

    /// Sends one datagram.
    ///
    /// # Safety
    ///
    /// As for `post`, and the route must stay until then too.
    pub unsafe fn post_datagram(
        &self,
        id: u64,
        span: Span,
        route: NonNull<sys::ibv_ah>,
        to: u32,
        key: u32,
    ) -> io::Result<()> {
        let mut batch = Batch::default();
        batch.push(id, Transfer::Send, span, true, false);
        let request = &mut batch.0[0].0;
        (request.wr.ud.ah, request.wr.ud.remote_qpn, request.wr.ud.remote_qkey) =
            (route.as_ptr(), to, key);
        // SAFETY: the caller's promise.
        unsafe { self.post(&mut batch) }
    }
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: it is ours, and so is the id.
        unsafe {
            match self.cm_id {
                Some(id) => sys::rdma_destroy_qp(id.as_ptr()),
                None => _ = sys::ibv_destroy_qp(self.raw.as_ptr()),
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Transfer {
    Send,
    Write(Remote),
    Read(Remote),
    FetchAdd(Remote, u64),
    /// With the value to compare with, and the one to store.
    CompareSwap(Remote, u64, u64),
}

/// Work requests that wait for one doorbell.
#[derive(Default)]
pub struct Batch(Vec<(sys::ibv_send_wr, Span)>);

impl Batch {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn push(
        &mut self,
        wr_id: u64,
        transfer: Transfer,
        span: Span,
        signalled: bool,
        inline: bool,
    ) {
        let (opcode, Remote { address, key }) = match transfer {
            Transfer::Send => (sys::IBV_WR_SEND, Remote { address: 0, key: 0 }),
            Transfer::Write(remote) => (sys::IBV_WR_RDMA_WRITE, remote),
            Transfer::Read(remote) => (sys::IBV_WR_RDMA_READ, remote),
            Transfer::FetchAdd(remote, _) => (sys::IBV_WR_ATOMIC_FETCH_AND_ADD, remote),
            Transfer::CompareSwap(remote, ..) => (sys::IBV_WR_ATOMIC_CMP_AND_SWP, remote),
        };
        let send_flags = (u32::from(signalled) * sys::IBV_SEND_SIGNALED)
            | (u32::from(inline) * sys::IBV_SEND_INLINE);
        let mut request =
            sys::ibv_send_wr { wr_id, num_sge: 1, opcode, send_flags, ..Default::default() };
        let mut set_operands = |compare_add, swap| {
            (request.wr.atomic.remote_addr, request.wr.atomic.rkey) = (address, key as u32);
            (request.wr.atomic.compare_add, request.wr.atomic.swap) = (compare_add, swap);
        };
        match transfer {
            Transfer::FetchAdd(_, addend) => set_operands(addend, 0),
            Transfer::CompareSwap(_, expected, new) => set_operands(expected, new),
            _ => (request.wr.rdma.remote_addr, request.wr.rdma.rkey) = (address, key as u32),
        }
        self.0.push((request, span));
    }
}

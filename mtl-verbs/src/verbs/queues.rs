//! Completion queues and shared receive queues.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{io, ptr};

use super::{Domain, Span, done, made, sys, thread_safe};

thread_safe!(CompletionQueue, SharedQueue);

/// How many completions are taken, or receives posted, in one call.
const BATCH: usize = 16;

/// A work completion.
pub struct Finished {
    pub id: u64,
    pub queue_pair: u32,
    /// The bytes received, or what went wrong.
    pub result: Result<usize, &'static str>,
}

pub struct CompletionQueue {
    pub(super) raw: NonNull<sys::ibv_cq>,
    _domain: Arc<Domain>,
}

impl CompletionQueue {
    pub fn new(domain: &Arc<Domain>, entries: usize) -> io::Result<Arc<Self>> {
        let context = domain.device.context.as_ptr();
        // SAFETY: the context is open, and the channel is the queue's or else destroyed.
        let raw = unsafe {
            let channel =
                made("make a completion channel", sys::ibv_create_comp_channel(context))?.as_ptr();
            let raw = sys::ibv_create_cq(context, entries as _, ptr::null_mut(), channel, 0);
            made("make a completion queue", raw)
                .inspect_err(|_| _ = sys::ibv_destroy_comp_channel(channel))?
        };
        let queue = Self { raw, _domain: Arc::clone(domain) };
        rustix::io::ioctl_fionbio(queue.descriptor(), true)?;
        Ok(Arc::new(queue))
    }

    /// Takes some completions, and returns whether there may be more.
    #[inline(always)]
    pub fn poll(&self, mut take: impl FnMut(Finished)) -> bool {
        let mut completions = [const { MaybeUninit::<sys::ibv_wc>::uninit() }; BATCH];
        // SAFETY: every provider has this function, which writes as many entries as it says.
        // Of an entry in error, it sets only the id, the status and the queue pair.
        unsafe {
            let poll = (*self.raw.as_ref().context).ops.poll_cq.unwrap_unchecked();
            let count = poll(self.raw.as_ptr(), BATCH as _, completions.as_mut_ptr().cast());
            let count = usize::try_from(count).expect("the device's completion queue works");
            for completion in completions[..count].iter().map(MaybeUninit::as_ptr) {
                let (id, status) = ((*completion).wr_id, (*completion).status);
                let result = match status {
                    sys::IBV_WC_SUCCESS if (*completion).opcode == sys::IBV_WC_RECV => {
                        Ok((*completion).byte_len as usize)
                    }
                    sys::IBV_WC_SUCCESS => Ok(0),
                    _ => Err(CStr::from_ptr(sys::ibv_wc_status_str(status))
                        .to_str()
                        .unwrap_or_default()),
                };
                take(Finished { id, queue_pair: (*completion).qp_num, result });
            }
            count == BATCH
        }
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel lives as long as the queue.
        unsafe { BorrowedFd::borrow_raw((*self.raw.as_ref().channel).fd) }
    }

    /// Takes earlier wake-ups, and has the descriptor become readable at the next completion.
    pub fn arm(&self) -> io::Result<()> {
        // SAFETY: the channel is this queue's alone, and every provider has the function.
        unsafe {
            let sys::ibv_cq { channel, context, .. } = *self.raw.as_ptr();
            while sys::ibv_get_cq_event(channel, &mut ptr::null_mut(), &mut ptr::null_mut()) == 0 {
                sys::ibv_ack_cq_events(self.raw.as_ptr(), 1);
            }
            let notify = (*context).ops.req_notify_cq.unwrap_unchecked();
            done("ask for a wake-up", notify(self.raw.as_ptr(), 0))
        }
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held it, and each wake-up taken was acknowledged.
        unsafe {
            let channel = self.raw.as_ref().channel;
            sys::ibv_destroy_cq(self.raw.as_ptr());
            sys::ibv_destroy_comp_channel(channel);
        }
    }
}

pub struct SharedQueue {
    pub(super) raw: NonNull<sys::ibv_srq>,
    _domain: Arc<Domain>,
}

impl SharedQueue {
    pub fn new(domain: &Arc<Domain>, entries: usize) -> io::Result<Arc<Self>> {
        let attr = sys::ibv_srq_attr { max_wr: entries as u32, max_sge: 1, srq_limit: 0 };
        let mut wanted = sys::ibv_srq_init_attr { attr, ..Default::default() };
        // SAFETY: the domain is live.
        let raw = made("make a shared receive queue", unsafe {
            sys::ibv_create_srq(domain.as_ptr(), &mut wanted)
        })?;
        Ok(Arc::new(Self { raw, _domain: Arc::clone(domain) }))
    }

    /// Posts receives, each with its id, with one doorbell for several.
    ///
    /// # Safety
    ///
    /// The spans are the device's to write until their completions.
    pub unsafe fn post(&self, mut receives: impl Iterator<Item = (u64, Span)>) -> io::Result<()> {
        let mut slots = [const { MaybeUninit::<(sys::ibv_recv_wr, Span)>::uninit() }; BATCH];
        loop {
            let mut chain = ptr::null_mut();
            for (slot, (wr_id, span)) in slots.iter_mut().zip(&mut receives) {
                let (request, span) = slot.write((
                    sys::ibv_recv_wr { wr_id, next: chain, sg_list: ptr::null_mut(), num_sge: 1 },
                    span,
                ));
                request.sg_list = span;
                chain = request;
            }
            if chain.is_null() {
                return Ok(());
            }
            // SAFETY: a provider with shared queues has this function, and the chain is whole.
            unsafe {
                let post = (*self.raw.as_ref().context).ops.post_srq_recv.unwrap_unchecked();
                done("post a receive", post(self.raw.as_ptr(), chain, &mut ptr::null_mut()))?;
            }
        }
    }
}

impl Drop for SharedQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pairs held it.
        unsafe { sys::ibv_destroy_srq(self.raw.as_ptr()) };
    }
}

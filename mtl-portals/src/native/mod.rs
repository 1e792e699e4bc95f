//! The [`Interface`] of the installed library.

#![allow(clippy::unnecessary_cast, reason = "each vendor gives the constants other types")]

use std::ffi::c_int;
use std::time::Duration;
use std::{io, mem, ptr};

use hashbrown::HashMap;
use portals4_sys::*;

use self::card::Card;
use crate::interface::{
    Event, Failure, Fate, Interface, Limits, Loan, Portal, Process, Put, Queue, Role, Selector,
    Target,
};
use crate::memory::Arena;
use crate::remote::{ATOMIC_SLOT_LEN, Local, RemoteAccess};
use crate::{Endpoint, PortalsConfig};

/// Makes a call that returns a status, and names it if it fails.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        check(stringify!($function), $function($($argument),*))
    };
}

mod card;
mod remote;

fn check(function: &str, status: c_int) -> Result<(), Failure> {
    let is = |name| status == name;
    if is(PTL_OK as c_int) {
        return Ok(());
    }
    if [PTL_NO_SPACE as c_int, PTL_LIST_TOO_LONG as c_int, PTL_PT_FULL as c_int].into_iter().any(is)
    {
        return Err(Failure::NoSpace);
    }
    Err(Failure::Other(match status {
        _ if is(PTL_EQ_DROPPED as c_int) => {
            "a Portals event queue has dropped events; raise MATCHWIRE_PORTALS_EVENTS".into()
        }
        _ if is(PTL_ARG_INVALID as c_int) => format!("{function} returned PTL_ARG_INVALID"),
        _ if is(PTL_FAIL as c_int) => format!("{function} returned PTL_FAIL"),
        _ => format!("{function} returned error {status}"),
    }))
}

/// A handle, which some vendors make a pointer.
#[derive(Clone, Copy)]
pub struct Handle<T>(T);

// SAFETY: the specification makes every call but `PtlInit` and `PtlFini` safe from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

fn process_of(id: ptl_process_t) -> Process {
    // SAFETY: the interface is physically addressed.
    let physical = unsafe { id.phys };
    Process { nid: physical.nid as _, pid: physical.pid as _ }
}

fn id_of(process: Option<Process>) -> ptl_process_t {
    let Process { nid, pid } =
        process.unwrap_or(Process { nid: PTL_NID_ANY as _, pid: PTL_PID_ANY as _ });
    let mut id = ptl_process_t::default();
    (id.phys.nid, id.phys.pid) = (nid as _, pid as _);
    id
}

/// The memory of one put, as a list of one piece.
struct Slot {
    piece: Box<ptl_iovec_t>,
    descriptor: ptl_handle_md_t,
}

/// One endpoint's use of the installed Portals 4 library. A process has one at a time.
pub struct Native {
    card: &'static Card,
    /// Each [`Queue`], and then one for the ends of our own puts and gets.
    queues: Vec<ptl_handle_eq_t>,
    portals: Vec<Portal>,
    memory: Option<Arena>,
    slots: Vec<Slot>,
    slot_len: usize,
    /// Each slot that was replaced, with the memory that took its place.
    retired: Vec<(Slot, Arena)>,
    /// The descriptors of lent memory, by the tag of their one operation.
    lent: HashMap<u64, ptl_handle_md_t>,
    /// The slot's memory of each operation that has had no outcome, even if it was given up on.
    pending: HashMap<u64, *mut [u8]>,
}

// SAFETY: as for a handle, and the slots point into memory that it owns.
unsafe impl Send for Native {}

const OUTCOMES: usize = 2;

impl Endpoint<Native> {
    /// An endpoint on the library's default interface, with no peers yet. It holds at most
    /// `budget` bytes of payload for messages that no receive has matched.
    pub fn open(config: &PortalsConfig, budget: usize) -> io::Result<Self> {
        let opened = Native::open(&config.within(budget))
            .and_then(|native| Self::new(native, config, budget));
        opened.map_err(|failure| io::Error::other(failure.to_string()))
    }
}

impl Native {
    fn open(config: &PortalsConfig) -> Result<Self, Failure> {
        let card = Card::take()?;
        let slots = config.in_flight.min(card.limits.max_mds as usize / 2).max(1);
        let mut native = Self {
            card,
            queues: Vec::new(),
            portals: Vec::new(),
            memory: None,
            slots: Vec::new(),
            slot_len: config
                .eager_limit
                .min(card.limits.max_msg_size as usize)
                .max(ATOMIC_SLOT_LEN)
                .next_multiple_of(8),
            retired: Vec::new(),
            lent: HashMap::new(),
            pending: HashMap::new(),
        };

        // A put has two events, and those of a put that was given up on may still come.
        for size in [config.events, config.events, 4 * slots] {
            let mut queue = Default::default();
            // SAFETY: the pointer is to a local.
            unsafe { call!(PtlEQAlloc(card.handle.0, size as _, &mut queue)) }?;
            native.queues.push(queue);
        }
        let memory = native.slot_len.checked_mul(slots).and_then(Arena::zeroed);
        native.memory = Some(memory.ok_or(Failure::NoSpace)?);
        for slot in 0..slots {
            let memory = native.memory.as_ref().expect("it is there");
            let slot = native.bind_slot(memory.range(slot * native.slot_len, native.slot_len))?;
            native.slots.push(slot);
        }
        Ok(native)
    }

    /// The reference registers a plain descriptor's memory anew for every put, and leaks the
    /// registration. It registers a list once.
    fn bind_slot(&self, memory: *mut [u8]) -> Result<Slot, Failure> {
        let mut piece =
            Box::new(ptl_iovec_t { iov_base: memory.cast(), iov_len: memory.len() as _ });
        let descriptor = match PORTALS4_IS_REFERENCE {
            0 => self.bind(memory.cast(), memory.len(), 0),
            _ => self.bind((&raw mut *piece).cast(), 1, PTL_IOVEC as _),
        }?;
        Ok(Slot { piece, descriptor })
    }

    /// Starts an operation on a descriptor of `local`, and its length.
    #[inline]
    fn start_on(
        &mut self,
        local: Local,
        tag: u64,
        start: impl FnOnce(ptl_handle_md_t, ptl_size_t) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        match local {
            Local::Slot { slot, len } => {
                assert!(len <= self.slot_len);
                let started = start(self.slots[slot].descriptor, len as _);
                if started.is_ok() {
                    self.pending.insert(tag, self.slot_memory(slot));
                } else if PORTALS4_IS_REFERENCE != 0 {
                    // A put that fails to connect takes a registration away from its descriptor.
                    let fresh = self.bind_slot(self.slot_memory(slot))?;
                    Box::leak(mem::replace(&mut self.slots[slot], fresh).piece);
                }
                started
            }
            Local::Lent(memory) => {
                let descriptor = self.bind(memory.get().cast(), memory.get().len(), 0)?;
                self.lent.insert(tag, descriptor);
                start(descriptor, memory.get().len() as _)
            }
        }
    }

    fn slot_memory(&self, slot: usize) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.slots[slot].piece.iov_base.cast(), self.slot_len)
    }

    fn bind(&self, start: *mut u8, len: usize, options: u32) -> Result<ptl_handle_md_t, Failure> {
        let mut handle = Default::default();
        // SAFETY: the pointers are to locals, and the memory is ours or lent.
        unsafe {
            let descriptor = ptl_md_t {
                start: start.cast(),
                length: len as _,
                options: options as _,
                eq_handle: self.queues[OUTCOMES],
                ct_handle: portals4_ct_none(),
            };
            call!(PtlMDBind(self.card.handle.0, &descriptor, &mut handle))?;
        }
        Ok(handle)
    }

    /// Only processes of our own user match it.
    fn entry(&self, role: Role, selector: Selector, memory: Loan) -> ptl_me_t {
        let quiet = PTL_ME_EVENT_UNLINK_DISABLE;
        let (options, min_free) = match role {
            Role::Receive => (PTL_ME_OP_PUT | PTL_ME_USE_ONCE | quiet, 0),
            Role::Mailbox | Role::Envelopes => (PTL_ME_OP_PUT | quiet, 0),
            Role::Exposure => (PTL_ME_OP_GET | quiet, 0),
            Role::Window => (PTL_ME_OP_PUT | PTL_ME_OP_GET | quiet, 0),
            Role::Block { min_free } => {
                (PTL_ME_OP_PUT | PTL_ME_MANAGE_LOCAL | PTL_ME_NO_TRUNCATE, min_free)
            }
        };
        ptl_me_t {
            start: memory.get().cast(),
            length: memory.get().len() as _,
            // SAFETY: it returns a constant.
            ct_handle: unsafe { portals4_ct_none() },
            uid: self.card.user,
            options: (options | PTL_ME_EVENT_LINK_DISABLE) as _,
            match_id: id_of(selector.source),
            match_bits: selector.bits,
            ignore_bits: selector.ignore,
            min_free: min_free as _,
        }
    }

    #[inline]
    fn next_arrival(&self) -> Result<Option<ptl_event_t>, Failure> {
        match self.next(Queue::Messages as usize)? {
            None => self.next(Queue::Notices as usize),
            event => Ok(event),
        }
    }

    #[inline]
    fn next(&self, queue: usize) -> Result<Option<ptl_event_t>, Failure> {
        let mut event = ptl_event_t::default();
        // SAFETY: the pointer is to a local.
        match unsafe { PtlEQGet(self.queues[queue], &mut event) } {
            status if status == PTL_EQ_EMPTY as c_int => Ok(None),
            status => check("PtlEQGet", status).map(|()| Some(event)),
        }
    }
}

fn pointer<T>(tag: u64) -> *mut T {
    ptr::without_provenance_mut(tag as usize)
}

impl Interface for Native {
    type Entry = Handle<ptl_handle_me_t>;

    fn process(&self) -> Process {
        self.card.process
    }

    fn limits(&self) -> Limits {
        let limits = &self.card.limits;
        Limits {
            entries: limits.max_entries.min(limits.max_list_size) as usize,
            headers: limits.max_unexpected_headers as usize,
            message_len: limits.max_msg_size as usize,
            slots: self.slots.len(),
            slot_len: self.slot_len,
        }
    }

    fn now(&self) -> Duration {
        matchwire_host::coarse_now()
    }

    /// The reference does its work on a thread, which a spinning caller keeps from the core.
    #[inline]
    fn rest(&self) {
        if PORTALS4_IS_REFERENCE != 0 {
            std::thread::yield_now();
        }
    }

    fn open_portal(&mut self, queue: Option<Queue>) -> Result<Portal, Failure> {
        let mut index = 0;
        // SAFETY: the pointer is to a local.
        unsafe {
            let (options, queue) = match queue {
                Some(queue) => (PTL_PT_FLOWCTRL as _, self.queues[queue as usize]),
                None => (0, portals4_eq_none()),
            };
            call!(PtlPTAlloc(self.card.handle.0, options, queue, PTL_PT_ANY as _, &mut index))?;
        }
        let portal = Portal(index.try_into().map_err(|_| Failure::NoSpace)?);
        self.portals.push(portal);
        Ok(portal)
    }

    fn enable(&mut self, portal: Portal) -> Result<(), Failure> {
        // SAFETY: it takes no pointer.
        unsafe { call!(PtlPTEnable(self.card.handle.0, portal.0.into())) }
    }

    fn append(
        &mut self,
        portal: Portal,
        role: Role,
        selector: Selector,
        memory: Loan,
        tag: u64,
    ) -> Result<Self::Entry, Failure> {
        let list = match role {
            Role::Envelopes | Role::Block { .. } => PTL_OVERFLOW_LIST,
            Role::Receive | Role::Mailbox | Role::Exposure | Role::Window => PTL_PRIORITY_LIST,
        };
        let (entry, mut handle) = (self.entry(role, selector, memory), Default::default());
        let (card, portal) = (self.card.handle.0, portal.0.into());
        // SAFETY: the pointers are to locals, and the memory is lent.
        unsafe { call!(PtlMEAppend(card, portal, &entry, list as _, pointer(tag), &mut handle)) }?;
        Ok(Handle(handle))
    }

    fn unlink(&mut self, entry: Self::Entry) -> bool {
        // SAFETY: the library looks the handle up, and refuses one whose entry is gone.
        unsafe { PtlMEUnlink(entry.0) == PTL_OK as c_int }
    }

    fn search(
        &mut self,
        portal: Portal,
        selector: Selector,
        take: Option<u64>,
    ) -> Result<(), Failure> {
        let entry = self.entry(Role::Receive, selector, Loan::EMPTY);
        let mode = if take.is_some() { PTL_SEARCH_DELETE } else { PTL_SEARCH_ONLY };
        let tag = pointer(take.unwrap_or(0));
        // SAFETY: the pointer is to a local.
        unsafe { call!(PtlMESearch(self.card.handle.0, portal.0.into(), &entry, mode as _, tag)) }
    }

    fn slot(&mut self, slot: usize) -> &mut [u8] {
        // SAFETY: the memory is ours, and the caller leaves it alone while the interface has it.
        unsafe { &mut *self.slot_memory(slot) }
    }

    fn put(
        &mut self,
        slot: usize,
        len: usize,
        target: Target,
        header: u64,
        tag: u64,
    ) -> Result<(), Failure> {
        let (id, portal, bits) = (id_of(Some(target.process)), target.portal.0.into(), target.bits);
        let (ack, user) = (PTL_ACK_REQ as _, pointer(tag));
        // SAFETY: the range is inside the slot, which stays for as long as its descriptor.
        self.start_on(Local::Slot { slot, len }, tag, |descriptor, len| unsafe {
            call!(PtlPut(descriptor, 0, len, ack, id, portal, bits, 0, user, header))
        })
    }

    fn get(
        &mut self,
        memory: Loan,
        target: Target,
        offset: usize,
        tag: u64,
    ) -> Result<(), Failure> {
        self.read(Local::Lent(memory), target, offset, tag)
    }

    fn event(&mut self) -> Result<Option<Event>, Failure> {
        while let Some(event) = self.next_arrival()? {
            let tag = event.user_ptr.addr() as u64;
            let put = Put {
                from: process_of(event.initiator),
                bits: event.match_bits,
                header: event.hdr_data,
                len: event.rlength as usize,
                start: event.start.addr(),
                failed: event.ni_fail_type as u32 != PTL_NI_OK as u32,
            };
            return Ok(Some(match event.type_ as u32 {
                kind if kind == PTL_EVENT_PUT as u32 => Event::Landed(tag, put),
                kind if kind == PTL_EVENT_PUT_OVERFLOW as u32 => Event::Taken(tag, put),
                kind if kind == PTL_EVENT_SEARCH as u32 => {
                    Event::Searched((!put.failed).then_some(put))
                }
                kind if kind == PTL_EVENT_AUTO_UNLINK as u32 => Event::Filled(tag),
                kind if kind == PTL_EVENT_AUTO_FREE as u32 => Event::Freed(tag),
                kind if kind == PTL_EVENT_PT_DISABLED as u32 => {
                    Event::Disabled(Portal(event.pt_index as _))
                }
                _ => continue,
            }));
        }
        Ok(None)
    }

    fn outcome(&mut self) -> Result<Option<(u64, Fate)>, Failure> {
        while let Some(event) = self.next(OUTCOMES)? {
            let (tag, kind) = (event.user_ptr.addr() as u64, event.type_ as u32);
            let fate = match event.ni_fail_type as u32 {
                // A put goes on to its acknowledgement, unless it could not be sent.
                failure if failure == PTL_NI_OK as u32 && kind == PTL_EVENT_SEND as u32 => continue,
                failure if failure == PTL_NI_OK as u32 => Fate::Accepted(event.mlength as usize),
                failure if failure == PTL_NI_PT_DISABLED as u32 => Fate::Refused,
                failure if failure == PTL_NI_DROPPED as u32 => Fate::Refused,
                _ => Fate::Failed,
            };
            self.pending.remove(&tag);
            if let Some(descriptor) = self.lent.remove(&tag) {
                // SAFETY: its one operation has ended.
                unsafe { call!(PtlMDRelease(descriptor)) }?;
            }
            return Ok(Some((tag, fate)));
        }
        Ok(None)
    }
}

impl Drop for Native {
    /// Whatever the library still uses is leaked, so that it never reaches freed memory.
    fn drop(&mut self) {
        let slots = self.slots.iter().chain(self.retired.iter().map(|(slot, _)| slot));
        // Releasing a descriptor in use is forbidden, and only the reference is known to refuse it.
        let is_idle = |slot: &&Slot| {
            !self.pending.values().any(|&memory| ptr::addr_eq(memory, slot.piece.iov_base))
        };
        let descriptors =
            slots.filter(is_idle).map(|slot| &slot.descriptor).chain(self.lent.values());
        // SAFETY: each handle is ours, and is not used again. No loan outlasts the endpoint.
        unsafe {
            let busy_portals = (self.portals.iter())
                .filter(|portal| call!(PtlPTFree(self.card.handle.0, portal.0.into())).is_err())
                .count();
            let busy_descriptors =
                descriptors.filter(|&&descriptor| call!(PtlMDRelease(descriptor)).is_err()).count();
            if busy_portals + busy_descriptors + self.pending.len() == 0 {
                self.queues.iter().for_each(|&queue| _ = PtlEQFree(queue));
            } else {
                mem::forget((self.memory.take(), mem::take(&mut self.slots)));
                mem::forget(mem::take(&mut self.retired));
            }
        }
        self.card.give_back();
    }
}

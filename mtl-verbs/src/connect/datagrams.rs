//! Unreliable datagrams, for links that have no connection yet.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use bytemuck::Pod;
use slab::Slab;

use crate::verbs::{
    CompletionQueue, Domain, Path, Pinned, QueuePair, QueuePairSpec, SharedQueue, made, sys,
    thread_safe,
};

thread_safe!(Route);

/// As many for receiving as for sending.
const SLOTS: usize = 64;
const SLOT_LEN: usize = 256;
/// The routing header, which comes before each datagram received.
const ROUTING_HEADER: usize = 40;
const KEY: u32 = 0x4d57_4952;

struct Route(NonNull<sys::ibv_ah>);

impl Drop for Route {
    fn drop(&mut self) {
        // SAFETY: it is ours, and its send has completed or its queue pair is gone.
        unsafe { sys::ibv_destroy_ah(self.0.as_ptr()) };
    }
}

/// One port and GID of ours.
#[derive(Clone, Copy)]
pub struct Origin {
    pub path: Path,
    pub port: u8,
    pub gid_index: u8,
}

impl Origin {
    pub fn route_to(&self, other: &Path) -> sys::ibv_ah_attr {
        self.path.route_to(other, self.port, self.gid_index)
    }
}

pub struct Datagrams {
    pub queue_pair: QueuePair,
    /// The sends in flight, by their slots after the receives'.
    routes: Slab<Route>,
    slots: Pinned,
    pub spec: QueuePairSpec,
    origin: Origin,
}

impl Datagrams {
    pub const PINNED: usize = 2 * SLOTS * SLOT_LEN;

    pub fn open(domain: &Arc<Domain>, origin: Origin) -> io::Result<Self> {
        let (completions, receives) =
            (CompletionQueue::new(domain, 2 * SLOTS)?, SharedQueue::new(domain, SLOTS)?);
        let spec = QueuePairSpec {
            domain: Arc::clone(domain),
            completions,
            receives,
            kind: sys::IBV_QPT_UD,
            depth: SLOTS,
            inline: 0,
            ack_timeout: 0,
        };
        let queue_pair = QueuePair::new(&spec)?;
        let attributes =
            sys::ibv_qp_attr { port_num: origin.port, qkey: KEY, ..Default::default() };
        queue_pair.enter(
            sys::IBV_QPS_INIT,
            attributes,
            sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_QKEY,
        )?;
        queue_pair.enter(sys::IBV_QPS_RTR, attributes, 0)?;
        queue_pair.enter(sys::IBV_QPS_RTS, attributes, sys::IBV_QP_SQ_PSN)?;
        let datagrams = Self {
            queue_pair,
            routes: Slab::new(),
            slots: Pinned::new(domain, Self::PINNED, 0)?,
            spec,
            origin,
        };
        (0..SLOTS).try_for_each(|slot| datagrams.post_receive(slot))?;
        Ok(datagrams)
    }

    fn post_receive(&self, slot: usize) -> io::Result<()> {
        // SAFETY: the slot is read only between its completion and this.
        unsafe {
            self.spec
                .receives
                .post([(slot as u64, self.slots.span(slot * SLOT_LEN, SLOT_LEN))].into_iter())
        }
    }

    /// With no slot free, the datagram is lost, as any may be.
    pub fn send<T: Pod>(&mut self, path: &Path, queue_pair: u32, value: &T) -> io::Result<()> {
        const { assert!(ROUTING_HEADER + size_of::<T>() <= SLOT_LEN) };
        if self.routes.len() == SLOTS {
            return Ok(());
        }
        let slot = SLOTS + self.routes.vacant_key();
        // SAFETY: the slot is free, and it and the route are kept until the completion.
        unsafe {
            let route = Route(made(
                "find a route",
                sys::ibv_create_ah(self.spec.domain.as_ptr(), &mut self.origin.route_to(path)),
            )?);
            self.slots
                .bytes_mut(slot * SLOT_LEN, size_of::<T>())
                .copy_from_slice(bytemuck::bytes_of(value));
            self.queue_pair.post_datagram(
                slot as u64,
                self.slots.span(slot * SLOT_LEN, size_of::<T>()),
                route.0,
                queue_pair,
                KEY,
            )?;
            self.routes.insert(route);
        }
        Ok(())
    }

    /// The datagrams that have arrived and have the length of a `T`.
    pub fn receive<T: Pod>(&mut self) -> io::Result<Vec<T>> {
        let (mut finished, mut values) = (Vec::new(), Vec::new());
        while self.spec.completions.poll(|completion| finished.push(completion)) {}
        for completion in finished {
            let slot = completion.id as usize;
            if slot >= SLOTS {
                self.routes.remove(slot - SLOTS);
                continue;
            }
            if completion.result.map_err(io::Error::other)? == ROUTING_HEADER + size_of::<T>() {
                // SAFETY: the receive has completed.
                values.push(bytemuck::pod_read_unaligned(unsafe {
                    self.slots.bytes(slot * SLOT_LEN + ROUTING_HEADER, size_of::<T>())
                }));
            }
            self.post_receive(slot)?;
        }
        Ok(values)
    }
}

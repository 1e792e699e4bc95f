//! The one-sided layer on the endpoint under test.

use matchwire_onesided::{Completion, Descriptor, Error, Filter, Id, RegionId, Result, Rma};
use mtl_core::{Mtl, Peer};

use super::Endpoint;
use crate::meeting;

/// Where a region's memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Allocated,
    Registered,
}

/// A region, whose memory stays until it is deregistered or the endpoint is dropped.
pub struct Area {
    pub id: RegionId,
    pub descriptor: Descriptor,
    memory: *mut [u8],
}

impl Area {
    pub fn bytes(&self) -> Vec<u8> {
        // SAFETY: the memory is there, and a case reads it only while peers leave it alone.
        unsafe { &*self.memory }.to_vec()
    }

    pub fn fill(&self, bytes: &[u8]) {
        // SAFETY: as for reading.
        unsafe { &mut *self.memory }.copy_from_slice(bytes);
    }
}

impl Endpoint<'_> {
    pub fn rma<T>(&mut self, call: impl FnOnce(&mut Rma, &mut dyn Mtl) -> T) -> T {
        // SAFETY: there is one endpoint, and the ledger's tokens are no service's.
        let rma = self.rma.get_or_insert_with(|| unsafe { Rma::new(self.me) });
        call(rma, self.mtl.as_deref_mut().expect("the endpoint is open"))
    }

    /// Zeroed.
    pub fn area(&mut self, origin: Origin, len: usize) -> Area {
        let (id, memory) = if origin == Origin::Allocated {
            self.rma(|rma, mtl| rma.allocate(mtl, len)).expect("allocate failed")
        } else {
            let mut words = vec![0_u64; len.div_ceil(8)];
            let memory = std::ptr::slice_from_raw_parts_mut(words.as_mut_ptr().cast(), len);
            self.registered.push(words);
            // SAFETY: the words are dropped after the endpoint.
            (
                self.rma(|rma, mtl| unsafe { rma.register(mtl, memory) }).expect("register failed"),
                memory,
            )
        };
        Area {
            id,
            memory,
            descriptor: self.rma(|rma, _| rma.descriptor(id)).expect("it is registered"),
        }
    }

    /// Every rank's descriptor, once all that was under way has ended.
    pub fn publish(&mut self, area: &Area) -> Vec<Descriptor> {
        self.barrier();
        let all = meeting::meet(self.bootstrap, bytemuck::bytes_of(&area.descriptor));
        all.iter().map(|bytes| bytemuck::pod_read_unaligned(bytes)).collect()
    }

    #[track_caller]
    pub fn deregister(&mut self, area: Area) {
        self.until("deregistration", |rma, mtl| {
            rma.deregister(mtl, area.id).is_ready().then_some(())
        });
    }

    /// Makes progress until `attempt` gives a value.
    #[track_caller]
    pub fn until<T>(
        &mut self,
        goal: &str,
        mut attempt: impl FnMut(&mut Rma, &mut dyn Mtl) -> Option<T>,
    ) -> T {
        loop {
            if let Some(value) = self.rma(&mut attempt) {
                return value;
            }
            if !self.step() {
                std::thread::yield_now();
            }
            self.check_watchdog(goal);
        }
    }

    /// Starts an operation, once there is room for it.
    #[track_caller]
    pub fn issue<T>(
        &mut self,
        mut start: impl FnMut(&mut Rma, &mut dyn Mtl) -> Result<T>,
    ) -> Result<T> {
        self.until("room", |rma, mtl| {
            Some(start(rma, mtl)).filter(|it| !matches!(it, Err(Error::Busy)))
        })
    }

    #[track_caller]
    pub fn completion(&mut self, filter: Filter) -> Completion {
        self.until("a completion", |rma, mtl| rma.probe(mtl, filter))
    }

    /// Waits for the next completion of a side, which must be this success. Returns its value.
    #[track_caller]
    pub fn expect_id(&mut self, filter: Filter, peer: Peer, id: impl Into<Id>) -> u64 {
        let completion = self.completion(filter);
        assert_eq!(
            (Some(completion.side), completion.peer, completion.id),
            (filter.side, peer, Some(id.into()))
        );
        completion.result.expect("an operation failed")
    }

    #[track_caller]
    pub fn flush(&mut self, peer: Peer) -> Result<()> {
        self.until("a flush", |rma, mtl| match rma.flush(mtl, peer) {
            std::task::Poll::Ready(result) => Some(result),
            std::task::Poll::Pending => None,
        })
    }

    /// Once every rank has flushed, no completion may be left.
    #[track_caller]
    pub fn expect_quiet(&mut self) {
        self.peers().for_each(|peer| self.flush(peer).expect("a flush failed"));
        self.barrier();
        assert_eq!(self.rma(|rma, mtl| rma.probe(mtl, Filter::ANY)), None);
        self.barrier();
    }
}

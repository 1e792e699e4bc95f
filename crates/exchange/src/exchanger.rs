//! Moves fields along a map, with one message for each partner.

use std::sync::Arc;
use std::task::Poll;

use datatype::reduce::Reducer;
use mtl_core::{Mtl, RecvBuf, SendBuf};

use crate::exchanges::Batch;
use crate::host::Host;
use crate::lanes::Lease;
use crate::placement::Side;
use crate::stage::{Stage, Work};
use crate::wire::Note;
use crate::{Error, Exchanges, List, Map, Result, Transform};

/// The memory that an exchanger's fields are in. The members of a map need not agree on it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Device {
    /// The host's.
    Cpu,
    /// A GPU's.
    #[cfg(feature = "cuda")]
    Cuda(crate::cuda::Cuda),
}

/// How one exchange goes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Call<'a> {
    /// Where the values lie. With none, they lie in the order of the lists.
    pub transform: Option<&'a Transform>,
    /// With one, the exchange runs in reverse: the inputs follow the wanted list, and each value
    /// is reduced into its holder's output, in the order of the members.
    pub reducer: Option<&'a Reducer>,
    /// Whether the fields are lent from `begin` until `end` is ready, so that the transport can pack
    /// and unpack them itself. If not, they are touched only inside those calls, at a copy's cost.
    pub lends: bool,
}

/// A map's plans for elements of one size, and the buffers that its exchanges reuse.
///
/// Members make a map's exchangers in the same order, and each exchanger's exchanges in the same
/// order. One that is in flight goes to [`Exchanges::retire`], and is not just dropped.
pub struct Exchanger {
    map: Map,
    lease: Lease,
    element: usize,
    plain: Transform,
    stage: Box<dyn Stage>,
    fields: Fields,
    flight: Option<Flight>,
}

/// The last call's.
struct Fields {
    sides: Arc<[Side; 2]>,
    reducer: Option<Reducer>,
    inputs: Vec<*const u8>,
    outputs: Vec<*mut u8>,
}

// SAFETY: the pointers stand for borrows of plain bytes, which any thread may hold.
unsafe impl Send for Fields {}

struct Flight {
    batch: Batch,
    /// The messages arrive in the stage's buffer, and not in the outputs.
    is_staged: bool,
}

impl Fields {
    #[inline]
    fn work(&self) -> Work<'_> {
        let [held, wanted] = &*self.sides;
        let (from, to) = if self.reducer.is_some() { (wanted, held) } else { (held, wanted) };
        let Self { inputs, outputs, .. } = self;
        Work { from, to, inputs, outputs, reducer: self.reducer.as_ref() }
    }
}

impl Exchanger {
    /// An exchanger for elements of `element` bytes. It sends nothing.
    pub fn new(map: &Map, element: usize, device: Device) -> Result<Self> {
        if element == 0 {
            return Err(Error::EmptyElement);
        }
        let sides = compile(map, element, None, None)?;
        let mut stage: Box<dyn Stage> = match device {
            Device::Cpu => Box::new(Host::default()),
            #[cfg(feature = "cuda")]
            Device::Cuda(cuda) => Box::new(crate::cuda::Pipeline::new(cuda)?),
        };
        stage.prepare(&sides)?;
        let plain = Transform { sides: Arc::clone(&sides), maker: Arc::new(()) };
        let fields = Fields { sides, reducer: None, inputs: Vec::new(), outputs: Vec::new() };
        Ok(Self {
            map: map.clone(),
            lease: map.next_lane()?,
            element,
            plain,
            stage,
            fields,
            flight: None,
        })
    }

    /// The map that it was made from.
    pub fn map(&self) -> &Map {
        &self.map
    }

    /// Compiles the offsets, in elements, of each position and level of either list. No two wanted
    /// values may have the same. It concerns this rank alone.
    pub fn transform(
        &mut self,
        held: Option<&[usize]>,
        wanted: Option<&[usize]>,
    ) -> Result<Transform> {
        let sides = compile(&self.map, self.element, held, wanted)?;
        self.stage.prepare(&sides)?;
        Ok(Transform { sides, maker: Arc::clone(&self.plain.maker) })
    }

    /// Starts an exchange of each input into the output in the same place. After an error nothing
    /// has been sent or written, and the call can be made again. It waits for a GPU, and for no peer.
    ///
    /// # Safety
    ///
    /// The fields must be in the device's memory, and no output may overlap another field. The
    /// inputs must be readable and unchanged, and the outputs the exchange's alone, for as long as
    /// [`Call::lends`] says. `exchanges` must be the map's, and is bound to `mtl` as for
    /// [`Setup::poll`](crate::Setup::poll). `self` must not be dropped in flight.
    pub unsafe fn begin<M: Mtl + ?Sized>(
        &mut self,
        exchanges: &mut Exchanges,
        mtl: &mut M,
        call: Call,
        inputs: impl IntoIterator<Item = *const [u8]>,
        outputs: impl IntoIterator<Item = *mut [u8]>,
    ) -> Result<()> {
        self.accept(call, inputs, outputs)?;
        let (stage, Lease { lane, lap, .. }) = (&mut self.stage, &self.lease);
        let work = self.fields.work();
        let (fields, is_reverse) = (work.fields(), call.reducer.is_some());
        let is_direct = call.lends && fields == 1 && !is_reverse && stage.is_host();
        let staging = if is_direct { None } else { Some(stage.reserve(work)?) };

        let note = Note::of_exchange(self.element, self.map.levels(), *lap, is_reverse);
        let batch = exchanges.open(note);
        let requests = exchanges.requests(&batch);
        for (at, leg) in work.to.others() {
            let message = leg.message(fields);
            // SAFETY: the caller's promise, or else the stage's buffer, which `self` keeps.
            let room = unsafe {
                match staging {
                    None => RecvBuf::from_plan(work.outputs[0], Arc::clone(&leg.plan), 1),
                    Some(buffers) => {
                        RecvBuf::from_raw(buffers.incoming.add(message.start), message.len())
                    }
                }
            };
            requests.receive(mtl, lane.pattern(leg.partner.peer, self.map.me()), room, at);
        }

        // SAFETY: the caller's promise, and the stage finishes before this returns.
        let mut health = if is_direct { Ok(()) } else { unsafe { stage.pack(work) } };
        for (at, leg) in work.from.others() {
            health = health.and_then(|()| stage.await_packed(at));
            let message = leg.message(fields);
            // SAFETY: as for the receives.
            let (note, data) = unsafe {
                match staging {
                    _ if health.is_err() => (Note::FAILED, SendBuf::from(Vec::new())),
                    None => (note, SendBuf::from_plan(work.inputs[0], Arc::clone(&leg.plan), 1)),
                    Some(buffers) => (
                        note,
                        SendBuf::from_raw(buffers.outgoing.add(message.start), message.len()),
                    ),
                }
            };
            requests.send(mtl, leg.partner.peer, lane.bits(leg.partner, note), data);
        }
        if !is_reverse {
            // SAFETY: as for packing, and no message lands where the own leg does.
            health = health.and_then(|()| unsafe { stage.copy_own(work) });
        }
        if let Err(error) = health.and(stage.finish()) {
            requests.fail(error);
        }
        self.flight = Some(Flight { batch, is_staged: !is_direct });
        Ok(())
    }

    /// Whether every message of the exchange in flight, if there is one, has left and arrived.
    #[inline]
    pub fn has_arrived(&self, exchanges: &mut Exchanges) -> bool {
        self.flight.as_ref().is_none_or(|flight| exchanges.requests(&flight.batch).is_over())
    }

    /// Whether [`end`](Self::end) would store something, or be ready.
    #[inline]
    pub fn has_news(&self, exchanges: &mut Exchanges) -> bool {
        self.flight.as_ref().is_none_or(|flight| {
            let requests = exchanges.requests(&flight.batch);
            let stores_early = flight.is_staged && self.fields.reducer.is_none();
            requests.is_over() || stores_early && requests.has_arrivals()
        })
    }

    /// Whether an exchange has begun and not ended.
    #[inline]
    pub fn is_in_flight(&self) -> bool {
        self.flight.is_some()
    }

    /// Waits for the work that is already on a GPU's stream. [`begin`](Self::begin) and
    /// [`end`](Self::end) would too, so call this first if they run under a lock.
    #[inline]
    pub fn await_device(&self) {
        self.stage.await_user();
    }

    /// Stores what has arrived. Call it after each of the service's completions, until it is ready.
    /// After an error the outputs are unspecified, and all fields are free.
    ///
    /// A reducer runs only once the endpoint has let go of everything, so it may panic.
    ///
    /// # Safety
    ///
    /// As for [`begin`](Self::begin), with the outputs that it was given.
    #[inline]
    pub unsafe fn end(&mut self, exchanges: &mut Exchanges) -> Poll<Result<()>> {
        let Some(Flight { batch, is_staged }) = &self.flight else { return Poll::Ready(Ok(())) };
        let (requests, work) = (exchanges.requests(batch), self.fields.work());
        if *is_staged && work.reducer.is_none() && requests.has_arrivals() {
            let mut arrivals = std::iter::from_fn(|| requests.next_arrival());
            // SAFETY: the caller's promise, and the stage finishes at once.
            let started =
                arrivals.try_for_each(|at| unsafe { self.stage.unpack(work, &work.to.legs[at]) });
            if let Err(error) = started.and(self.stage.finish()) {
                requests.fail(error);
            }
        }
        let Some(flight) = self.flight.take_if(|_| requests.is_over()) else {
            return Poll::Pending;
        };
        let mut result = exchanges.close(flight.batch);
        if result.is_ok() && work.reducer.is_some() {
            // SAFETY: as above.
            result =
                work.to.legs.iter().try_for_each(|leg| unsafe { self.stage.unpack(work, leg) });
            result = result.and(self.stage.finish());
        }
        Poll::Ready(result)
    }

    /// As [`end`](Self::end), but it stores nothing and reports nothing.
    #[inline]
    pub fn discard(&mut self, exchanges: &mut Exchanges) -> Poll<()> {
        if !self.has_arrived(exchanges) {
            return Poll::Pending;
        }
        if let Some(batch) = self.give_up() {
            exchanges.bequeath(batch, ());
        }
        Poll::Ready(())
    }

    /// Frees the lane at once, so that how long messages take decides no refusal.
    pub(crate) fn withdraw(&mut self) -> Option<Batch> {
        self.lease.release();
        self.give_up()
    }

    fn give_up(&mut self) -> Option<Batch> {
        self.flight.take().map(|flight| flight.batch)
    }

    /// Checks a call, and keeps it.
    #[inline]
    fn accept(
        &mut self,
        call: Call,
        inputs: impl IntoIterator<Item = *const [u8]>,
        outputs: impl IntoIterator<Item = *mut [u8]>,
    ) -> Result<()> {
        let (transform, element) = (call.transform.unwrap_or(&self.plain), self.element);
        if self.flight.is_some() {
            return Err(Error::InFlight);
        } else if !Arc::ptr_eq(&transform.maker, &self.plain.maker) {
            return Err(Error::ForeignTransform);
        } else if let Some(reducer) = call.reducer.filter(|reducer| reducer.size() != element) {
            return Err(Error::ReducerSize { reducer: reducer.size(), element });
        }
        let fields = &mut self.fields;
        if !Arc::ptr_eq(&fields.sides, &transform.sides) {
            fields.sides = Arc::clone(&transform.sides);
        }
        fields.reducer = call.reducer.cloned();
        fields.inputs.clear();
        fields.outputs.clear();
        for input in inputs {
            fields.work().from.check(input.len(), element)?;
            fields.inputs.push(input.cast());
        }
        for output in outputs {
            fields.work().to.check(output.len(), element)?;
            fields.outputs.push(output.cast());
        }
        match (fields.inputs.len(), fields.outputs.len()) {
            (inputs, outputs) if inputs != outputs => Err(Error::FieldCount { inputs, outputs }),
            _ => Ok(()),
        }
    }
}

fn compile(
    map: &Map,
    element: usize,
    held: Option<&[usize]>,
    wanted: Option<&[usize]>,
) -> Result<Arc<[Side; 2]>> {
    let sides = [
        Side::new(map, List::Held, element, held)?,
        Side::new(map, List::Wanted, element, wanted)?,
    ];
    let [from, to] = sides.each_ref().map(|side| side.own().map(|leg| leg.packed.len()));
    assert_eq!(from, to, "the two ends of a route pair up");
    Ok(Arc::new(sides))
}

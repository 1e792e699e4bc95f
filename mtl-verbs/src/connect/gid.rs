//! Connecting by GID.
//!
//! Each side makes a queue pair and offers it by datagram, again and again, until it hears that
//! the other's is ready for it. Nothing depends on who starts. No kernel answers a datagram, so a
//! thread says "busy" for a process that is computing, and only silence means death.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use bytemuck::{Pod, Zeroable};
use hashbrown::HashMap;
use matchwire_host::Visible;
use mtl_core::Peer;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::datagrams::{Datagrams, Origin};
use super::{
    Address, Connected, ENDED, Greeting, Host, Identity, LinkId, RETRIES, RETRY_FOR_EVER, report,
};
use crate::signals;
use crate::verbs::{Path, QueuePair, QueuePairSpec, sys};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Offers that wait for a busy process. Any more are dropped, and will be made again.
const BACKLOG: usize = 1024;

/// An offer that wants one back.
const OFFER: u16 = 1;
const ANSWER: u16 = 2;
const BUSY: u16 = 3;
const GOODBYE: u16 = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Note {
    greeting: Greeting,
    from: Address,
    to: LinkId,
    queue_pair: u32,
    first_packet: u32,
    kind: u16,
    /// The sender's queue pair is joined to the receiver's.
    is_ready: u16,
    unused: u32,
}

struct Call {
    address: Address,
    ours: Note,
    /// `None` once it is connected and handed over.
    queue_pair: Option<QueuePair>,
    next_offer: Instant,
    pause: Duration,
    /// For how long offers have gone unanswered. Time in which we made none does not count.
    silence: Duration,
}

pub struct Connector {
    pub address: Address,
    calls: HashMap<Peer, Call>,
    unfinished: Vec<Peer>,
    datagrams: Arc<Mutex<Datagrams>>,
    notes: mpsc::Receiver<Note>,
    /// Readable once a note has been passed on.
    pub news: Arc<OwnedFd>,
    answerer: Option<(thread::JoinHandle<()>, Arc<OwnedFd>)>,
    spec: QueuePairSpec,
    origin: Origin,
    timeout: Duration,
}

fn lock(datagrams: &Mutex<Datagrams>) -> MutexGuard<'_, Datagrams> {
    datagrams.lock().expect("no holder panics")
}

fn tell(datagrams: &Mutex<Datagrams>, to: &Address, note: Note, kind: u16) -> io::Result<()> {
    lock(datagrams).send(&to.path, to.number, &Note { to: to.id, kind, ..note })
}

fn raise(flag: &OwnedFd) -> rustix::io::Result<usize> {
    rustix::io::write(flag, &1_u64.to_ne_bytes())
}

/// The thread: passes notes on until `stop` is readable.
fn answer(
    datagrams: &Mutex<Datagrams>,
    me: Address,
    notes: &mpsc::SyncSender<Note>,
    [news, stop]: &[Arc<OwnedFd>; 2],
) -> io::Result<()> {
    let completions = Arc::clone(&lock(datagrams).spec.completions);
    loop {
        completions.arm()?;
        let mut awaited = [
            PollFd::from_borrowed_fd(completions.descriptor(), PollFlags::IN),
            PollFd::new(stop, PollFlags::IN),
        ];
        let received = lock(datagrams).receive::<Note>()?;
        for note in received.into_iter().filter(|note| note.to == me.id) {
            notes.try_send(note).ok();
            raise(news)?;
            if note.kind == OFFER {
                tell(datagrams, &note.from, Note { from: me, ..Note::zeroed() }, BUSY).ok();
            }
        }
        rustix::io::retry_on_intr(|| poll(&mut awaited, None))?;
        if !awaited[1].revents().is_empty() {
            return Ok(());
        }
    }
}

impl Connector {
    pub fn new(
        spec: QueuePairSpec,
        id: LinkId,
        path: Path,
        port: u8,
        gid_index: u8,
        timeout: Duration,
    ) -> io::Result<Self> {
        let origin = Origin { path, port, gid_index };
        let datagrams = Datagrams::open(&spec.domain, origin)?;
        let address =
            Address::new(id, path, datagrams.queue_pair.number(), false, &spec.domain.device)?;
        let flag = || eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).map(Arc::new);
        let (datagrams, news, stop) = (Arc::new(Mutex::new(datagrams)), flag()?, flag()?);
        let (sender, notes) = mpsc::sync_channel(BACKLOG);
        let (shared, flags) = (Arc::clone(&datagrams), [&news, &stop].map(Arc::clone));
        let work = move || {
            answer(&shared, address, &sender, &flags)
                .unwrap_or_else(|error| tracing::error!(%error, "no more connections can be made"));
        };
        let thread =
            signals::held_back(|| thread::Builder::new().name("matchwire-gid".into()).spawn(work))?;
        Ok(Self {
            address,
            calls: HashMap::new(),
            unfinished: Vec::new(),
            datagrams,
            notes,
            news,
            answerer: Some((thread, stop)),
            spec,
            origin,
            timeout,
        })
    }

    pub fn dial(&mut self, host: &mut impl Host, peer: Peer, address: Address) -> io::Result<()> {
        if self.calls.contains_key(&peer) {
            return Ok(());
        }
        let queue_pair = prepare(&self.spec, &self.origin, &self.address)?;
        // Random, so that late packets of a queue pair that had this number are not taken.
        let first_packet =
            u32::from_le_bytes([self.address.id[0], self.address.id[1], self.address.id[2], 0]);
        let ours = Note {
            greeting: host.greeting(peer)?,
            from: self.address,
            queue_pair: queue_pair.number(),
            first_packet,
            ..Note::zeroed()
        };
        let call = Call {
            address,
            ours,
            queue_pair: Some(queue_pair),
            next_offer: Instant::now(),
            pause: FIRST_PAUSE,
            silence: Duration::ZERO,
        };
        self.calls.insert(peer, call);
        self.unfinished.push(peer);
        Ok(())
    }

    pub fn forget(&mut self, peer: Peer) {
        if let Some(call) = self.calls.remove(&peer) {
            tell(&self.datagrams, &call.address, call.ours, GOODBYE).ok();
        }
    }

    pub fn poll(&mut self, host: &mut impl Host) {
        _ = rustix::io::read(&self.news, &mut [0; 8]);
        while let Ok(note) = self.notes.try_recv() {
            match host.identify(&note.from.id) {
                Identity::Peer(peer) => {
                    let handled = self.on_note(host, peer, &note);
                    report(host, peer, handled);
                }
                Identity::Gone if note.kind == OFFER => {
                    _ = tell(
                        &self.datagrams,
                        &note.from,
                        Note { from: self.address, ..note },
                        GOODBYE,
                    )
                }
                Identity::Gone | Identity::Unknown => {}
            }
        }
        self.unfinished.retain(|&peer| {
            let Some(call) = self.calls.get_mut(&peer).filter(|call| call.queue_pair.is_some())
            else {
                return false;
            };
            let now = Instant::now();
            let process = call.address.process_seen_by(&self.address);
            if now >= call.next_offer && process.is_some_and(Visible::is_stopped) {
                call.silence = Duration::ZERO;
            }
            if now >= call.next_offer && call.silence >= self.timeout {
                host.on_failed(peer, &format!("it has not answered for {:?}", self.timeout));
            } else if now >= call.next_offer {
                (call.next_offer, call.silence) = (now + call.pause, call.silence + call.pause);
                call.pause = LONGEST_PAUSE.min(2 * call.pause);
                report(host, peer, tell(&self.datagrams, &call.address, call.ours, OFFER));
            }
            true
        });
    }

    fn on_note(&mut self, host: &mut impl Host, peer: Peer, note: &Note) -> io::Result<()> {
        if note.kind == GOODBYE {
            host.on_failed(peer, ENDED);
            return Ok(());
        }
        self.dial(host, peer, note.from)?;
        let call = self.calls.get_mut(&peer).expect("it has been dialled");
        call.silence = Duration::ZERO;
        if note.kind == BUSY {
            return Ok(());
        }
        let becomes_ready = call.ours.is_ready == 0;
        if let Some(queue_pair) = call.queue_pair.as_ref().filter(|_| becomes_ready) {
            join(queue_pair, &self.spec, &self.origin, &call.ours, note)?;
            call.ours.is_ready = 1;
        }
        if note.kind == OFFER || becomes_ready {
            tell(&self.datagrams, &call.address, call.ours, ANSWER)?;
        }
        if let Some(queue_pair) = call.queue_pair.take_if(|_| note.is_ready != 0) {
            host.on_connected(
                peer,
                Connected { queue_pair, greeting: note.greeting, speaks_first: true, _cm_id: None },
            );
        }
        Ok(())
    }
}

fn prepare(spec: &QueuePairSpec, origin: &Origin, ours: &Address) -> io::Result<QueuePair> {
    let queue_pair = QueuePair::new(spec)?;
    let access = sys::IBV_ACCESS_REMOTE_READ
        | sys::IBV_ACCESS_REMOTE_WRITE
        | if ours.has_atomics() { sys::IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
    let attributes =
        sys::ibv_qp_attr { port_num: origin.port, qp_access_flags: access, ..Default::default() };
    queue_pair.enter(
        sys::IBV_QPS_INIT,
        attributes,
        sys::IBV_QP_PKEY_INDEX | sys::IBV_QP_PORT | sys::IBV_QP_ACCESS_FLAGS,
    )?;
    Ok(queue_pair)
}

/// A queue pair that is its own peer.
pub fn to_itself(spec: &QueuePairSpec, origin: &Origin) -> io::Result<QueuePair> {
    let from = Address::new(LinkId::default(), origin.path, 0, false, &spec.domain.device)?;
    let queue_pair = prepare(spec, origin, &from)?;
    let note = Note { from, queue_pair: queue_pair.number(), ..Note::zeroed() };
    join(&queue_pair, spec, origin, &note, &note).map(|()| queue_pair)
}

fn join(
    queue_pair: &QueuePair,
    spec: &QueuePairSpec,
    origin: &Origin,
    ours: &Note,
    theirs: &Note,
) -> io::Result<()> {
    let reads = ours.from.reads.min(theirs.from.reads);
    let attributes = sys::ibv_qp_attr {
        ah_attr: origin.route_to(&theirs.from.path),
        path_mtu: origin.path.mtu.min(theirs.from.path.mtu).into(),
        dest_qp_num: theirs.queue_pair,
        rq_psn: theirs.first_packet,
        sq_psn: ours.first_packet,
        max_dest_rd_atomic: reads,
        max_rd_atomic: reads,
        min_rnr_timer: 12,
        timeout: spec.ack_timeout,
        retry_cnt: RETRIES,
        rnr_retry: RETRY_FOR_EVER,
        ..Default::default()
    };
    let route = sys::IBV_QP_AV | sys::IBV_QP_PATH_MTU | sys::IBV_QP_DEST_QPN;
    queue_pair.enter(
        sys::IBV_QPS_RTR,
        attributes,
        route | sys::IBV_QP_RQ_PSN | sys::IBV_QP_MAX_DEST_RD_ATOMIC | sys::IBV_QP_MIN_RNR_TIMER,
    )?;
    let retries = sys::IBV_QP_TIMEOUT | sys::IBV_QP_RETRY_CNT | sys::IBV_QP_RNR_RETRY;
    queue_pair.enter(
        sys::IBV_QPS_RTS,
        attributes,
        retries | sys::IBV_QP_SQ_PSN | sys::IBV_QP_MAX_QP_RD_ATOMIC,
    )
}

impl Drop for Connector {
    fn drop(&mut self) {
        for peer in self.calls.keys().copied().collect::<Vec<_>>() {
            self.forget(peer);
        }
        if let Some((thread, stop)) = self.answerer.take()
            && raise(&stop).is_ok()
        {
            thread.join().ok();
        }
    }
}

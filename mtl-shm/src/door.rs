//! The sockets through which rings are handed over, and by which a link is seen to be alive.
//!
//! They have abstract names, so they vanish with their process. Such a name has no permissions:
//! each side checks that the other is the same user before a ring changes hands.

use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use matchwire_host::is_same_user;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::address::LinkId;

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);
/// The most that are taken at once from either socket. Anyone on the host can knock or ring, and
/// must not be able to keep the link at it.
const BACKLOG: i32 = 4096;

pub(crate) struct Door {
    id: LinkId,
    listener: OwnedFd,
    /// Connecting to it succeeds exactly while this link is open, and unlike connecting to the
    /// listener leaves nothing in a queue. A datagram to it, from anyone, only wakes the link.
    beacon: Option<OwnedFd>,
    prober: OwnedFd,
    /// Connections whose ring has not been taken yet.
    visitors: Vec<OwnedFd>,
    /// Closed for the moment in which a ring changes hands, so that a program which has opened
    /// all the files that it may can still meet a new peer.
    spare_files: Vec<OwnedFd>,
}

/// What came of offering a ring.
pub(crate) enum Offer {
    /// It is queued at the peer, and stays there even if this process ends.
    Made,
    TryLater,
    NobodyThere,
}

pub(crate) fn name(id: &LinkId) -> SocketAddrUnix {
    // On the stack, because the roll call runs in the midst of small messages.
    let mut name = [0; 46];
    write!(&mut name[..], "matchwire-shm-{:032x}", u128::from_be_bytes(*id))
        .expect("the name fits");
    SocketAddrUnix::new_abstract_name(&name).expect("the name is short")
}

pub(crate) fn socket(kind: SocketType) -> rustix::io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, kind, FLAGS, None)
}

impl Door {
    pub fn open(id: LinkId) -> io::Result<Self> {
        let (listener, beacon) = (socket(SocketType::SEQPACKET)?, socket(SocketType::DGRAM)?);
        net::bind(&listener, &name(&id))?;
        net::listen(&listener, BACKLOG)?;
        net::bind(&beacon, &name(&id))?;
        let prober = socket(SocketType::DGRAM)?;
        let mut door = Self {
            id,
            listener,
            beacon: Some(beacon),
            prober,
            visitors: Vec::new(),
            spare_files: Vec::new(),
        };
        door.with_spare_files(|_| ());
        Ok(door)
    }

    /// Runs `work` with room for a connection and a ring.
    pub fn with_spare_files<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.spare_files.clear();
        let value = work(self);
        self.spare_files.extend((0..2).filter_map(|_| self.prober.try_clone().ok()));
        value
    }

    /// From now on, peers see this link as gone.
    pub fn close(&mut self) {
        self.beacon = None;
    }

    /// One is readable while a ring is on offer or the bell has been rung.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.beacon.iter().chain([&self.listener]).map(AsFd::as_fd).collect()
    }

    pub fn silence_bell(&self) {
        let Some(beacon) = &self.beacon else { return };
        (0..BACKLOG)
            .try_for_each(|_| net::recv(beacon, &mut [0], RecvFlags::empty()).map(drop))
            .ok();
    }

    /// Whether a peer has connected, and its ring has not been taken yet.
    pub fn has_visitors(&self) -> bool {
        !self.visitors.is_empty()
    }

    pub fn is_open(&self, peer: &LinkId) -> bool {
        net::connect(&self.prober, &name(peer)) != Err(Errno::CONNREFUSED)
    }

    pub fn offer(&self, peer: &LinkId, ring: &OwnedFd) -> io::Result<Offer> {
        let connection = socket(SocketType::SEQPACKET)?;
        let connected = net::connect(&connection, &name(peer));
        if connected.is_ok() && !is_same_user(&connection) {
            return Err(io::Error::other("it runs as another user"));
        }
        match connected.and_then(|()| hand_over(&connection, &self.id, ring)) {
            Ok(_) => Ok(Offer::Made),
            // The kernel limits both a listener's queue and a user's descriptors in flight.
            Err(Errno::AGAIN | Errno::TOOMANYREFS | Errno::INTR) => Ok(Offer::TryLater),
            Err(Errno::CONNREFUSED | Errno::CONNRESET | Errno::PIPE) => Ok(Offer::NobodyThere),
            Err(error) => Err(error.into()),
        }
    }

    /// Gives `take` each ring that has been offered, with its sender. Returns `false` if some
    /// have to wait for a descriptor.
    pub fn collect(&mut self, take: impl FnMut(LinkId, OwnedFd)) -> bool {
        (self.visitors.is_empty() && !self.is_knocked_on())
            || self.with_spare_files(|door| door.receive_visitors(take))
    }

    /// Several times cheaper than an accept that finds nobody.
    fn is_knocked_on(&self) -> bool {
        poll(&mut [PollFd::new(&self.listener, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
    }

    fn receive_visitors(&mut self, mut take: impl FnMut(LinkId, OwnedFd)) -> bool {
        let mut took_all = true;
        let mut must_wait = |visitor: &OwnedFd| {
            let error = peek_offer(visitor).map(|(sender, ring)| take(sender, ring)).err();
            took_all &= error != Some(Errno::MFILE);
            matches!(error, Some(Errno::AGAIN | Errno::MFILE))
        };
        self.visitors.retain(&mut must_wait);
        // The queue is no longer than this, so all who were in it at the start are taken.
        for _ in 0..=BACKLOG {
            if !self.is_knocked_on() {
                break;
            }
            match net::accept_with(&self.listener, FLAGS) {
                Ok(visitor) if is_same_user(&visitor) && must_wait(&visitor) => {
                    self.visitors.push(visitor)
                }
                Ok(_) | Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => {}
                Err(error) => {
                    tracing::warn!(%error, "a new peer has to wait");
                    return false;
                }
            }
        }
        took_all
    }
}

fn hand_over(connection: &OwnedFd, sender: &LinkId, ring: &OwnedFd) -> rustix::io::Result<usize> {
    let (files, mut space) =
        ([ring.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    net::sendmsg(connection, &[IoSlice::new(sender)], &mut control, SendFlags::NOSIGNAL)
}

/// Peeks, because a plain read would destroy a ring that there is no descriptor for.
fn peek_offer(visitor: &OwnedFd) -> rustix::io::Result<(LinkId, OwnedFd)> {
    let (mut sender, mut space) =
        (LinkId::default(), [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::PEEK | RecvFlags::CMSG_CLOEXEC;
    let hello = net::recvmsg(visitor, &mut [IoSliceMut::new(&mut sender)], &mut control, flags)?;
    let ring = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    match ring {
        Some(ring) if hello.bytes == sender.len() => Ok((sender, ring)),
        None if hello.flags.contains(ReturnFlags::CTRUNC) => Err(Errno::MFILE),
        _ => Err(Errno::PROTO),
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use rustix::thread::{Uid, set_thread_uid};

    use super::*;
    use crate::address::Address;
    use crate::bell::no_bell;
    use crate::segment::Segment;

    fn open() -> Door {
        Door::open(Address::generate().unwrap().id).unwrap()
    }

    fn as_another_user<T: Send>(work: impl FnOnce() -> T + Send) -> T {
        let become_nobody = || set_thread_uid(Uid::from_raw(65534)).expect("the tests run as root");
        thread::scope(|scope| scope.spawn(|| (become_nobody(), work()).1).join().unwrap())
    }

    fn count_offers(door: &mut Door) -> usize {
        let mut count = 0;
        door.collect(|_, _| count += 1);
        count
    }

    #[test]
    fn a_ring_is_neither_given_to_another_user_nor_taken_from_one() {
        let (mut ours, mut theirs) = (open(), as_another_user(open));
        let (_, ring) = Segment::create(no_bell()).unwrap();
        let refusal = ours.offer(&theirs.id, &ring).err().unwrap();
        assert_eq!(refusal.to_string(), "it runs as another user");
        assert_eq!(as_another_user(|| count_offers(&mut theirs)), 0);

        // A stranger need not make our check, so this thread offers over the connection that it made.
        let connection = as_another_user(|| {
            let connection = socket(SocketType::SEQPACKET).unwrap();
            net::connect(&connection, &name(&ours.id)).map(|()| connection).unwrap()
        });
        hand_over(&connection, &theirs.id, &ring).unwrap();
        assert_eq!(count_offers(&mut ours), 0);

        assert!(matches!(open().offer(&ours.id, &ring), Ok(Offer::Made)));
        assert_eq!(count_offers(&mut ours), 1);
    }
}

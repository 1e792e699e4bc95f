//! Wakes a link that sleeps, by an empty datagram to its beacon.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};

use rustix::io::Errno;
use rustix::net::{self, SendFlags, SocketType};

use crate::address::LinkId;
use crate::door::{name, socket};

/// The socket that all of a link's bells are rung from.
#[derive(Clone)]
pub(crate) struct Ringer(Arc<Mutex<Option<OwnedFd>>>);

impl Ringer {
    pub fn new() -> rustix::io::Result<Self> {
        Ok(Self(Arc::new(Mutex::new(Some(socket(SocketType::DGRAM)?)))))
    }

    pub fn bell_of(&self, link: LinkId) -> Bell {
        Bell { ringer: self.clone(), link }
    }
}

pub(crate) struct Bell {
    ringer: Ringer,
    link: LinkId,
}

impl Bell {
    pub fn ring(&self) {
        let mut ringer = self.ringer.0.lock().unwrap_or_else(PoisonError::into_inner);
        let send = |from: &Option<OwnedFd>| {
            net::sendto(
                from.as_ref().ok_or(Errno::AGAIN)?,
                &[],
                SendFlags::NOSIGNAL,
                &name(&self.link),
            )
        };
        // Datagrams count against their sender until they are read, so a few hundred sleepers fill
        // a socket. If a new one is refused too, the beacon is full, and so it is readable.
        if send(&ringer) == Err(Errno::AGAIN) {
            *ringer = None;
            *ringer = socket(SocketType::DGRAM).ok();
            _ = send(&ringer);
        }
    }
}

#[cfg(any(test, feature = "fuzz"))]
pub(crate) fn no_bell() -> Bell {
    Ringer::new().unwrap().bell_of([0; 16])
}

#[cfg(test)]
mod tests {
    use rustix::net::RecvFlags;

    use super::*;
    use crate::address::Address;

    #[test]
    fn more_sleepers_are_woken_than_one_socket_has_room_for() {
        let ringer = Ringer::new().unwrap();
        net::sockopt::set_socket_send_buffer_size(ringer.0.lock().unwrap().as_ref().unwrap(), 0)
            .unwrap();
        let ring = |_| {
            let (id, beacon) =
                (Address::generate().unwrap().id, socket(SocketType::DGRAM).unwrap());
            net::bind(&beacon, &name(&id)).unwrap();
            ringer.bell_of(id).ring();
            beacon
        };
        for beacon in (0..50).map(ring).collect::<Vec<_>>() {
            assert_eq!(net::recv(beacon, &mut [0], RecvFlags::empty()).map(|(len, _)| len), Ok(0));
        }
    }
}

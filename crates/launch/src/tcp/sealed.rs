//! A TCP connection that only holders of the job's secret can make, read or write to.
//!
//! Each side opens with [`MAGIC`] and its message of a Noise `NNpsk0` handshake, the caller first.
//! Records follow: a little-endian 16-bit length, and that many bytes of ciphertext. An opening can
//! be replayed, so only a record proves that the caller is a rank.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::net::sockopt;
use snow::{Builder, HandshakeState, TransportState};

use super::Secret;
use crate::wire::MAGIC;

const PROTOCOL: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
const TAG: usize = 16;
/// The magic, a public key and a tag.
const OPENING: usize = MAGIC.len() + 32 + TAG;
/// The most plaintext in a record, which bounds what a connection buffers.
const RECORD: usize = 16 << 10;

/// It never blocks. A write may stay in its buffer until a flush succeeds.
///
/// An error of the kind `InvalidData` means that the other side is no rank of this job.
pub(super) struct Sealed {
    socket: TcpStream,
    /// One of these two is there, until the handshake fails.
    handshake: Option<Box<HandshakeState>>,
    keys: Option<TransportState>,
    /// The start of an opening or a record.
    incoming: Vec<u8>,
    unread: Vec<u8>,
    unsent: Vec<u8>,
}

impl Sealed {
    pub fn call(socket: TcpStream, secret: &Secret) -> io::Result<Self> {
        let mut handshake = builder(secret).build_initiator().expect("it has its keys");
        send_opening(&socket, &mut handshake)?;
        Self::new(socket, handshake)
    }

    pub fn answer(socket: TcpStream, secret: &Secret) -> io::Result<Self> {
        Self::new(socket, builder(secret).build_responder().expect("it has its keys"))
    }

    fn new(socket: TcpStream, handshake: HandshakeState) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        socket.set_nodelay(true)?;
        // Rounds have no timeout, and a host that loses power closes nothing.
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, Duration::from_secs(10))?;
        sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(5))?;
        sockopt::set_tcp_keepcnt(&socket, 4)?;
        let (incoming, unread, unsent) = Default::default();
        let handshake = Some(Box::new(handshake));
        Ok(Self { socket, handshake, keys: None, incoming, unread, unsent })
    }

    /// Succeeds once the handshake is over. The caller must get this far before it writes.
    pub fn shake_hands(&mut self) -> io::Result<()> {
        let Some(handshake) = &self.handshake else { return Ok(()) };
        let answers = !handshake.is_initiator();
        self.finish_handshake().inspect_err(|error| {
            if answers && error.kind() == ErrorKind::InvalidData {
                // An opening that cannot be genuine lets the caller say what is wrong.
                _ = self.socket.write(&[&MAGIC[..], &[0; OPENING - MAGIC.len()]].concat());
            }
        })
    }

    fn finish_handshake(&mut self) -> io::Result<()> {
        let received = self.receive(OPENING);
        // Another version's opening may be shorter.
        self.incoming.first_chunk().map_or(Ok(()), check_magic)?;
        received?;
        let mut handshake = self.handshake.take().expect("the caller has checked");
        handshake
            .read_message(&self.incoming[MAGIC.len()..], &mut [])
            .map_err(|_| invalid("the job that is starting there has another secret"))?;
        self.incoming.clear();
        if !handshake.is_initiator() {
            send_opening(&self.socket, &mut handshake)?;
        }
        self.keys = Some(handshake.into_transport_mode().expect("both messages have passed"));
        Ok(())
    }

    /// Reads until `incoming` holds `len` bytes, and no further.
    fn receive(&mut self, len: usize) -> io::Result<()> {
        let missing = len.saturating_sub(self.incoming.len());
        if (&self.socket).take(missing as u64).read_to_end(&mut self.incoming)? < missing {
            return Err(io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection"));
        }
        Ok(())
    }

    fn receive_record(&mut self) -> io::Result<()> {
        self.receive(2)?;
        let len = usize::from(u16::from_le_bytes([self.incoming[0], self.incoming[1]]));
        if !(TAG + 1..=TAG + RECORD).contains(&len) {
            return Err(invalid("a message has an impossible length"));
        }
        self.receive(2 + len)?;
        let mut plain = vec![0; len - TAG];
        let keys = self.keys.as_mut().ok_or(ErrorKind::NotConnected)?;
        keys.read_message(&self.incoming[2..], &mut plain)
            .map_err(|_| invalid("a message was forged, or changed on its way"))?;
        (self.incoming, self.unread) = (Vec::new(), plain);
        Ok(())
    }
}

impl Read for Sealed {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.shake_hands()?;
        if self.unread.is_empty() {
            self.receive_record()?;
        }
        let len = self.unread.as_slice().read(into)?;
        self.unread = self.unread.split_off(len);
        Ok(len)
    }
}

impl Write for Sealed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        self.flush()?;
        let keys = self.keys.as_mut().ok_or(ErrorKind::NotConnected)?;
        let plain = &bytes[..bytes.len().min(RECORD)];
        let mut record = vec![0; 2 + plain.len() + TAG];
        let len = keys.write_message(plain, &mut record[2..]).expect("the record has room");
        record[..2].copy_from_slice(&(len as u16).to_le_bytes());
        self.unsent = record;
        Ok(plain.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        while !self.unsent.is_empty() {
            let sent = self.socket.write(&self.unsent)?;
            self.unsent = self.unsent.split_off(sent);
        }
        Ok(())
    }
}

impl AsFd for Sealed {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn builder(secret: &Secret) -> Builder<'_> {
    let builder = Builder::new(PROTOCOL.parse().expect("it is a Noise protocol"));
    builder.prologue(&MAGIC).and_then(|b| b.psk(0, &secret.key)).expect("each is set once")
}

/// A new socket has room for it, so this does not block.
fn send_opening(mut socket: &TcpStream, handshake: &mut HandshakeState) -> io::Result<()> {
    let mut opening = [0; OPENING];
    let (magic, message) = opening.split_at_mut(MAGIC.len());
    magic.copy_from_slice(&MAGIC);
    handshake.write_message(&[], message).map_err(|error| io::Error::other(error.to_string()))?;
    socket.write_all(&opening)
}

fn check_magic(theirs: &[u8; 4]) -> io::Result<()> {
    match *theirs {
        MAGIC => Ok(()),
        [.., version] if theirs[..3] == MAGIC[..3] => Err(invalid(&format!(
            "rank 0 speaks version {} of the start-up protocol, and this rank version {}; \
             give all ranks the same Matchwire",
            version.escape_ascii(),
            MAGIC[3].escape_ascii(),
        ))),
        _ => Err(invalid("what listens there is not Matchwire")),
    }
}

fn invalid(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, reason)
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener};

    use proptest::prelude::*;

    use super::*;
    use crate::fuzz::{Edit, config, edited, edits};

    /// Passes on the next `len` bytes, edited, and closes after them if they have changed.
    fn relay(mut from: &TcpStream, mut to: &TcpStream, len: usize, edits: Vec<Edit>) -> bool {
        let mut bytes = vec![0; len];
        from.read_exact(&mut bytes).unwrap();
        let passed = edited(bytes.clone(), edits);
        to.write_all(&passed).unwrap();
        if passed != bytes {
            to.shutdown(Shutdown::Write).unwrap();
        }
        passed.starts_with(&bytes)
    }

    fn finish<T>(mut step: impl FnMut() -> io::Result<T>) -> Option<T> {
        let blocks = |result: &io::Result<T>| {
            result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        };
        std::iter::repeat_with(&mut step).find(|result| !blocks(result))?.ok()
    }

    proptest! {
        #![proptest_config(config(200))]

        #[test]
        fn only_what_was_sent_is_accepted(message in 0..3, edits in edits()) {
            let (listener, secret) = (TcpListener::bind("127.0.0.1:0")?, Secret::new([7; 16])?);
            let [(caller, to_caller), (host, to_host)] = [(); 2].map(|()| {
                let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                // No port is left in TIME_WAIT, of which a long run would run out.
                sockopt::set_socket_linger(&near, Some(Duration::ZERO)).unwrap();
                (near, listener.accept().unwrap().0)
            });
            let (mut caller, mut host) = (Sealed::call(caller, &secret)?, Sealed::answer(host, &secret)?);
            let edits_of = |at| if at == message { edits.clone() } else { Vec::new() };

            let is_whole = relay(&to_caller, &to_host, OPENING, edits_of(0));
            prop_assert_eq!(finish(|| host.shake_hands()).is_some(), is_whole);
            if message > 0 {
                let is_whole = relay(&to_host, &to_caller, OPENING, edits_of(1));
                prop_assert_eq!(finish(|| caller.shake_hands()).is_some(), is_whole);
            }
            if message > 1 {
                caller.write_all(b"a record").and_then(|()| caller.flush())?;
                let (is_whole, mut plain) = (relay(&to_caller, &to_host, 10 + TAG, edits_of(2)), [0; 99]);
                let read = finish(|| host.read(&mut plain)).map(|len| &plain[..len]);
                prop_assert_eq!(read, is_whole.then_some(&b"a record"[..]));
            }
        }
    }
}

//! The transport that the settings ask for, for runtimes that drive it themselves.

use std::io::{self, Write};
use std::task::Poll;

use mtl_core::{
    Access, Cancel, Engine, MatchBits, Message, Mtl, Pattern, Peer, Progress, Rank, Reach, RecvBuf,
    Remote, RequestId, Result, SendBuf, SendMode, Started, Status, Token, Traffic, Window,
};

use crate::router::Router;

/// An [`Mtl`] over the back ends of this build.
pub struct Endpoint(pub(crate) Matching);

#[allow(clippy::large_enum_variant, reason = "a box would cost every message a load")]
pub(crate) enum Matching {
    InSoftware(Engine<Router>),
    #[cfg(feature = "portals")]
    ByPortals(mtl_portals::Endpoint<mtl_portals::Native>),
}

/// Prints the lines that `MATCHWIRE_STATS` asks for.
pub fn report_traffic(rank: Rank, traffic: impl IntoIterator<Item = (&'static str, Traffic)>) {
    for (backend, Traffic { sent, sent_bytes, received, received_bytes }) in traffic {
        let line = format!(
            "matchwire: rank {rank} {backend}: sent {sent} messages, {sent_bytes} bytes; \
             received {received} messages, {received_bytes} bytes\n"
        );
        // One write, so that the lines of different ranks do not mix. A closed stream is no fault.
        io::stderr().write_all(line.as_bytes()).ok();
    }
}

/// Implements each method by the same call on whichever endpoint this is.
macro_rules! delegate {
    ($(fn $name:ident(&$($mut:ident)? {$self:ident} $(, $argument:ident: $type:ty)*) -> $output:ty;)*) => {$(
        #[inline(always)]
        fn $name(&$($mut)? $self $(, $argument: $type)*) -> $output {
            match &$($mut)? $self.0 {
                Matching::InSoftware(endpoint) => endpoint.$name($($argument),*),
                #[cfg(feature = "portals")]
                Matching::ByPortals(endpoint) => endpoint.$name($($argument),*),
            }
        }
    )*};
}

impl Mtl for Endpoint {
    delegate! {
        fn address(&{self}) -> Vec<u8>;
        fn add_procs(&mut {self}, procs: &[(Peer, &[u8])]) -> Result<()>;
        fn del_procs(&mut {self}, peers: &[Peer]) -> Result<()>;
        fn finalize(&mut {self}) -> Poll<()>;
        fn isend(&mut {self}, to: Peer, bits: MatchBits, data: SendBuf, mode: SendMode, token: Token)
            -> Result<Started>;
        fn irecv(&mut {self}, pattern: Pattern, buffer: RecvBuf, token: Token) -> Result<Started>;
        fn iprobe(&mut {self}, pattern: Pattern) -> Result<Option<Status>>;
        fn improbe(&mut {self}, pattern: Pattern) -> Result<Option<(Message, Status)>>;
        fn imrecv(&mut {self}, message: Message, buffer: RecvBuf, token: Token) -> Result<Started>;
        fn cancel(&mut {self}, request: RequestId) -> Cancel;
        fn detach(&mut {self}, request: RequestId) -> bool;
        fn progress(&mut {self}) -> Progress;
        fn is_quiet(&mut {self}) -> bool;
        fn traffic(&{self}) -> Vec<(&'static str, Traffic)>;
        fn reach(&{self}, peer: Peer) -> Reach;
        fn close_window(&mut {self}, window: usize) -> Poll<()>;
        fn access(&mut {self}, peer: Peer, target: Remote, access: Access, token: Token)
            -> Option<Result<Started>>;
    }

    unsafe fn open_window(&mut self, memory: *mut [u8]) -> Option<Window> {
        // SAFETY: the caller's promise.
        unsafe {
            match &mut self.0 {
                Matching::InSoftware(endpoint) => endpoint.open_window(memory),
                #[cfg(feature = "portals")]
                Matching::ByPortals(endpoint) => endpoint.open_window(memory),
            }
        }
    }
}

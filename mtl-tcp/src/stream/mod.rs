//! Frames and puts over a stream of bytes. Nothing here knows of sockets.

mod buffer;
pub(crate) mod frame;
mod inbound;
mod outbound;
mod regions;
#[cfg(test)]
mod tests;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod trickle;

use std::io::{IoSlice, IoSliceMut};

use rustix::io::Result;

pub(crate) use self::buffer::Buffers;
pub(crate) use self::inbound::Inbound;
pub(crate) use self::outbound::Outbound;
pub(crate) use self::regions::Regions;

/// A stream that never blocks. Each call returns how many bytes it could move now, which may be
/// none. The end of the stream is the error `PIPE`, in either direction.
pub(crate) trait Pipe {
    fn read(&mut self, into: &mut [u8]) -> Result<usize>;
    fn scatter(&mut self, into: &mut [IoSliceMut<'_>]) -> Result<usize>;
    fn write(&mut self, bytes: &[u8]) -> Result<usize>;
    fn gather(&mut self, parts: &[IoSlice<'_>]) -> Result<usize>;
}

/// What all of a link's streams share.
#[derive(Default)]
pub(crate) struct Memory {
    pub buffers: Buffers,
    pub regions: Regions,
}

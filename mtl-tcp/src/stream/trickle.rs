//! A pipe in memory that moves as little as it likes.

use std::collections::VecDeque;
use std::io::{IoSlice, IoSliceMut, Read};

use rustix::io::Result;

use super::Pipe;

pub(crate) struct Trickle {
    pub bytes: VecDeque<u8>,
    /// The most that each call moves, in rotation.
    limits: VecDeque<usize>,
    pub written: u64,
}

impl Trickle {
    pub fn new(limits: Vec<usize>) -> Self {
        Self { bytes: VecDeque::new(), limits: limits.into(), written: 0 }
    }

    fn limit(&mut self) -> usize {
        self.limits.rotate_left(1);
        self.limits[0]
    }
}

impl Pipe for Trickle {
    fn read(&mut self, into: &mut [u8]) -> Result<usize> {
        self.scatter(&mut [IoSliceMut::new(into)])
    }

    fn scatter(&mut self, into: &mut [IoSliceMut<'_>]) -> Result<usize> {
        let limit = self.limit().min(self.bytes.len());
        let len = (&self.bytes.make_contiguous()[..limit]).read_vectored(into).unwrap();
        self.bytes.drain(..len);
        Ok(len)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        self.gather(&[IoSlice::new(bytes)])
    }

    fn gather(&mut self, parts: &[IoSlice<'_>]) -> Result<usize> {
        let (limit, mut len) = (self.limit(), 0);
        for part in parts {
            let part = &part[..part.len().min(limit - len)];
            self.bytes.extend(part);
            len += part.len();
        }
        self.written += len as u64;
        Ok(len)
    }
}

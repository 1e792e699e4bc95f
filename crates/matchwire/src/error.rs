//! What can go wrong in a job.

use std::time::Duration;
use std::{fmt, io};

use crate::settings::SettingsError;

/// A result whose error is this crate's.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. It shows as its message under `Debug` too, so `main` can return it.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The transport refused or failed a request.
    #[error(transparent)]
    Transport(#[from] mtl_core::Error),
    /// A one-sided operation was refused, or has failed.
    #[error(transparent)]
    OneSided(#[from] matchwire_onesided::Error),
    /// A group was not made, or a collective failed.
    #[error(transparent)]
    Collective(#[from] matchwire_collectives::Error),
    /// A map was not built, or an exchange of fields failed.
    #[error(transparent)]
    Exchange(#[from] matchwire_exchange::Error),
    /// A `MATCHWIRE_` variable is wrong.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// The ranks could not find each other.
    #[error(transparent)]
    Bootstrap(#[from] matchwire_launch::BootstrapError),
    /// A back end could not start.
    #[error("cannot open the {backend} back end: {cause}")]
    Open {
        /// The back end's name.
        backend: &'static str,
        /// What the system said.
        cause: io::Error,
    },
    /// The descriptor that wakes an event loop could not be made or set.
    #[error("cannot arrange to be woken: {0}")]
    Wake(io::Error),
    /// Nothing matched in time. The receive or probe has taken no message.
    #[error("no message came within {0:?}")]
    RecvTimeout(Duration),
    /// The send did not complete in time. It goes on from a copy, and may still be received.
    #[error("the send did not complete within {0:?}")]
    SendTimeout(Duration),
    /// A wait for one-sided operations was given up. They go on.
    #[error("the wait was given up after {0:?}")]
    Timeout(Duration),
    /// A [raw request](crate::raw::Request) is not one that this job has in flight.
    #[error("{0:#x} names no request: it has been ended, is of another kind or job, or is made up")]
    UnknownRequest(u64),
    /// A collective was asked to end early.
    #[error("a collective cannot be cancelled")]
    CancelledCollective,
    /// A tag was below zero.
    #[error("tag {0} is out of range: tags run from 0 to 2147483647")]
    NegativeTag(i32),
    /// A layout reaches outside the slice that it was given.
    #[error("{count} elements of the layout do not fit in a buffer of {len} bytes")]
    LayoutOutOfBounds {
        /// The number of elements.
        count: usize,
        /// The slice's length in bytes.
        len: usize,
    },
    /// The next message is not a whole number of the elements asked for. It can still be received.
    #[error("a message of {len} bytes is not a whole number of {element}-byte elements")]
    PartialElement {
        /// The message's length in bytes.
        len: usize,
        /// The size of one element.
        element: usize,
    },
}

impl Error {
    /// Whether a queue was full, so that the same call may succeed later.
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::OneSided(matchwire_onesided::Error::Busy))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

//! Error codes, and each thread's last message.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};

use matchwire::one_sided::OneSidedError;
use matchwire::{Error, collectives, exchange, mtl_core};

use crate::handles::bad_handle;

/// What a call returns. `mw_last_error` says more.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum mw_error {
    /// It succeeded.
    MW_OK = 0,
    /// A pointer is null, a number is out of range, or the arguments do not fit together.
    MW_ERROR_ARGUMENT = 1,
    /// A handle or a descriptor is null, freed, of another kind or job, or made up.
    MW_ERROR_HANDLE = 2,
    /// The calling thread does not hold the job, or is inside one of its callbacks.
    MW_ERROR_THREAD = 3,
    /// The call is out of turn, such as leaving with requests in flight.
    MW_ERROR_STATE = 4,
    /// The message was longer than the buffer, which holds its beginning.
    MW_ERROR_TRUNCATED = 5,
    /// The time given to `mw_set_timeout` has passed.
    MW_ERROR_TIMEOUT = 6,
    /// A queue is full, and nothing was started. Take some completions, and call again.
    MW_ERROR_BUSY = 7,
    /// A rank that the call needs has died, failed or left.
    MW_ERROR_PEER_LOST = 8,
    /// Another member's collective or exchange differs from this one, or had wrong arguments.
    MW_ERROR_MISMATCH = 9,
    /// A `MATCHWIRE_` variable is wrong.
    MW_ERROR_SETTINGS = 10,
    /// The ranks could not find each other.
    MW_ERROR_JOIN = 11,
    /// A back end has failed, or the system has refused something, or a limit has been reached.
    MW_ERROR_SYSTEM = 12,
    /// A fault in Matchwire. The job can only be left, and keeps any buffers until then.
    MW_ERROR_INTERNAL = 13,
}

use mw_error::*;

thread_local!(static LAST: RefCell<CString> = RefCell::default());

/// The message of this thread's last error, or "" if it has had none. It is valid until its next.
#[unsafe(no_mangle)]
pub extern "C" fn mw_last_error() -> *const c_char {
    LAST.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// An error whose message has been recorded. It is as small as its code, for the hot paths' sake.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failed(pub mw_error);

pub(crate) type Result<T = ()> = std::result::Result<T, Failed>;

#[cold]
pub(crate) fn fail(code: mw_error, message: impl Display) -> Failed {
    let message = CString::new(message.to_string().replace('\0', "\\0")).unwrap_or_default();
    // In a handler of `atexit` the thread's storage may be gone, and then only the code is told.
    LAST.try_with(|last| last.replace(message)).ok();
    Failed(code)
}

#[cold]
pub(crate) fn bad_argument(message: impl Display) -> Failed {
    fail(MW_ERROR_ARGUMENT, message)
}

/// Runs the body of a call, and makes a code of its error or its panic.
#[inline(always)]
pub(crate) fn guard(body: impl FnOnce() -> Result) -> mw_error {
    panic::catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || body().map_or_else(|Failed(code)| code, |()| MW_OK),
    ))
    .unwrap_or_else(panicked)
}

#[cold]
fn panicked(payload: Box<dyn Any + Send>) -> mw_error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or_default();
    fail(MW_ERROR_INTERNAL, format_args!("a fault in Matchwire: {text}")).0
}

impl<E: Into<Error>> From<E> for Failed {
    #[cold]
    #[inline(never)]
    fn from(error: E) -> Self {
        match error.into() {
            Error::UnknownRequest(handle) => bad_handle("request", handle),
            error => fail(code_of(&error), error),
        }
    }
}

pub(crate) fn code_of(error: &Error) -> mw_error {
    match error {
        Error::Transport(error)
        | Error::OneSided(OneSidedError::Transport(error))
        | Error::Collective(collectives::Error::Transport(error))
        | Error::Exchange(exchange::Error::Transport(error)) => code_of_transport(error),
        Error::OneSided(error) => match error {
            OneSidedError::Busy => MW_ERROR_BUSY,
            OneSidedError::BadDescriptor(_) | OneSidedError::Deregistered => MW_ERROR_HANDLE,
            OneSidedError::Exhausted(_) => MW_ERROR_SYSTEM,
            _ => MW_ERROR_ARGUMENT,
        },
        Error::Collective(error) => {
            use collectives::Error::*;
            match error {
                MemberFailed(_) => MW_ERROR_PEER_LOST,
                Disagreement(_) | Refused(_) => MW_ERROR_MISMATCH,
                TooManyGroups(_) => MW_ERROR_SYSTEM,
                _ => MW_ERROR_ARGUMENT,
            }
        }
        Error::Exchange(error) => {
            use exchange::Error::*;
            match error {
                MemberFailed(_) => MW_ERROR_PEER_LOST,
                Disagreement(_) | Refused(_) => MW_ERROR_MISMATCH,
                TooManyMaps | TooManyExchangers | Malformed(_) => MW_ERROR_SYSTEM,
                ForeignTransform => MW_ERROR_HANDLE,
                InFlight => MW_ERROR_STATE,
                _ => MW_ERROR_ARGUMENT,
            }
        }
        Error::CancelledCollective => MW_ERROR_ARGUMENT,
        Error::Settings(_) => MW_ERROR_SETTINGS,
        Error::Bootstrap(_) => MW_ERROR_JOIN,
        Error::RecvTimeout(_) | Error::SendTimeout(_) | Error::Timeout(_) => MW_ERROR_TIMEOUT,
        _ => MW_ERROR_SYSTEM,
    }
}

fn code_of_transport(error: &mtl_core::Error) -> mw_error {
    use mtl_core::Error::*;
    match error {
        Truncated { .. } => MW_ERROR_TRUNCATED,
        PeerLost { .. } | Unreceived(_) => MW_ERROR_PEER_LOST,
        UnknownPeer(_) | OutOfRange { .. } | ReservedBits(_) => MW_ERROR_ARGUMENT,
        BadAddress { .. } => MW_ERROR_JOIN,
        _ => MW_ERROR_SYSTEM,
    }
}

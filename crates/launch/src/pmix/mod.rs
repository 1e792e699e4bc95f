//! Start-up through PMIx, which `mpirun` and `srun --mpi=pmix` offer.

mod abi;
mod library;
mod session;
mod store;

use std::process;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use self::library::Connection;
use self::session::Session;
pub use self::store::Store;
use crate::bootstrap::check_length;
use crate::{Bootstrap, BootstrapError};

/// What all bootstraps of a process share, and that process's id.
///
/// It lasts until the process exits: once PMIx is finalized, the launcher takes the rank for
/// finished, and neither we nor MPI could start again.
static SESSION: Mutex<Option<(Session, u32)>> = Mutex::new(None);

pub(crate) struct Pmix {
    rank: u32,
    size: u32,
    /// `None` once all ranks have joined.
    join_timeout: Option<Duration>,
}

impl Pmix {
    pub fn join(library: Option<&str>, join_timeout: Duration) -> Result<Self, BootstrapError> {
        let mut shared = lock();
        let (session, _) = match &mut *shared {
            Some(opened) => opened,
            none => {
                let session = Session::new(Connection::open(library)?)?;
                // SAFETY: the handler is a function that lasts.
                unsafe { libc::atexit(leave) };
                none.insert((session, process::id()))
            }
        };
        Ok(Self { rank: session.rank, size: session.size, join_timeout: Some(join_timeout) })
    }
}

impl Bootstrap for Pmix {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<Vec<u8>>, BootstrapError> {
        check_length(mine.len())?;
        match &mut *lock() {
            Some((session, _)) => session.allgather(mine, self.join_timeout),
            None => Err(BootstrapError::Exited { rank: self.rank }),
        }
        .inspect(|_| self.join_timeout = None)
    }
}

fn lock() -> MutexGuard<'static, Option<(Session, u32)>> {
    SESSION.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn leave() {
    // An exit while another thread is in a round is as abnormal as the launcher will say. A forked
    // child has this handler too, but neither PMIx's thread nor the right to speak for the rank.
    if let Ok(mut shared) = SESSION.try_lock()
        && let Some((session, _)) = shared.take_if(|(_, owner)| *owner == process::id())
    {
        session.leave();
    }
}

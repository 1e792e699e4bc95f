//! What a rank needs from whatever started it.

use std::io;
use std::time::Duration;

/// The most bytes that one rank may give to one [`Bootstrap::allgather`].
pub const MAX_CONTRIBUTION: usize = 16 << 20;

/// A rank's place in its job, and a slow way to reach the other ranks.
///
/// All ranks make the same calls in the same order. Each call is one round.
pub trait Bootstrap {
    /// This process's rank, below [`size`](Self::size).
    fn rank(&self) -> u32;

    /// The number of ranks in the job.
    fn size(&self) -> u32;

    /// Waits for every rank, and returns what each gave, in rank order. The lengths may differ.
    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<Vec<u8>>, BootstrapError>;

    /// Waits for every rank.
    fn barrier(&mut self) -> Result<(), BootstrapError> {
        self.allgather(&[]).map(drop)
    }
}

/// Why a rank could not reach the others.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BootstrapError {
    /// A variable that the launcher sets is missing or wrong.
    #[error(
        "{name} is {value:?}, which is not {expected}; \
         start the program with `matchwire run`, which sets it"
    )]
    Variable {
        /// The variable's name.
        name: &'static str,
        /// Its value, empty if it is not set.
        value: String,
        /// What it should hold.
        expected: &'static str,
    },
    /// A rank has exited, so no round can complete.
    #[error("rank {rank} exited while other ranks were waiting for it")]
    Exited {
        /// The first rank that exited.
        rank: u32,
    },
    /// Some ranks did not join in time.
    #[error("{} did not join the job within {timeout:?}", name_ranks(ranks))]
    TimedOut {
        /// The ranks that had not arrived, in order.
        ranks: Vec<u32>,
        /// How long the others waited.
        timeout: Duration,
    },
    /// Two processes are in one round under the same rank.
    #[error("two processes are joining the job as rank {rank}")]
    Duplicate {
        /// The rank that both claim.
        rank: u32,
    },
    /// A contribution is longer than [`MAX_CONTRIBUTION`].
    #[error("cannot give {len} bytes to an allgather at start-up; the limit is {MAX_CONTRIBUTION}")]
    TooLong {
        /// Its length.
        len: usize,
    },
    /// The launcher is gone, belongs to another user or speaks another protocol.
    #[error("cannot talk to the launcher: {0}")]
    Launcher(io::Error),
}

fn name_ranks(ranks: &[u32]) -> String {
    const SHOWN: usize = 16;
    let shown = ranks.iter().take(SHOWN).map(u32::to_string).collect::<Vec<_>>().join(", ");
    match ranks.len() {
        1 => format!("rank {shown}"),
        ..=SHOWN => format!("ranks {shown}"),
        all => format!("ranks {shown} and {} more", all - SHOWN),
    }
}

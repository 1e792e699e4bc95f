//! Ranks that sleep in tokio until they have a message. Rank 0 asks each of the others for the square
//! of a number, a few times a second, and then each says how much processor time it has used.
//!
//! ```sh
//! cargo build --release -p matchwire --example event_loop
//! matchwire run -n 4 target/release/examples/event_loop
//! ```

use std::error::Error;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use matchwire::{Job, Rank, Tag};
use rustix::time::{ClockId, clock_gettime};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

const ROUNDS: u64 = 5;
const PAUSE: Duration = Duration::from_millis(200);

struct Mailbox {
    job: Job,
    wake: AsyncFd<OwnedFd>,
}

impl Mailbox {
    async fn recv(&self, from: Rank) -> Result<u64, Box<dyn Error>> {
        while self.job.world().try_probe(from, Tag(0))?.is_none() {
            if self.job.may_sleep()? {
                self.wake.readable().await?.clear_ready();
            }
        }
        let mut number = [0];
        self.job.world().recv(from, Tag(0), &mut number)?;
        Ok(number[0])
    }
}

async fn run() -> Result<(), Box<dyn Error>> {
    let job = matchwire::join()?;
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it lives.
    let wake = unsafe { AsyncFd::register_with_interest(job.wake_fd()?, Interest::READABLE) }?;
    let mailbox = Mailbox { job, wake };
    let (world, me) = (mailbox.job.world(), mailbox.job.rank());

    let (start, used_before) = (Instant::now(), processor_time());
    for round in 0..ROUNDS {
        if me == Rank(0) {
            tokio::time::sleep(PAUSE).await;
            for other in (1..mailbox.job.size()).map(Rank) {
                world.send(other, Tag(0), &[round])?;
                assert_eq!(mailbox.recv(other).await?, round * round);
            }
        } else {
            let number = mailbox.recv(Rank(0)).await?;
            world.send(Rank(0), Tag(0), &[number * number])?;
        }
    }
    println!("rank {me} ran for {:.1?} of {:.1?}", processor_time() - used_before, start.elapsed());
    Ok(())
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("it is not negative")
}

fn main() -> Result<(), Box<dyn Error>> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run())
}

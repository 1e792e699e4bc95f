//! Passes a counter around the ranks: `matchwire run -n 4 target/debug/examples/ring`.

use matchwire::{Rank, Tag};

fn main() -> matchwire::Result<()> {
    let job = matchwire::join()?;
    let (world, Rank(rank), size) = (job.world(), job.rank(), job.size());
    let (next, previous) = (Rank((rank + 1) % size), Rank((rank + size - 1) % size));
    let mut hops = [0_u32];
    if rank != 0 {
        world.recv(previous, Tag(0), &mut hops)?;
    }
    world.send(next, Tag(0), &[hops[0] + 1])?;
    if rank == 0 {
        world.recv(previous, Tag(0), &mut hops)?;
        println!("the counter came back after {} hops", hops[0]);
    }
    Ok(())
}

//! Matchwire as Open MPI components: one shared object, linked under the name of each.
//!
//! `mtl` serves Open MPI's `cm` PML, `pml` takes that layer's place, which is faster, and `coll`
//! serves collectives beside either. All three are thin adapters on the process's one `Transport`.
//! All that depends on Open MPI's structures is in `ompi`. The object links against no part of Open
//! MPI, so any version can load it and be told if it is not served.

mod channels;
mod coll;
mod component;
mod exclusive;
mod mtl;
mod ompi;
mod pml;
mod procs;
mod running;
mod transport;

/// Says why, since the error code that Open MPI passes on does not.
#[cold]
fn complain(cause: impl std::fmt::Display) {
    // One write, so that the lines of different ranks do not mix. A closed stream is no fault.
    std::io::Write::write_all(&mut std::io::stderr(), format!("matchwire: {cause}\n").as_bytes())
        .ok();
}

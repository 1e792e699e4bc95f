//! The transport that the settings ask for, for runtimes that drive it themselves.

use std::io::{self, Write};

use matchwire_launch::Bootstrap;
use mtl_core::{Engine, EngineConfig, Mtl, Peer, Rank, Traffic};

use tracing_subscriber::prelude::*;

use crate::{AnyLink, Backend, Result, Settings};

/// An [`Mtl`] over the back ends of this build.
pub type Endpoint = Engine<AnyLink>;

/// An endpoint for a job of `size` ranks, with no peers yet.
pub fn open_endpoint(settings: &Settings, size: u32) -> Result<Endpoint> {
    if let Some(filter) = settings.log.clone() {
        let to_stderr = tracing_subscriber::fmt::layer().with_writer(io::stderr);
        // A program that has a subscriber of its own keeps it.
        tracing_subscriber::registry().with(to_stderr).with(filter).try_init().ok();
    }
    let link = AnyLink::open(settings.backend.unwrap_or(Backend::Shm), settings, size)?;
    Ok(Engine::new(
        link,
        EngineConfig { unexpected_budget: settings.unexpected_budget, expected_peers: size },
    ))
}

/// An endpoint that has every rank of the job as the peer of that number. All ranks must call it.
pub fn join_endpoint(settings: &Settings, bootstrap: &mut dyn Bootstrap) -> Result<Endpoint> {
    let mut endpoint = open_endpoint(settings, bootstrap.size())?;
    let addresses = bootstrap.allgather(&endpoint.address())?;
    let procs: Vec<_> = (0..).map(Peer).zip(addresses.iter().map(Vec::as_slice)).collect();
    endpoint.add_procs(&procs)?;
    Ok(endpoint)
}

/// Prints the lines that `MATCHWIRE_STATS` asks for.
pub fn report_traffic(rank: Rank, endpoint: &impl Mtl) {
    for (backend, Traffic { sent, sent_bytes, received, received_bytes }) in endpoint.traffic() {
        let line = format!(
            "matchwire: rank {rank} {backend}: sent {sent} messages, {sent_bytes} bytes; \
             received {received} messages, {received_bytes} bytes\n"
        );
        // One write, so that the lines of different ranks do not mix. A closed stream is no fault.
        io::stderr().write_all(line.as_bytes()).ok();
    }
}

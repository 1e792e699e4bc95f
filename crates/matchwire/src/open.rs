//! Opens the back ends that the settings and the job call for.

use std::io;

use matchwire_host::HostId;
use matchwire_launch::Bootstrap;
use mtl_core::{Engine, EngineConfig, Mtl, Peer, Rank};
use mtl_shm::ShmLink;
use mtl_tcp::{TcpConfig, TcpLink};
use tracing_subscriber::prelude::*;

use crate::endpoint::Matching;
use crate::router::{Network, Router};
use crate::{Backend, Endpoint, Result, Settings};

/// What an endpoint has to know of its job before it has peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JobShape {
    /// The number of ranks.
    pub size: u32,
    /// If not, nothing listens to the network until a peer on another host is added, and that
    /// peer is reached by TCP.
    pub spans_hosts: bool,
}

impl JobShape {
    /// Asks the other ranks where they are. All ranks must call it.
    pub fn of(bootstrap: &mut dyn Bootstrap) -> Result<Self> {
        // A rank that cannot tell reports that as it opens its endpoint.
        let here = HostId::here().map_or([0; 16], |host| host.0);
        let spans_hosts = bootstrap.allgather(&here)?.iter().any(|host| *host != here);
        Ok(Self { size: bootstrap.size(), spans_hosts })
    }
}

/// An endpoint that has every rank of the job as the peer of that number. All ranks must call it.
pub fn join_endpoint(settings: &Settings, bootstrap: &mut dyn Bootstrap) -> Result<Endpoint> {
    let mut endpoint = open_endpoint(settings, JobShape::of(bootstrap)?)?;
    endpoint.report_as(Rank(bootstrap.rank()), None);
    let addresses = bootstrap.allgather(&endpoint.address())?;
    let procs: Vec<_> = (0..).map(Peer).zip(addresses.iter().map(Vec::as_slice)).collect();
    endpoint.add_procs(&procs)?;
    Ok(endpoint)
}

/// An endpoint with no peers yet.
pub fn open_endpoint(settings: &Settings, job: JobShape) -> Result<Endpoint> {
    if let Some(filter) = settings.log.clone() {
        let to_stderr = tracing_subscriber::fmt::layer().with_writer(io::stderr);
        // A program that has a subscriber of its own keeps it.
        tracing_subscriber::registry().with(to_stderr).with(filter).try_init().ok();
    }
    if let Some(signal) = settings.report_signal {
        crate::report::listen(signal);
    }
    if settings.backends.contains(&Backend::Portals) {
        return open_portals(settings).map_err(|cause| Backend::Portals.cannot_open(cause));
    }
    let shm = ShmLink::open(settings.shm).map_err(|cause| Backend::Shm.cannot_open(cause))?;
    let offers_shm = settings.backends.is_empty() || settings.backends.contains(&Backend::Shm);
    let router = Router::new(shm, offers_shm, open_network(settings, job)?);
    let config =
        EngineConfig { unexpected_budget: settings.unexpected_budget, expected_peers: job.size };
    Ok(Endpoint::new(Matching::InSoftware(Engine::new(router, config))))
}

fn open_network(settings: &Settings, job: JobShape) -> Result<Network> {
    let (mut network, is_auto) = (Network::default(), settings.backends.is_empty());
    // Verbs pins memory and listens from the start, which a job on one host has no use for.
    let tried = [(Backend::Verbs, job.spans_hosts), (Backend::Tcp, true)];
    for (backend, is_tried) in tried {
        if !(settings.backends.contains(&backend) || is_auto && is_tried) {
            continue;
        }
        let opened = match backend {
            #[cfg(feature = "verbs")]
            Backend::Verbs => mtl_verbs::VerbsLink::open(&settings.verbs, job.size)
                .map(|link| network.verbs = Some(link)),
            Backend::Tcp => {
                let config = TcpConfig { spans_hosts: job.spans_hosts, ..settings.tcp.clone() };
                TcpLink::open(&config).map(|link| network.tcp = Some(link))
            }
            _ => Err(backend.lacking()),
        };
        let Err(error) = opened.map_err(|cause| backend.cannot_open(cause)) else { continue };
        if !is_auto || is_insisted_on(backend, settings, job) {
            return Err(error);
        }
        tracing::info!(%error, "passed over");
        network.passed_over.push(error.to_string());
    }
    Ok(network)
}

/// Whether the job needs a back end, or the user has said how it is to be used.
fn is_insisted_on(backend: Backend, settings: &Settings, job: JobShape) -> bool {
    let has_given = |names: &[&str]| {
        settings.given.iter().any(|given| names.iter().any(|it| given.starts_with(it)))
    };
    match backend {
        Backend::Tcp => job.spans_hosts || has_given(&["MATCHWIRE_TCP_"]),
        _ => has_given(&[
            "MATCHWIRE_VERBS_DEVICE",
            "MATCHWIRE_VERBS_PORT",
            "MATCHWIRE_VERBS_GID_INDEX",
        ]),
    }
}

#[cfg(feature = "portals")]
fn open_portals(settings: &Settings) -> io::Result<Endpoint> {
    let endpoint = mtl_portals::Endpoint::open(&settings.portals, settings.unexpected_budget)?;
    Ok(Endpoint::new(Matching::ByPortals(endpoint)))
}

#[cfg(not(feature = "portals"))]
fn open_portals(_: &Settings) -> io::Result<Endpoint> {
    Err(Backend::Portals.lacking())
}

//! The link's settings.

use std::time::Duration;

/// The settings of a [`VerbsLink`](crate::VerbsLink). `None` leaves a choice to the link.
#[derive(Clone, Debug)]
pub struct VerbsConfig {
    /// A device's name, such as `mlx5_0`.
    pub device: Option<String>,
    /// A port of the device, from 1.
    pub port: Option<u8>,
    /// An index in the port's table of GIDs.
    pub gid_index: Option<u8>,
    /// How connections are made.
    pub connect: Option<Connect>,
    /// How long a peer that is being connected to may give no sign of life.
    pub connect_timeout: Duration,
    /// How long a connected peer's card may leave work unacknowledged; at least 2 s.
    pub dead_host_timeout: Duration,
    /// The longest message that is sent without waiting for its receive.
    pub eager_limit: usize,
}

impl Default for VerbsConfig {
    fn default() -> Self {
        Self {
            device: None,
            port: None,
            gid_index: None,
            connect: None,
            connect_timeout: Duration::from_secs(30),
            dead_host_timeout: Duration::from_secs(10),
            eager_limit: 16 << 10,
        }
    }
}

/// A way of making connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Connect {
    /// By datagrams between GIDs, which needs no IP address. iWARP has no datagrams.
    Gid,
    /// Through rdma_cm, where the kernel tells a dead peer from a busy one at once.
    Cm,
}

//! What differs between the series of Open MPI.

use std::ffi::{CStr, c_int};

use super::abi::ProcName;

/// The name that addresses are published under.
pub const ADDRESS_KEY: &CStr = c"mtl.matchwire";

pub struct Series {
    /// The size of each class that we rely on, by its name.
    pub sizes: Vec<(&'static str, usize)>,
    pub communicator: CommunicatorFields,
    pub convertor_size: usize,
    /// Where `opal_process_info_t` counts the job's other ranks on this host.
    pub local_peers: usize,
    pub pml: PmlLayout,
    /// The only version of the coll framework whose components it takes.
    pub coll_version: [c_int; 3],
    pub modex: Box<dyn Modex>,
}

/// Offsets in `ompi_communicator_t`.
pub struct CommunicatorFields {
    /// The context, and after it the rank.
    pub context: usize,
    /// The local group, and after it the remote one.
    pub groups: usize,
    pub collectives: usize,
}

/// Which entry the PML's table has besides those of every series.
#[derive(Clone, Copy)]
pub enum PmlLayout {
    WithCheckpoint,
    WithRevoke,
}

/// Open MPI's exchange of addresses.
pub trait Modex {
    fn publish(&self, address: &[u8]) -> Result<(), String>;
    fn fetch(&self, name: ProcName) -> Result<Vec<u8>, String>;
}

//! Open MPI 5.0, built with fault tolerance, as it is by default.

use std::ffi::c_int;

use libloading::os::unix::Library;
use matchwire_launch::PmixStore;

use super::abi::{ProcName, SUCCESS};
use super::identity::class_size;
use super::library::find;
use super::modules::Component;
use super::series::{ADDRESS_KEY, CommunicatorFields, Modex, PmlLayout, Series};

/// The size of a communicator before 5.0.7, and what that release added ahead of its groups.
const EARLY_COMMUNICATOR: usize = 368;
const ADDED_TO_COMMUNICATOR: usize = 16;

pub fn series(library: &Library) -> Result<Series, String> {
    check_features(library)?;
    let is_early = class_size(library, "ompi_communicator_t")? == EARLY_COMMUNICATOR;
    let added = if is_early { 0 } else { ADDED_TO_COMMUNICATOR };
    // SAFETY: Open MPI stays loaded, and declares the function so.
    let modex = unsafe {
        Pmix {
            store: PmixStore::of(library).map_err(|error| error.to_string())?,
            namespace_of: find(library, "opal_pmix_convert_jobid")?,
        }
    };
    Ok(Series {
        sizes: vec![("ompi_communicator_t", EARLY_COMMUNICATOR + added), ("ompi_group_t", 80)],
        communicator: CommunicatorFields {
            context: 216,
            groups: 248 + added,
            collectives: 328 + added,
        },
        convertor_size: 280,
        local_peers: 304,
        pml: PmlLayout::WithRevoke,
        coll_version: [2, 4, 0],
        modex: Box::new(modex),
    })
}

/// Refuses a job that may count on what the components lack.
fn check_features(library: &Library) -> Result<(), String> {
    // SAFETY: a flag and a component, which are set before any PML is opened.
    let (tolerates_faults, accelerator) = unsafe {
        let accelerator: *const Component<()> =
            find(library, "opal_accelerator_base_selected_component")?;
        (*find::<*const bool>(library, "ompi_ftmpi_enabled")?, (*accelerator).name())
    };
    match &*accelerator {
        _ if tolerates_faults => Err("fault tolerance (--with-ft) is not supported".into()),
        "" | "null" => Ok(()),
        device => Err(format!(
            "buffers in {device} memory are not supported; \
             if the program passes none to MPI, run it with --mca accelerator null"
        )),
    }
}

struct Pmix {
    store: PmixStore,
    namespace_of: unsafe extern "C" fn(&mut [u8; 256], u32) -> c_int,
}

impl Modex for Pmix {
    fn publish(&self, address: &[u8]) -> Result<(), String> {
        self.store.put(ADDRESS_KEY, address).map_err(|error| error.to_string())
    }

    fn fetch(&self, name: ProcName) -> Result<Vec<u8>, String> {
        let mut namespace = [0; 256];
        // SAFETY: it fills in a `pmix_nspace_t`.
        if unsafe { (self.namespace_of)(&mut namespace, name.job) } != SUCCESS {
            return Err("Open MPI does not know its job".into());
        }
        let found = self.store.fetch(namespace, name.rank, ADDRESS_KEY);
        found.map_err(|error| error.to_string())?.ok_or("PMIx has none".into())
    }
}

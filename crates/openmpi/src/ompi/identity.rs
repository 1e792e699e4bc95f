//! Checks that an Open MPI is one whose structures we know.

use std::ffi::{CStr, c_char, c_int};

use libloading::os::unix::Library;

use super::abi::*;
use super::library::find;
use super::modules::COLL_MODULE_ROOM;
use super::series::Series;
use super::{v4_1, v5_0};

const SUPPORTED: &str = "the series supported are 4.1 and 5.0";
/// `MPI_MAX_LIBRARY_VERSION_STRING` is 256; the rest is for whoever else may have this soname.
const VERSION_ROOM: usize = 8192;

pub fn version(library: &Library) -> Result<String, String> {
    let mut text = [0_u8; VERSION_ROOM];
    // SAFETY: MPI gives the function this type, and lets it be called before `MPI_Init`.
    unsafe {
        let get: unsafe extern "C" fn(*mut c_char, &mut c_int) -> c_int =
            find(library, "PMPI_Get_library_version")?;
        get(text.as_mut_ptr().cast(), &mut 0);
    }
    let text =
        CStr::from_bytes_until_nul(&text).map_err(|error| error.to_string())?.to_string_lossy();
    Ok(text.split(',').next().unwrap_or_default().to_owned())
}

pub fn class_size(library: &Library, name: &str) -> Result<usize, String> {
    // SAFETY: a symbol with this suffix is a class, laid out alike in all builds of these series.
    Ok(unsafe { (*find::<*const Class>(library, &format!("{name}_class"))?).size })
}

pub fn identify(library: &Library, version: &str) -> Result<Series, String> {
    let numbers: Vec<_> = version.trim_start_matches("Open MPI v").split('.').collect();
    let series = match numbers[..] {
        ["4", "1", ..] => v4_1::series(library)?,
        ["5", "0", ..] => v5_0::series(library)?,
        _ => return Err(SUPPORTED.into()),
    };
    let common = [
        ("opal_convertor_t", series.convertor_size),
        ("opal_mutex_t", 64),
        ("ompi_datatype_t", size_of::<Datatype>()),
        ("ompi_message_t", size_of::<MpiMessage>()),
        ("ompi_request_t", size_of::<Request>()),
    ];
    let misfit = |name, theirs, ours| {
        format!(
            "its {name} has {theirs} bytes, not {ours}; {SUPPORTED}, \
             in their default layouts: debugging changes those, and so does CUDA in 4.1"
        )
    };
    for &(name, ours) in common.iter().chain(&series.sizes) {
        let theirs = class_size(library, name)?;
        if theirs != ours {
            return Err(misfit(name, theirs, ours));
        }
    }
    match class_size(library, "mca_coll_base_module_t")? {
        ..=COLL_MODULE_ROOM => Ok(series),
        theirs => Err(misfit("mca_coll_base_module_t", theirs, COLL_MODULE_ROOM)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_series_are_declined_before_anything_is_read() {
        for version in
            ["Open MPI v4.0.7", "Open MPI v4.10.0", "Open MPI v5.1.0", "Open MPI v6.0.0a1", ""]
        {
            assert_eq!(identify(&Library::this(), version).err().as_deref(), Some(SUPPORTED));
        }
    }
}

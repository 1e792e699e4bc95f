//! Open MPI 4.1.

use std::ffi::{c_char, c_int, c_void};
use std::{ptr, slice};

use libloading::os::unix::Library;

use super::abi::{Object, Opaque, ProcName, SUCCESS};
use super::library::find;
use super::series::{ADDRESS_KEY, CommunicatorFields, Modex, PmlLayout, Series};

pub const COMMUNICATOR: CommunicatorFields =
    CommunicatorFields { context: 224, groups: 248, collectives: 336 };
pub const LOCAL_PEERS: usize = 24;
pub const VALUE_BYTES: u8 = 20;
pub const SCOPE_GLOBAL: c_int = 3;

pub fn series(library: &Library) -> Result<Series, String> {
    Ok(Series {
        sizes: vec![
            ("ompi_communicator_t", 352),
            ("ompi_group_t", 72),
            ("opal_value_t", size_of::<Value>()),
        ],
        communicator: COMMUNICATOR,
        convertor_size: 264,
        local_peers: LOCAL_PEERS,
        pml: PmlLayout::WithCheckpoint,
        coll_version: [2, 0, 0],
        // SAFETY: the symbol is the table of the PMIx component in use.
        modex: Box::new(unsafe { find::<*const Pmix>(library, "opal_pmix") }?),
    })
}

/// `opal_value_t`, holding bytes.
#[repr(C)]
pub struct Value {
    item: [u64; 5],
    pub key: *const c_char,
    pub kind: u8,
    pub len: ValueLen,
    pub bytes: *const u8,
    rest: [u64; 8],
}

#[repr(C, align(8))]
pub struct ValueLen(i32);

/// The start of `opal_pmix_base_module_t`.
#[repr(C)]
pub struct Pmix {
    _head: Opaque<64>,
    pub put: unsafe extern "C" fn(c_int, *mut Value) -> c_int,
    pub get: unsafe extern "C" fn(&ProcName, *const c_char, *mut c_void, &mut *mut Value) -> c_int,
}

impl Modex for *const Pmix {
    fn publish(&self, address: &[u8]) -> Result<(), String> {
        let mut value = Value {
            item: [0; 5],
            key: ADDRESS_KEY.as_ptr(),
            kind: VALUE_BYTES,
            len: ValueLen(address.len().try_into().expect("an address is short")),
            bytes: address.as_ptr(),
            rest: [0; 8],
        };
        // SAFETY: `put` reads the key, the kind and the bytes, and copies them.
        match unsafe { ((**self).put)(SCOPE_GLOBAL, &mut value) } {
            SUCCESS => Ok(()),
            code => Err(format!("error {code}")),
        }
    }

    fn fetch(&self, name: ProcName) -> Result<Vec<u8>, String> {
        let mut value = ptr::null_mut();
        // SAFETY: on success `get` hands over a value, which for our key holds what `publish` gave.
        unsafe {
            let code = ((**self).get)(&name, ADDRESS_KEY.as_ptr(), ptr::null_mut(), &mut value);
            if code != SUCCESS || value.is_null() {
                return Err(format!("error {code}"));
            }
            let bytes = slice::from_raw_parts((*value).bytes, (*value).len.0 as usize).to_vec();
            Object::release(value.cast());
            Ok(bytes)
        }
    }
}

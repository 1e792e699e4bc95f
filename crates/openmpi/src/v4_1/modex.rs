//! Open MPI's exchange of addresses.

use std::ffi::CStr;
use std::{ptr, slice};

use super::abi::*;
use super::library::symbols;

const KEY: &CStr = c"mtl.matchwire";

pub fn publish(bytes: &[u8]) -> Result<(), String> {
    let len = ValueLen(bytes.len().try_into().expect("an address is short"));
    let mut value = Value {
        item: [0; 5],
        key: KEY.as_ptr(),
        kind: VALUE_BYTES,
        len,
        bytes: bytes.as_ptr(),
        rest: [0; 8],
    };
    // SAFETY: `put` reads the key, the kind and the bytes, and copies them.
    match unsafe { ((*symbols().pmix).put)(SCOPE_GLOBAL, &mut value) } {
        SUCCESS => Ok(()),
        code => Err(format!("Open MPI could not publish this rank's address (error {code})")),
    }
}

pub fn fetch(name: ProcName) -> Result<Vec<u8>, String> {
    let mut value = ptr::null_mut();
    // SAFETY: on success `get` hands over a value, which for our key holds what `publish` gave.
    unsafe {
        let code = ((*symbols().pmix).get)(&name, KEY.as_ptr(), ptr::null_mut(), &mut value);
        if code != SUCCESS || value.is_null() {
            return Err(format!(
                "{name} is not using Matchwire: it published no address (error {code})"
            ));
        }
        let bytes = slice::from_raw_parts((*value).bytes, (*value).len.0 as usize).to_vec();
        Object::release(value.cast());
        Ok(bytes)
    }
}

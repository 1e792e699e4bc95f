//! PMIx's store of keys and values.

use std::ffi::CStr;
use std::{ptr, slice};

use libloading::os::unix::Library;

use super::abi::{self, ByteObject, Data, Info, Proc, Status, Value};
use crate::BootstrapError;

/// The values that processes publish, through a PMIx that somebody has initialized.
pub struct Store {
    put: abi::Put,
    get: abi::Get,
    error_string: abi::ErrorString,
}

impl Store {
    /// The store of `library`, which is PMIx or is linked with it.
    ///
    /// # Safety
    ///
    /// The library must stay loaded while the store is used.
    pub unsafe fn of(library: &Library) -> Result<Self, libloading::Error> {
        // SAFETY: each has the type that the header gives the function.
        unsafe {
            Ok(Self {
                put: *library.get(b"PMIx_Put")?,
                get: *library.get(b"PMIx_Get")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            })
        }
    }

    /// Makes `bytes` this rank's value of `key`, for all ranks to fetch once it is committed.
    pub fn put(&self, key: &CStr, bytes: &[u8]) -> Result<(), BootstrapError> {
        let bo = ByteObject { bytes: bytes.as_ptr().cast_mut(), size: bytes.len() };
        let mut value = Value { kind: abi::BYTE_OBJECT, data: Data { bo } };
        // SAFETY: PMIx copies the key and the value, and changes neither.
        self.check("PMIx_Put", unsafe { (self.put)(abi::SCOPE_GLOBAL, key.as_ptr(), &mut value) })
    }

    /// What `rank` of a namespace has published as `key`, if it has.
    pub fn fetch(
        &self,
        nspace: [u8; 256],
        rank: u32,
        key: &CStr,
    ) -> Result<Option<Vec<u8>>, BootstrapError> {
        self.bytes(Proc { nspace, rank }, key, &[])
    }

    pub(super) fn bytes(
        &self,
        proc: Proc,
        key: &CStr,
        directives: &[Info],
    ) -> Result<Option<Vec<u8>>, BootstrapError> {
        let Some(value) = self.get(proc, key, directives, abi::BYTE_OBJECT)? else {
            return Ok(None);
        };
        // SAFETY: the kind says which member it holds. The bytes are ours, and are from `malloc`.
        unsafe {
            let ByteObject { bytes, size } = value.data.bo;
            let copy = if bytes.is_null() {
                Vec::new()
            } else {
                slice::from_raw_parts(bytes, size).to_vec()
            };
            libc::free(bytes.cast());
            Ok(Some(copy))
        }
    }

    pub(super) fn check(&self, function: &str, status: Status) -> Result<(), BootstrapError> {
        if status == abi::SUCCESS {
            return Ok(());
        }
        // SAFETY: it gives a static string for any number.
        let reason = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        Err(BootstrapError::Pmix(format!("{function} failed with {reason}")))
    }

    /// The caller owns what the value points to.
    pub(super) fn get(
        &self,
        proc: Proc,
        key: &CStr,
        directives: &[Info],
        kind: u16,
    ) -> Result<Option<Value>, BootstrapError> {
        let mut answer = ptr::null_mut();
        let info = directives.first().map_or(ptr::null(), |_| directives.as_ptr());
        // SAFETY: a name, a key, the directives, and room for the answer.
        let status =
            unsafe { (self.get)(&proc, key.as_ptr(), info, directives.len(), &mut answer) };
        if matches!(status, abi::ERR_NOT_FOUND | abi::ERR_TIMEOUT) {
            return Ok(None);
        }
        self.check("PMIx_Get", status)?;
        // SAFETY: on success it is a value from `malloc`, which is ours to free.
        let value = unsafe {
            let value = (!answer.is_null()).then(|| answer.read());
            libc::free(answer.cast());
            value
        };
        let wrong = || BootstrapError::Pmix(format!("the value of {key:?} has the wrong type"));
        value.filter(|value| value.kind == kind).ok_or_else(wrong).map(Some)
    }
}

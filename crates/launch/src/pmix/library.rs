//! Safe calls into `libpmix`.

use std::ffi::{CStr, CString, c_void};
use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::mpsc::{self, Receiver, Sender};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use super::Store;
use super::abi::{self, Data, Info, Proc, Published, Status, Value};
use crate::BootstrapError;

/// If an MPI library has loaded one of this name, we get the same one, and share its connection.
const SONAME: &str = "libpmix.so.2";

/// This process's connection to its PMIx server.
pub(super) struct Connection {
    me: Proc,
    finalize: abi::Finalize,
    pub store: Store,
    commit: abi::Commit,
    fence_nb: abi::FenceNb,
    get_nb: abi::GetNb,
    publish: abi::Publish,
    lookup: abi::Lookup,
}

impl Connection {
    pub fn open(path: Option<&str>) -> Result<Self, BootstrapError> {
        let unusable = |error| {
            BootstrapError::Pmix(format!(
                "{error}; install the PMIx library (Debian's libpmix2), or give the path of the \
                 launcher's {SONAME} in MATCHWIRE_PMIX_LIBRARY"
            ))
        };
        // SAFETY: PMIx's initializers ask nothing of us. Its plug-ins need its symbols.
        let library =
            unsafe { Library::open(Some(path.unwrap_or(SONAME)), RTLD_NOW | RTLD_GLOBAL) };
        // Its thread runs until the process exits.
        let library = &*Box::leak(Box::new(library.map_err(unusable)?));
        macro_rules! function {
            ($name:literal) => {
                // SAFETY: each use has the type that the header gives the function.
                *unsafe { library.get($name) }.map_err(unusable)?
            };
        }
        let init: abi::Init = function!(b"PMIx_Init");
        let mut connection = ManuallyDrop::new(Self {
            me: Proc { nspace: [0; 256], rank: 0 },
            finalize: function!(b"PMIx_Finalize"),
            // SAFETY: the library has been leaked.
            store: unsafe { Store::of(library) }.map_err(unusable)?,
            commit: function!(b"PMIx_Commit"),
            fence_nb: function!(b"PMIx_Fence_nb"),
            get_nb: function!(b"PMIx_Get_nb"),
            publish: function!(b"PMIx_Publish"),
            lookup: function!(b"PMIx_Lookup"),
        });
        // SAFETY: room for the answer, and no directives.
        let status = unsafe { init(&mut connection.me, ptr::null_mut(), 0) };
        connection.store.check("PMIx_Init", status)?;
        Ok(ManuallyDrop::into_inner(connection))
    }

    pub fn rank(&self) -> u32 {
        self.me.rank
    }

    pub fn size(&self) -> Result<u32, BootstrapError> {
        let value = self.store.get(
            Proc { rank: abi::RANK_WILDCARD, ..self.me },
            abi::JOB_SIZE,
            &[],
            abi::UINT32,
        )?;
        let value = value.ok_or_else(|| BootstrapError::Pmix("the job has no size".into()))?;
        // SAFETY: the kind says which member it holds.
        Ok(unsafe { value.data.uint32 })
    }

    pub fn commit(&self) -> Result<(), BootstrapError> {
        // SAFETY: PMIx is initialized.
        self.store.check("PMIx_Commit", unsafe { (self.commit)() })
    }

    /// `None` if the rank has not published it.
    pub fn fetch(
        &self,
        rank: u32,
        key: &CStr,
        directives: &[Info],
    ) -> Result<Option<Vec<u8>>, BootstrapError> {
        self.store.bytes(Proc { rank, ..self.me }, key, directives)
    }

    /// Posts a number where every host can look for it, if the launcher has such a place. The
    /// first under a key stays.
    pub fn post(&self, key: &CStr, number: u32) {
        let value = Value { kind: abi::UINT32, data: Data { uint32: number } };
        // SAFETY: one entry, which PMIx copies.
        unsafe { (self.publish)(&Info::new(&self.job_key(key), value), 1) };
    }

    /// What some rank has posted. It does not wait for one to.
    pub fn posted(&self, key: &CStr) -> Option<u32> {
        let Info { key, value, .. } =
            Info::new(&self.job_key(key), Value { kind: 0, data: Data { uint32: 0 } });
        let mut entry = Published { proc: self.me, key, value };
        // SAFETY: room for one answer, and no directives. The kind says which member it holds.
        unsafe {
            let is_found = (self.lookup)(&mut entry, 1, ptr::null(), 0) == abi::SUCCESS;
            (is_found && entry.value.kind == abi::UINT32).then_some(entry.value.data.uint32)
        }
    }

    /// All jobs of a session post to one place.
    fn job_key(&self, key: &CStr) -> CString {
        let job = CStr::from_bytes_until_nul(&self.me.nspace).unwrap_or_default();
        CString::new([key.to_bytes(), b".", job.to_bytes()].concat()).expect("it has no zero byte")
    }

    /// Enters a barrier of all ranks, which also brings what they have published to this host.
    /// Its status arrives in the channel.
    pub fn start_fence(&self) -> Receiver<Status> {
        unsafe extern "C" fn done(status: Status, sender: *mut c_void) {
            // SAFETY: it is the box from below, and PMIx calls back once.
            _ = unsafe { Box::from_raw(sender.cast::<Sender<Status>>()) }.send(status);
        }
        let (sender, receiver) = mpsc::channel::<Status>();
        let sender = Box::into_raw(Box::new(sender)).cast();
        let directive = Info::flag(abi::COLLECT_DATA);
        // SAFETY: no list of processes means all. A client packs the directive before it returns,
        // and calls back only if it returns success.
        unsafe {
            match (self.fence_nb)(ptr::null(), 0, &directive, 1, done, sender) {
                abi::SUCCESS => {}
                abi::OPERATION_SUCCEEDED => done(abi::SUCCESS, sender),
                failure => done(failure, sender),
            }
        }
        receiver
    }

    /// Sends `rank` to `found` if and when it turns out to have published `key`.
    pub fn look_for(&self, rank: u32, key: &CStr, found: Sender<u32>) {
        /// PMIx reads the name and the key until it calls back, which may be never.
        struct Search(Proc, Box<CStr>, Sender<u32>);
        unsafe extern "C" fn done(status: Status, _: *mut Value, search: *mut c_void) {
            // SAFETY: it is the box from below, and PMIx calls back once.
            let search = unsafe { Box::from_raw(search.cast::<Search>()) };
            if status == abi::SUCCESS {
                _ = search.2.send(search.0.rank);
            }
        }
        let search = Box::into_raw(Box::new(Search(Proc { rank, ..self.me }, key.into(), found)));
        // SAFETY: the box lasts until the callback, which comes only if the call succeeds.
        unsafe {
            let (proc, key) = (&raw const (*search).0, (*search).1.as_ptr());
            if (self.get_nb)(proc, key, ptr::null(), 0, done, search.cast()) != abi::SUCCESS {
                drop(Box::from_raw(search));
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: it matches one successful `PMIx_Init`, and PMIx counts its users.
        unsafe { (self.finalize)(ptr::null(), 0) };
    }
}

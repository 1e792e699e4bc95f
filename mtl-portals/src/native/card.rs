//! Starts the library and its network interface.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use portals4_sys::*;

use super::{Handle, check, process_of};
use crate::interface::{Failure, Process};

/// What is asked for, of entries and of unexpected headers.
const GENEROUS: c_int = 32_768;
/// What is asked for, of memory descriptors: one for each slot, and one for each get.
const DESCRIPTORS: c_int = 8192;

/// The process's network interface. It is never finalized: the reference would wait there until
/// every peer had done the same.
pub(super) struct Card {
    pub handle: Handle<ptl_handle_ni_t>,
    pub limits: ptl_ni_limits_t,
    pub process: Process,
    pub user: ptl_uid_t,
    /// Another endpoint's append could be given the handle that we are about to unlink.
    is_taken: AtomicBool,
}

impl Card {
    /// Opens it the first time. One endpoint has it until it is given back.
    pub fn take() -> Result<&'static Self, Failure> {
        static CARD: OnceLock<Result<Card, Failure>> = OnceLock::new();
        let card = CARD.get_or_init(Card::open).as_ref().map_err(|failure| {
            let advice = match PORTALS4_IS_REFERENCE {
                0 => "",
                _ => "; PTL_IFACE_NAME must name the network interface of an RDMA device",
            };
            Failure::Other(format!("{failure}{advice}"))
        })?;
        if card.is_taken.swap(true, Ordering::Acquire) {
            return Err(Failure::Other("this process already has a Portals endpoint".into()));
        }
        Ok(card)
    }

    pub fn give_back(&self) {
        self.is_taken.store(false, Ordering::Release);
    }

    fn open() -> Result<Self, Failure> {
        let wanted = ptl_ni_limits_t {
            max_entries: GENEROUS,
            max_unexpected_headers: GENEROUS,
            max_list_size: GENEROUS,
            max_mds: DESCRIPTORS,
            max_eqs: 64,
            max_cts: 64,
            max_pt_index: 255,
            max_iovecs: 1024,
            max_msg_size: 1 << 30,
            max_atomic_size: 8,
            max_fetch_atomic_size: 8,
            // Without it the reference registers the memory of each entry, and never lets it go.
            features: PTL_TARGET_BIND_INACCESSIBLE as _,
            ..Default::default()
        };
        let options = (PTL_NI_MATCHING | PTL_NI_PHYSICAL) as _;
        let (mut handle, mut limits, mut id, mut user) = Default::default();
        // SAFETY: it runs once, and every pointer is to a local of the right type.
        unsafe {
            call!(PtlInit())?;
            call!(PtlNIInit(
                PTL_IFACE_DEFAULT as _,
                options,
                PTL_PID_ANY as _,
                &wanted,
                &mut limits,
                &mut handle
            ))?;
            call!(PtlGetPhysId(handle, &mut id))?;
            call!(PtlGetUid(handle, &mut user))?;
        }
        let (handle, process) = (Handle(handle), process_of(id));
        Ok(Self { handle, limits, process, user, is_taken: AtomicBool::new(false) })
    }
}

//! The coll component: which communicators it serves, and its module for each.
//!
//! It serves those within one host. Across hosts Open MPI's own components know the topology, and
//! their messages go through Matchwire all the same.

mod calls;
mod run;

use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;

use mtl_core::{Mtl, Reach};

pub use self::run::resume;
use crate::ompi::{
    self, COLL_MODULE_ROOM, Chosen, Class, CollModule, Communicator, Object, Reductions, SUCCESS,
};
use crate::running::{Adapter, with};
use crate::{mtl, pml};

/// Above `tuned` and `han`, and below the components that only wrap others, such as `sync`.
const PRIORITY: c_int = 40;

static CLASS: Class = Class::with(&[Some(destroy), None]);

#[repr(C)]
struct Module {
    base: CollModule,
    _rest_of_base: [u8; COLL_MODULE_ROOM - size_of::<CollModule>()],
    /// What Open MPI would have used, for the calls that we pass on. Zeroes until it is enabled.
    theirs: Chosen,
    reductions: &'static Reductions,
    is_crowded: bool,
}

impl Module {
    /// # Safety
    ///
    /// The module must be ours, and outlive the reference.
    #[inline(always)]
    unsafe fn of<'a>(module: *mut Object) -> &'a Self {
        // SAFETY: the caller's promise.
        unsafe { &*module.cast() }
    }

    fn their_modules(&self) -> impl Iterator<Item = *mut Object> {
        [self.theirs.allreduce.module, self.theirs.reduce.module]
            .into_iter()
            .filter(|module| !module.is_null())
    }
}

/// Every member decides alike: from what all have published, and from who shares memory with whom.
pub extern "C" fn query(comm: &Communicator, priority: &mut c_int) -> *mut Object {
    static REDUCTIONS: OnceLock<Reductions> = OnceLock::new();

    let (size, is_on_one_host, is_crowded, is_on_pml) = with(|transport| {
        let channel = transport.channels.of(comm);
        (
            channel.size,
            channel.peers().all(|peer| transport.endpoint.reach(peer) == Reach::SharedMemory),
            channel.peers().any(|peer| transport.procs.crowded.contains(&peer)),
            transport.users.contains(&pml::Rest::NAME),
        )
    });
    if comm.is_inter() || size < 2 || !is_on_one_host {
        return ptr::null_mut();
    }
    *priority = PRIORITY;
    // SAFETY: Open MPI frees an object with `free`. Zeroes suit every field that is not set here.
    unsafe {
        let module = libc::calloc(1, size_of::<Module>()).cast::<Module>();
        if !module.is_null() {
            (&raw mut (*module).reductions).write(REDUCTIONS.get_or_init(Reductions::new));
            (*module).is_crowded = is_crowded;
            let base = &mut (*module).base;
            base.object = Object { class: ptr::from_ref(&CLASS).into(), references: 1.into() };
            base.enable = Some(enable);
            let offer =
                if is_on_pml { calls::offer::<pml::Rest> } else { calls::offer::<mtl::Ended> };
            offer(&mut base.offers);
        }
        module.cast()
    }
}

/// Open MPI enables modules from the lowest priority up, each over those before it.
unsafe extern "C" fn enable(module: *mut Object, comm: &Communicator) -> c_int {
    // SAFETY: it is our module, which nobody uses yet, and the others are live.
    unsafe {
        let module = &mut *module.cast::<Module>();
        module.theirs = *comm.collectives();
        module.their_modules().for_each(|theirs| (*theirs).retain());
        if module.their_modules().count() == 2 { SUCCESS } else { ompi::NOT_AVAILABLE }
    }
}

unsafe extern "C" fn destroy(module: *mut Object) {
    // SAFETY: it is our module, and `enable` retained the others.
    unsafe { Module::of(module).their_modules().for_each(|theirs| Object::release(theirs)) };
}

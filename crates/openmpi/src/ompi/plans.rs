//! Compiles each datatype once, and keeps its plan in it until it is freed.

use std::sync::Arc;

use datatype::{LayoutError, Plan};

use super::abi::*;
use super::library::symbols;

/// The subclass of the derived types that have a plan. An attribute would do as well, but setting
/// one takes a lock of Open MPI's, which also guards callbacks that may be waiting for ours.
static PLANNED: Class = Class::with(&[Some(destroy), None]);

impl Datatype {
    /// # Safety
    ///
    /// No other thread may be asking for the plan. The type must be committed and not empty.
    #[inline]
    pub unsafe fn plan(&self) -> Result<Arc<Plan>, LayoutError> {
        if self.plan.get().is_null() {
            self.compile()?;
        }
        // SAFETY: the type owns a reference.
        unsafe {
            Arc::increment_strong_count(self.plan.get());
            Ok(Arc::from_raw(self.plan.get()))
        }
    }

    #[cold]
    fn compile(&self) -> Result<(), LayoutError> {
        self.plan.set(Arc::into_raw(Arc::new(self.layout()?.compile())));
        if self.flags & TYPE_PREDEFINED == 0 {
            self.object.class.set(&PLANNED);
        }
        Ok(())
    }
}

unsafe extern "C" fn destroy(object: *mut Object) {
    // SAFETY: only a derived type with a plan has this destructor, and it was of that class before.
    unsafe {
        drop(Arc::from_raw((*object.cast::<Datatype>()).plan.take()));
        (*symbols().datatype_class).destroy(object);
    }
}

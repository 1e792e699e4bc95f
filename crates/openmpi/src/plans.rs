//! Keeps the plans of the datatypes in recent use.
//!
//! Nothing tells an MTL that a type has been freed, so the cache has a bound instead: a plan
//! goes once a whole generation of others has been used since it last was.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use datatype::{LayoutError, Plan};

use crate::ompi::{self, Datatype};
use crate::transport::Code;

/// In entries of Open MPI's descriptions, which plans grow with.
const GENERATION_WEIGHT: usize = 1 << 22;
/// What even the simplest plan counts as.
const LEAST_WEIGHT: usize = 1 << 10;

#[derive(Default)]
pub struct Plans {
    young: HashMap<u64, Arc<Plan>>,
    old: HashMap<u64, Arc<Plan>>,
    young_weight: usize,
    last_id: u64,
}

impl Plans {
    pub fn of(&mut self, datatype: &Datatype) -> Result<Arc<Plan>, Code> {
        // An address can be another type's tomorrow, so a type is known by a number stored in it.
        if datatype.mark.get() == 0 {
            self.last_id += 1;
            datatype.mark.set(self.last_id);
        }
        let id = datatype.mark.get();
        if let Some(plan) = self.young.get(&id) {
            return Ok(Arc::clone(plan));
        }
        let plan = match self.old.remove(&id) {
            Some(plan) => plan,
            None => Arc::new(datatype.layout().map_err(refuse)?.compile()),
        };
        if self.young_weight >= GENERATION_WEIGHT {
            (self.old, self.young_weight) = (mem::take(&mut self.young), 0);
        }
        self.young_weight += datatype.description_len().max(LEAST_WEIGHT);
        self.young.insert(id, Arc::clone(&plan));
        Ok(plan)
    }
}

fn refuse(error: LayoutError) -> Code {
    crate::complain(format_args!("cannot use a datatype: {error}"));
    ompi::ERR_TYPE
}

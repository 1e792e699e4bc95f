//! MPI's collectives in the terms of ours.
//!
//! These are the calls that gain from our schedules. Others are as fast in Open MPI's own components,
//! over our transport. A call is served or passed on only by what MPI makes the same on all ranks.

use std::ffi::c_int;
use std::ptr;

use matchwire_collectives::{Algorithm, Buffers, Call};

use super::Module;
use super::run::run;
use crate::ompi::{Collectives, Communicator, Datatype, IN_PLACE, Object, Operator};
use crate::running::Adapter;

/// Up to this many bytes, an allreduce is little more than a barrier.
const SHORT: usize = 4 << 10;
/// From this many on, a reduce gains by needing no copy of the whole vector.
const LONG: usize = 256 << 10;

pub fn offer<A: Adapter>(offers: &mut Collectives<()>) {
    offers.allreduce.function = Some(allreduce::<A>);
    offers.barrier.function = Some(barrier::<A>);
    offers.reduce.function = Some(reduce::<A>);
}

/// Calls the function that Open MPI would have used.
macro_rules! pass_on {
    ($module:ident.$name:ident($($argument:expr),*)) => {{
        let theirs = &$module.theirs.$name;
        theirs.function.expect("the module was enabled")($($argument,)* theirs.module)
    }};
}

#[inline(always)]
fn buffers(input: *mut u8, output: *mut u8, len: usize) -> Buffers {
    let output = ptr::slice_from_raw_parts_mut(output, len);
    // Open MPI's own algorithms let the two be the same, and programs rely on that.
    if input.addr() == IN_PLACE || input == output.cast() {
        return Buffers::in_place(output);
    }
    Buffers::new(ptr::slice_from_raw_parts(input, len), output)
}

/// Where ranks take turns on the cores, each round of a collective costs a turn of them all.
#[inline(always)]
fn algorithm(module: &Module, len: usize) -> Algorithm {
    if module.is_crowded && len <= SHORT { Algorithm::Direct } else { Algorithm::Auto }
}

unsafe extern "C" fn barrier<A: Adapter>(comm: &Communicator, module: *mut Object) -> c_int {
    // SAFETY: Open MPI passes our module.
    unsafe {
        let module = Module::of(module);
        run::<A>(comm, module, &Call::barrier().by(algorithm(module, 0)), Buffers::NONE)
    }
}

unsafe extern "C" fn allreduce<A: Adapter>(
    input: *mut u8,
    output: *mut u8,
    count: c_int,
    datatype: &Datatype,
    operator: &Operator,
    comm: &Communicator,
    module: *mut Object,
) -> c_int {
    // SAFETY: these are the arguments of `MPI_Allreduce`, and our module.
    unsafe {
        let (module, len) = (Module::of(module), count as usize * datatype.size);
        let Some(reducer) = module.reductions.find(operator, datatype) else {
            return pass_on!(module.allreduce(input, output, count, datatype, operator, comm));
        };
        let call = Call::allreduce(len / reducer.size(), reducer).by(algorithm(module, len));
        run::<A>(comm, module, &call, buffers(input, output, len))
    }
}

unsafe extern "C" fn reduce<A: Adapter>(
    input: *mut u8,
    output: *mut u8,
    count: c_int,
    datatype: &Datatype,
    operator: &Operator,
    root: c_int,
    comm: &Communicator,
    module: *mut Object,
) -> c_int {
    // SAFETY: these are the arguments of `MPI_Reduce`, and our module.
    unsafe {
        let (module, len) = (Module::of(module), count as usize * datatype.size);
        let Some(reducer) = module.reductions.find(operator, datatype).filter(|_| len >= LONG)
        else {
            return pass_on!(module.reduce(input, output, count, datatype, operator, root, comm));
        };
        let call = Call::reduce(root.cast_unsigned(), len / reducer.size(), reducer);
        run::<A>(comm, module, &call, buffers(input, output, len))
    }
}

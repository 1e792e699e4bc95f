//! MPI's collectives in the terms of ours.
//!
//! A call is served or passed on by what MPI makes the same on all ranks: a reduction's count, type
//! and operation, and otherwise only the number of bytes.

use std::ffi::c_int;
use std::ptr;

use matchwire_collectives::{Algorithm, Buffers, Call};

use super::Module;
use super::run::run;
use crate::ompi::{
    Collectives, Communicator, Datatype, IN_PLACE, Memory, Object, Operator, SUCCESS,
};
use crate::running::{Adapter, with};

/// Up to this many bytes, a collective's time is that of its rounds and of the layers above the
/// transport. Past it, only a reduction gains from our schedules.
const SHORT: usize = 4 << 10;

pub fn offer<A: Adapter>(offers: &mut Collectives<()>) {
    offers.allgather.function = Some(allgather::<A>);
    offers.allreduce.function = Some(allreduce::<A>);
    offers.barrier.function = Some(barrier::<A>);
    offers.broadcast.function = Some(broadcast::<A>);
    offers.gather.function = Some(gather::<A>);
    offers.reduce.function = Some(reduce::<A>);
    offers.scan.function = Some(scan::<A>);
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

impl Module {
    #[inline(always)]
    fn algorithm(&self, len: usize) -> Algorithm {
        if len <= SHORT { self.short_algorithm } else { Algorithm::Auto }
    }
}

unsafe extern "C" fn barrier<A: Adapter>(comm: &Communicator, module: *mut Object) -> c_int {
    // SAFETY: Open MPI passes our module.
    unsafe { run::<A>(comm, &Call::barrier().by(Module::of(module).algorithm(0)), Buffers::NONE) }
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
        let call = Call::allreduce(len / reducer.size(), reducer).by(module.algorithm(len));
        run::<A>(comm, &call, buffers(input, output, len))
    }
}

unsafe extern "C" fn scan<A: Adapter>(
    input: *mut u8,
    output: *mut u8,
    count: c_int,
    datatype: &Datatype,
    operator: &Operator,
    comm: &Communicator,
    module: *mut Object,
) -> c_int {
    // SAFETY: these are the arguments of `MPI_Scan`, and our module.
    unsafe {
        let (module, len) = (Module::of(module), count as usize * datatype.size);
        let Some(reducer) = module.reductions.find(operator, datatype) else {
            return pass_on!(module.scan(input, output, count, datatype, operator, comm));
        };
        run::<A>(comm, &Call::scan(len / reducer.size(), reducer), buffers(input, output, len))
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
        let Some(reducer) = module.reductions.find(operator, datatype) else {
            return pass_on!(module.reduce(input, output, count, datatype, operator, root, comm));
        };
        let call = Call::reduce(root.cast_unsigned(), len / reducer.size(), reducer);
        run::<A>(comm, &call, buffers(input, output, len))
    }
}

/// Lends `body` the program's memory as bytes: itself, or else a packed copy that is written back.
#[inline(always)]
unsafe fn as_bytes(
    memory: Memory<'_>,
    is_output: bool,
    body: impl FnOnce(*mut [u8]) -> c_int,
) -> c_int {
    if let Memory::Contiguous { start, len } = memory {
        return body(ptr::slice_from_raw_parts_mut(start, len));
    }
    let buffer = match with(|transport| transport.buffer(memory)) {
        Ok(buffer) => buffer,
        Err(code) => return code,
    };
    // SAFETY: the caller's memory, which is used only here.
    let data = unsafe { buffer.clone().for_send() };
    let mut packed = vec![0; data.len()];
    data.piece(0..data.len()).copy_to(&mut packed);
    let code = body(&raw mut packed[..]);
    if is_output && code == SUCCESS {
        // SAFETY: as above.
        unsafe { buffer.for_receive() }.write(0, &packed);
    }
    code
}

unsafe extern "C" fn broadcast<A: Adapter>(
    data: *mut u8,
    count: c_int,
    datatype: &Datatype,
    root: c_int,
    comm: &Communicator,
    module: *mut Object,
) -> c_int {
    // SAFETY: these are the arguments of `MPI_Bcast`, and our module.
    unsafe {
        let (module, len) = (Module::of(module), count as usize * datatype.size);
        if len > SHORT {
            return pass_on!(module.broadcast(data, count, datatype, root, comm));
        }
        as_bytes(datatype.memory(data, count as usize), module.rank != root, |data| {
            run::<A>(comm, &Call::broadcast(root.cast_unsigned(), len), Buffers::in_place(data))
        })
    }
}

/// The arguments for one side of a gather. Where MPI ignores them they may be anything.
#[derive(Clone, Copy)]
struct Side(*mut u8, c_int, *const Datatype);

impl Side {
    /// # Safety
    ///
    /// The side must not be an ignored one.
    unsafe fn memory<'a>(self, blocks: usize) -> Memory<'a> {
        // SAFETY: the caller's promise.
        unsafe { &*self.2 }.memory(self.0, self.1 as usize * blocks)
    }

    /// # Safety
    ///
    /// As for `memory`.
    unsafe fn len(self) -> usize {
        // SAFETY: the caller's promise.
        self.1 as usize * unsafe { (*self.2).size }
    }
}

/// A gather on a member that gets the result.
#[inline(always)]
unsafe fn collect<A: Adapter>(
    comm: &Communicator,
    call: &Call<'_>,
    input: Side,
    output: Memory<'_>,
) -> c_int {
    // SAFETY: the caller's buffers.
    unsafe {
        as_bytes(output, true, |output| match input.0.addr() {
            IN_PLACE => run::<A>(comm, call, Buffers::in_place(output)),
            _ => as_bytes(input.memory(1), false, |input| {
                run::<A>(comm, call, Buffers::new(input, output))
            }),
        })
    }
}

unsafe extern "C" fn allgather<A: Adapter>(
    input: *mut u8,
    input_count: c_int,
    input_type: *const Datatype,
    output: *mut u8,
    output_count: c_int,
    output_type: *const Datatype,
    comm: &Communicator,
    module: *mut Object,
) -> c_int {
    let (from, to) =
        (Side(input, input_count, input_type), Side(output, output_count, output_type));
    // SAFETY: these are the arguments of `MPI_Allgather`, and our module.
    unsafe {
        let (module, len) = (Module::of(module), to.len());
        if len > SHORT {
            return pass_on!(module.allgather(
                input,
                input_count,
                input_type,
                output,
                output_count,
                output_type,
                comm
            ));
        }
        collect::<A>(
            comm,
            &Call::allgather(len).by(module.algorithm(len)),
            from,
            to.memory(module.size),
        )
    }
}

unsafe extern "C" fn gather<A: Adapter>(
    input: *mut u8,
    input_count: c_int,
    input_type: *const Datatype,
    output: *mut u8,
    output_count: c_int,
    output_type: *const Datatype,
    root: c_int,
    comm: &Communicator,
    module: *mut Object,
) -> c_int {
    let (from, to) =
        (Side(input, input_count, input_type), Side(output, output_count, output_type));
    // SAFETY: these are the arguments of `MPI_Gather`, and our module.
    unsafe {
        let module = Module::of(module);
        let len = if module.rank == root { to.len() } else { from.len() };
        if len > SHORT {
            return pass_on!(module.gather(
                input,
                input_count,
                input_type,
                output,
                output_count,
                output_type,
                root,
                comm
            ));
        }
        let call = Call::gather(root.cast_unsigned(), len);
        if module.rank == root {
            return collect::<A>(comm, &call, from, to.memory(module.size));
        }
        as_bytes(from.memory(1), false, |input| run::<A>(comm, &call, Buffers::in_place(input)))
    }
}

//! Compiles `kernels.cu`, and launches its kernels.

use std::ffi::{CStr, CString};
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::{CudaContext, CudaFunction, CudaStream, result as driver};
use cudarc::nvrtc::result::{self as nvrtc, NvrtcError};
use cudarc::nvrtc::{Ptx, sys};
use datatype::reduce::{Op, Reducer, Type};

use crate::{Error, Result};

const THREADS_PER_BLOCK: u32 = 256;
/// Enough to fill any GPU. Past it, each thread takes several items.
const MOST_BLOCKS: u64 = 1 << 12;
const WIDEST_WORD: u64 = 16;

/// In the order of the kernels' enums.
const TYPES: [Type; 10] = {
    use Type::{F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    [I8, I16, I32, I64, U8, U16, U32, U64, F32, F64]
};
const OPS: [Op; 12] = {
    use Op::{BitAnd, BitOr, BitXor, LogicalAnd, LogicalOr, LogicalXor};
    use Op::{Max, Min, NoOp, Product, Replace, Sum};
    [
        Min, Max, Sum, Product, LogicalAnd, LogicalOr, LogicalXor, BitAnd, BitOr, BitXor, Replace,
        NoOp,
    ]
};

/// A packed stream in device memory.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Stream {
    pub base: u64,
    pub blocks: u64,
    pub tiles: u64,
    pub level_len: u64,
    pub width: u64,
    pub pitch: u64,
}

/// A stream, and the bits that are set in any of its offsets and lengths.
#[derive(Clone, Copy)]
pub struct Operand {
    pub stream: Stream,
    pub offset_bits: u64,
}

#[repr(C)]
struct Copy {
    to: Stream,
    from: Stream,
    start: u64,
    end: u64,
    word: u64,
}

#[repr(C)]
pub struct Reduce {
    pub field: u64,
    pub pitch: u64,
    pub values: u64,
    pub level_len: u64,
    pub levels: u64,
    pub targets: u64,
    pub ends: u64,
    pub slots: u64,
    pub count: u64,
    pub operation: Operation,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Operation {
    of: u64,
    op: u64,
}

impl Operand {
    pub fn contiguous(base: u64) -> Self {
        Self { stream: Stream { base, ..Stream::default() }, offset_bits: base }
    }
}

impl Operation {
    pub fn of(reducer: &Reducer) -> Result<Self> {
        let find = |(op, of)| {
            let of = if of == Type::Byte { Type::U8 } else { of };
            let of = TYPES.iter().position(|&known| known == of)? as u64;
            Some(Self { of, op: OPS.iter().position(|&known| known == op)? as u64 })
        };
        reducer.builtin().and_then(find).ok_or_else(|| {
            Error::Cuda(format!(
                "a GPU cannot reduce by {reducer:?}: it has the built-in operations on f32, f64 \
                 and integers of up to 64 bits"
            ))
        })
    }
}

#[derive(Debug)]
pub struct Kernels {
    copy: CudaFunction,
    reduce: CudaFunction,
}

impl Kernels {
    pub fn load(context: &Arc<CudaContext>) -> Result<Self> {
        let (major, minor) = context.compute_capability()?;
        let module = context.load_module(Ptx::from_binary(compile(major, minor)?))?;
        Ok(Self {
            copy: module.load_function("copy_values")?,
            reduce: module.load_function("reduce_values")?,
        })
    }

    /// Starts a copy of a range of bytes, which is not empty, from one stream to another.
    ///
    /// # Safety
    ///
    /// Both must have those bytes in device memory that is theirs until the kernel ends.
    pub unsafe fn copy(
        &self,
        on: &CudaStream,
        to: Operand,
        from: Operand,
        range: Range<usize>,
    ) -> Result<()> {
        let (start, end) = (range.start as u64, range.end as u64);
        let word =
            1 << (to.offset_bits | from.offset_bits | start | end | WIDEST_WORD).trailing_zeros();
        let job = Copy { to: to.stream, from: from.stream, start, end, word };
        // SAFETY: the caller's promise.
        unsafe { launch(&self.copy, on, (end - start) / word, job) }
    }

    /// # Safety
    ///
    /// As for [`copy`](Self::copy), with the field and the values, which must be aligned.
    pub unsafe fn reduce(&self, on: &CudaStream, job: Reduce) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { launch(&self.reduce, on, job.levels * job.count, job) }
    }
}

/// # Safety
///
/// `job` must be the kernel's one argument, and valid for it.
unsafe fn launch<T>(kernel: &CudaFunction, on: &CudaStream, items: u64, mut job: T) -> Result<()> {
    let blocks = items.div_ceil(THREADS_PER_BLOCK.into()).min(MOST_BLOCKS) as u32;
    let (grid, block) = ((blocks, 1, 1), (THREADS_PER_BLOCK, 1, 1));
    on.context().bind_to_thread()?;
    // Unlike cudarc's builder, this allocates nothing.
    let arguments = &mut [(&raw mut job).cast()];
    // SAFETY: the caller's promise, and the driver copies the argument before it returns.
    Ok(unsafe {
        driver::launch_kernel(kernel.cu_function(), grid, block, 0, on.cu_stream(), arguments)
    }?)
}

/// The kernels' machine code for a compute capability. It needs NVRTC, and no GPU.
///
/// Unlike PTX, machine code also loads into a driver that is a few releases older than NVRTC.
pub fn compile(major: i32, minor: i32) -> Result<Vec<u8>> {
    // SAFETY: loading NVRTC runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        let advice = "libnvrtc was not found: put the CUDA toolkit's libraries on LD_LIBRARY_PATH";
        return Err(Error::Cuda(advice.into()));
    }
    let failed =
        |why: &str| Error::Cuda(format!("NVRTC cannot compile for sm_{major}{minor}: {why}"));
    let failure = |NvrtcError(code)| failed(&format!("{code:?}"));
    let source = CString::new(include_str!("kernels.cu")).expect("the source is text");
    let program = nvrtc::create_program(&source, Some(c"kernels.cu")).map_err(failure)?;
    // SAFETY: the program is destroyed last, and each buffer has the size that NVRTC gave for it.
    unsafe {
        let build = || {
            if let Err(error) =
                nvrtc::compile_program(program, &[format!("-arch=sm_{major}{minor}")])
            {
                let log = nvrtc::get_program_log(program).map_err(|_| failure(error))?;
                return Err(failed(CStr::from_ptr(log.as_ptr()).to_string_lossy().trim()));
            }
            let mut len = 0;
            sys::nvrtcGetCUBINSize(program, &mut len).result().map_err(failure)?;
            let mut code = vec![0_u8; len];
            sys::nvrtcGetCUBIN(program, code.as_mut_ptr().cast()).result().map_err(failure)?;
            Ok(code)
        };
        let code = build();
        nvrtc::destroy_program(program).map_err(failure).and(code)
    }
}

//! Layouts, and the buffers that they describe.

use std::cell::OnceCell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::Arc;

use matchwire::datatype::{Block, Field, Layout, LayoutError, Order, Plan};
use matchwire::mtl_core::{RecvBuf, SendBuf};
use matchwire::one_sided::Scatter;

use crate::arguments::{Out, bytes, is_null, offer, required, slice, too_long, unknown};
use crate::error::{Result, bad_argument, mw_error};
use crate::handles::Handles;
use crate::job::mw_job;
use crate::seats::enter;

/// The bytes of memory that make up one element of a message, as an MPI datatype gives them, but
/// with no padding added for alignment. It needs no commit, and may be freed while it is in use.
pub type mw_layout = u64;

/// The layout of one byte, in every job. With it, a count is a length in bytes.
pub const MW_BYTES: mw_layout = 1;

/// How the dimensions of an array lie in memory.
pub type mw_order = i32;
/// The last index varies fastest, as in C.
pub const MW_ROW_MAJOR: mw_order = 0;
/// The first index varies fastest, as in Fortran.
pub const MW_COLUMN_MAJOR: mw_order = 1;

/// Consecutive elements of an indexed layout.
#[repr(C)]
pub struct mw_block {
    /// How many elements there are.
    pub len: usize,
    /// Where the first is, in extents of the element.
    pub offset: isize,
}

/// A member of a structure's layout.
#[repr(C)]
pub struct mw_field {
    /// How many consecutive elements there are.
    pub count: usize,
    /// Where the first is, in bytes.
    pub offset: isize,
    /// The layout of each.
    pub layout: mw_layout,
}

/// A layout, and the forms that it is compiled to on first use.
struct Entry {
    layout: Layout,
    plan: OnceCell<Arc<Plan>>,
    scatter: OnceCell<Scatter>,
}

impl From<Layout> for Entry {
    fn from(layout: Layout) -> Self {
        Self { layout, plan: OnceCell::new(), scatter: OnceCell::new() }
    }
}

pub(crate) struct Layouts {
    byte: Entry,
    made: Handles<Entry>,
}

impl Layouts {
    pub fn new() -> Self {
        Self { byte: Layout::bytes(1).into(), made: Handles::new("layout") }
    }

    fn entry(&self, layout: mw_layout) -> Result<&Entry> {
        if layout == MW_BYTES { Ok(&self.byte) } else { self.made.get(layout) }
    }

    fn get(&self, layout: mw_layout) -> Result<&Layout> {
        Ok(&self.entry(layout)?.layout)
    }

    /// The plan for `count` elements at `base`, and their packed length.
    #[inline(never)]
    fn plan(
        &self,
        layout: mw_layout,
        base: *const c_void,
        count: usize,
        name: &str,
    ) -> Result<(Arc<Plan>, usize)> {
        let Entry { layout, plan, .. } = self.entry(layout)?;
        let plan = plan.get_or_init(|| layout.compile().into());
        if plan.span(count).ok_or_else(|| too_long(name, count))?.is_empty() || !base.is_null() {
            Ok((Arc::clone(plan), plan.size() * count))
        } else {
            Err(is_null(name))
        }
    }

    /// `None` for plain bytes.
    #[inline(always)]
    pub fn scatter(&self, layout: mw_layout) -> Result<Option<&Scatter>> {
        if layout == MW_BYTES { Ok(None) } else { self.compile_scatter(layout).map(Some) }
    }

    #[inline(never)]
    fn compile_scatter(&self, layout: mw_layout) -> Result<&Scatter> {
        let Entry { layout, scatter, .. } = self.entry(layout)?;
        if let Some(compiled) = scatter.get() {
            return Ok(compiled);
        }
        let compiled = Scatter::new(layout)?;
        Ok(scatter.get_or_init(|| compiled))
    }

    /// # Safety
    ///
    /// As for [`SendBuf::from_plan`], unless `data` is null.
    #[inline(always)]
    pub unsafe fn outgoing(
        &self,
        data: *const c_void,
        count: usize,
        layout: mw_layout,
    ) -> Result<SendBuf> {
        // SAFETY: the caller's promise.
        unsafe {
            if layout == MW_BYTES {
                return Ok(SendBuf::from_raw(bytes(data, count, "data")?.cast(), count));
            }
            Ok(SendBuf::from_plan(data.cast(), self.plan(layout, data, count, "data")?.0, count))
        }
    }

    /// # Safety
    ///
    /// As for [`RecvBuf::from_plan`], unless `buffer` is null.
    #[inline(always)]
    pub unsafe fn incoming(
        &self,
        buffer: *mut c_void,
        count: usize,
        layout: mw_layout,
    ) -> Result<RecvBuf> {
        // SAFETY: the caller's promise.
        unsafe {
            if layout == MW_BYTES {
                return Ok(RecvBuf::from_raw(bytes(buffer, count, "buffer")?.cast(), count));
            }
            Ok(RecvBuf::from_plan(
                buffer.cast(),
                self.plan(layout, buffer, count, "buffer")?.0,
                count,
            ))
        }
    }
}

type Built = std::result::Result<Layout, LayoutError>;

fn make(
    job: mw_job,
    out: Out<mw_layout>,
    build: impl FnOnce(&Layouts) -> Result<Built>,
) -> mw_error {
    enter(job, |session| {
        let out = required(out, "layout")?;
        let layout = build(&session.layouts)?.map_err(bad_argument)?;
        out.write(session.layouts.made.insert(layout.into()));
        Ok(())
    })
}

/// Makes a layout of `count` elements, each one extent after the last. That of a `double` is
/// `sizeof(double)` of `MW_BYTES`.
#[unsafe(no_mangle)]
pub extern "C" fn mw_layout_contiguous(
    job: mw_job,
    count: usize,
    element: mw_layout,
    layout: Option<&mut MaybeUninit<mw_layout>>,
) -> mw_error {
    make(job, layout, |layouts| Ok(Layout::contiguous(count, layouts.get(element)?)))
}

/// Makes a layout of `count` blocks of `block_len` elements, whose starts are `stride` elements apart.
#[unsafe(no_mangle)]
pub extern "C" fn mw_layout_vector(
    job: mw_job,
    count: usize,
    block_len: usize,
    stride: isize,
    element: mw_layout,
    layout: Option<&mut MaybeUninit<mw_layout>>,
) -> mw_error {
    make(job, layout, |layouts| Ok(Layout::vector(count, block_len, stride, layouts.get(element)?)))
}

/// As `mw_layout_vector`, with the stride in bytes.
#[unsafe(no_mangle)]
pub extern "C" fn mw_layout_byte_vector(
    job: mw_job,
    count: usize,
    block_len: usize,
    stride: isize,
    element: mw_layout,
    layout: Option<&mut MaybeUninit<mw_layout>>,
) -> mw_error {
    make(job, layout, |layouts| {
        Ok(Layout::byte_vector(count, block_len, stride, layouts.get(element)?))
    })
}

/// Makes a layout of `count` blocks at any offsets, packed in the order given.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_layout_indexed(
    job: mw_job,
    count: usize,
    blocks: *const mw_block,
    element: mw_layout,
    layout: Option<&mut MaybeUninit<mw_layout>>,
) -> mw_error {
    make(job, layout, |layouts| {
        // SAFETY: the caller's promise.
        let blocks = unsafe { slice(blocks, count, "blocks") }?.iter();
        let blocks: Vec<_> =
            blocks.map(|&mw_block { len, offset }| Block { len, offset }).collect();
        Ok(Layout::indexed(&blocks, layouts.get(element)?))
    })
}

/// Makes a layout of `count` fields, packed in the order given. For an array of structures, resize
/// it to their `sizeof`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_layout_struct(
    job: mw_job,
    count: usize,
    fields: *const mw_field,
    layout: Option<&mut MaybeUninit<mw_layout>>,
) -> mw_error {
    make(job, layout, |layouts| {
        let field = |&mw_field { count, offset, layout }| {
            Ok(Field { count, offset, layout: layouts.get(layout)?.clone() })
        };
        // SAFETY: the caller's promise.
        let fields = unsafe { slice(fields, count, "fields") }?.iter().map(field);
        Ok(Layout::structure(fields.collect::<Result<Vec<_>>>()?))
    })
}

/// Makes a layout of the box of `subsizes` elements at `starts` in an array of `sizes` elements.
/// Each list has a number for each dimension. The extent is that of the whole array.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_layout_subarray(
    job: mw_job,
    dimensions: usize,
    sizes: *const usize,
    subsizes: *const usize,
    starts: *const usize,
    order: mw_order,
    element: mw_layout,
    layout: Option<&mut MaybeUninit<mw_layout>>,
) -> mw_error {
    make(job, layout, |layouts| {
        let order = match order {
            MW_ROW_MAJOR => Order::RowMajor,
            MW_COLUMN_MAJOR => Order::ColumnMajor,
            _ => return Err(unknown("mw_order", order)),
        };
        // SAFETY: the caller's promise.
        let list = |start, name| unsafe { slice(start, dimensions, name) };
        let (sizes, subsizes) = (list(sizes, "sizes")?, list(subsizes, "subsizes")?);
        Ok(Layout::subarray(sizes, subsizes, list(starts, "starts")?, order, layouts.get(element)?))
    })
}

/// Makes a layout of the same bytes with another lower bound and extent, which sets how far apart
/// consecutive elements lie.
#[unsafe(no_mangle)]
pub extern "C" fn mw_layout_resized(
    job: mw_job,
    lower_bound: isize,
    extent: isize,
    element: mw_layout,
    layout: Option<&mut MaybeUninit<mw_layout>>,
) -> mw_error {
    make(job, layout, |layouts| Ok(layouts.get(element)?.resized(lower_bound, extent)))
}

/// Gives an element's packed size, its lower bound and its extent, in bytes. Any may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn mw_layout_measure(
    job: mw_job,
    layout: mw_layout,
    size: Option<&mut MaybeUninit<usize>>,
    lower_bound: Option<&mut MaybeUninit<isize>>,
    extent: Option<&mut MaybeUninit<isize>>,
) -> mw_error {
    enter(job, |session| {
        let layout = session.layouts.get(layout)?;
        offer(size, layout.size());
        offer(lower_bound, layout.lower_bound());
        offer(extent, layout.extent());
        Ok(())
    })
}

/// Checks a stretch of a packed stream, and has `copy` move it unless it is empty.
fn copy_stretch(
    job: mw_job,
    (base, count, layout): (*const c_void, usize, mw_layout),
    position: usize,
    (packed, len): (*const c_void, usize),
    copy: impl FnOnce(&Plan, *mut [u8]),
) -> mw_error {
    enter(job, |session| {
        let (plan, total) = session.layouts.plan(layout, base, count, "base")?;
        if position > total || len > total - position {
            return Err(bad_argument(format_args!(
                "{len} bytes from position {position} pass the end of {total} packed bytes"
            )));
        }
        if len > 0 {
            copy(&plan, bytes(packed, len, "packed")?);
        }
        Ok(())
    })
}

/// Of the bytes that `count` elements at `base` pack to, copies `len` from `position` on into
/// `packed`, which must lie apart from them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_pack(
    job: mw_job,
    base: *const c_void,
    count: usize,
    layout: mw_layout,
    position: usize,
    packed: *mut c_void,
    len: usize,
) -> mw_error {
    // SAFETY: the caller's promise, and the stretch is inside the elements.
    copy_stretch(job, (base, count, layout), position, (packed, len), |plan, packed| unsafe {
        plan.pack_raw(base.cast(), position, &mut *packed);
    })
}

/// The reverse of `mw_pack`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_unpack(
    job: mw_job,
    base: *mut c_void,
    count: usize,
    layout: mw_layout,
    position: usize,
    packed: *const c_void,
    len: usize,
) -> mw_error {
    // SAFETY: as for packing.
    copy_stretch(job, (base, count, layout), position, (packed, len), |plan, packed| unsafe {
        plan.unpack_raw(base.cast(), position, &*packed);
    })
}

/// Frees a layout.
#[unsafe(no_mangle)]
pub extern "C" fn mw_layout_free(job: mw_job, layout: Option<&mut mw_layout>) -> mw_error {
    enter(job, |session| match layout {
        Some(&mut MW_BYTES) => Err(bad_argument("MW_BYTES cannot be freed")),
        layout => session.layouts.made.free(layout),
    })
}

//! Moving fields along a map.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use matchwire::exchange::{Call, Pending, UntypedExchanger};

use crate::arguments::{elements, overlap, required, slice};
use crate::error::mw_error::MW_ERROR_STATE;
use crate::error::{Result, bad_argument, fail, mw_error};
use crate::handles::MW_NULL;
use crate::job::mw_job;
use crate::maps::mw_map;
use crate::reductions::mw_reduction;
use crate::seats::enter;
use crate::session::Session;

/// Moves fields along a map, with one message for each partner. Members make the same exchanges on
/// it, in the same order. One that is refused has sent and written nothing, and can be made again.
pub type mw_exchanger = u64;

/// Where in its fields an exchanger finds each value.
pub type mw_transform = u64;

/// An exchange of any number of fields. No output may overlap another field.
#[repr(C)]
pub struct mw_fields {
    /// How many inputs there are, and outputs.
    pub count: usize,
    /// The fields to read.
    pub inputs: *const *const c_void,
    /// The elements in each input.
    pub input_len: usize,
    /// The fields to write, each from the input in the same place.
    pub outputs: *const *mut c_void,
    /// The elements in each output.
    pub output_len: usize,
    /// With `MW_NULL`, the inputs are held and the outputs wanted. With a reduction it is the
    /// reverse: each wanted value is folded into the held one, lower ranks' first.
    pub reduction: mw_reduction,
    /// With `MW_NULL`, the values lie in the order of the lists.
    pub transform: mw_transform,
}

pub(crate) struct Exchanger {
    untyped: UntypedExchanger<'static>,
    element: usize,
    /// The last call's fields, and whether each is an output. Kept so that a call allocates nothing.
    fields: Vec<(*mut [u8], bool)>,
}

impl Exchanger {
    fn pending(&mut self) -> Result<Pending<'_>> {
        self.untyped.pending().ok_or_else(|| fail(MW_ERROR_STATE, "no exchange has begun"))
    }

    /// Sorts the fields, so that the time does not grow with the square of their number.
    fn check_apart(&mut self) -> Result {
        self.fields.retain(|(field, _)| !field.is_empty());
        self.fields.sort_unstable_by_key(|(field, _)| field.addr());
        // Inputs are all of one length, so an overlap with an output shows between neighbours.
        let clash = |&[(a, writes_a), (b, writes_b)]: &[(*mut [u8], bool); 2]| {
            (writes_a || writes_b) && overlap(a, b)
        };
        if self.fields.array_windows().any(clash) {
            return Err(bad_argument("an output of the exchange overlaps another field"));
        }
        Ok(())
    }
}

impl Session {
    /// # Safety
    ///
    /// The fields must be as they say. If the call `lends`, it must be ended at once.
    unsafe fn begin(
        &mut self,
        exchanger: mw_exchanger,
        fields: &mw_fields,
        lends: bool,
    ) -> Result<&mut Exchanger> {
        let exchanger = self.exchangers.get_mut(exchanger)?;
        let transform = self.transforms.optional(fields.transform)?;
        let call = Call { transform, reducer: self.reductions.optional(fields.reduction)?, lends };
        // SAFETY: the caller's promise.
        let (inputs, outputs) = unsafe {
            (
                slice(fields.inputs, fields.count, "inputs")?,
                slice(fields.outputs, fields.count, "outputs")?,
            )
        };
        let element = exchanger.element;
        let inputs = inputs.iter().map(|&it| elements(it, fields.input_len, element, "input"));
        let outputs = outputs.iter().map(|&it| elements(it, fields.output_len, element, "output"));
        exchanger.fields.clear();
        for (input, output) in inputs.clone().zip(outputs.clone()) {
            exchanger.fields.extend([(input?, false), (output?, true)]);
        }
        exchanger.check_apart()?;
        let inputs = inputs.flatten().map(<*mut [u8]>::cast_const);
        // SAFETY: the caller's promise, and the fields are apart.
        unsafe { exchanger.untyped.begin(call, inputs, outputs.flatten()) }?;
        Ok(exchanger)
    }
}

/// Makes an exchanger for elements of `element_size` bytes. It sends nothing, but members make the
/// exchangers of a map, on whatever levels, in the same order.
#[unsafe(no_mangle)]
pub extern "C" fn mw_exchanger_create(
    job: mw_job,
    map: mw_map,
    element_size: usize,
    exchanger: Option<&mut MaybeUninit<mw_exchanger>>,
) -> mw_error {
    enter(job, |session| {
        let exchanger = required(exchanger, "exchanger")?;
        let untyped = session.maps.get(map)?.untyped_exchanger(element_size)?;
        let made = Exchanger { untyped, element: element_size, fields: Vec::new() };
        exchanger.write(session.exchangers.insert(made));
        Ok(())
    })
}

/// Frees an exchanger. If an exchange has begun, the others still get their values, and this rank's
/// outputs stay incomplete and are its own again.
#[unsafe(no_mangle)]
pub extern "C" fn mw_exchanger_free(job: mw_job, exchanger: Option<&mut mw_exchanger>) -> mw_error {
    enter(job, |session| session.exchangers.free(exchanger))
}

/// Makes a transform from the offsets, in elements, of each position and level of either list. Where
/// a list's offsets are NULL and none, its values lie in order. No two wanted values may have the
/// same offset. It concerns this rank alone.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_transform_create(
    job: mw_job,
    exchanger: mw_exchanger,
    held: *const usize,
    held_count: usize,
    wanted: *const usize,
    wanted_count: usize,
    transform: Option<&mut MaybeUninit<mw_transform>>,
) -> mw_error {
    enter(job, |session| {
        let transform = required(transform, "transform")?;
        let offsets = |start: *const usize, count, name| {
            // SAFETY: the caller's promise.
            (!start.is_null() || count > 0)
                .then(|| unsafe { slice(start, count, name) })
                .transpose()
        };
        let (held, wanted) =
            (offsets(held, held_count, "held")?, offsets(wanted, wanted_count, "wanted")?);
        let made = session.exchangers.get_mut(exchanger)?.untyped.transform(held, wanted)?;
        transform.write(session.transforms.insert(made));
        Ok(())
    })
}

/// Frees a transform, which may be in use.
#[unsafe(no_mangle)]
pub extern "C" fn mw_transform_free(job: mw_job, transform: Option<&mut mw_transform>) -> mw_error {
    enter(job, |session| session.transforms.free(transform))
}

/// Sets each element of `wanted` to the value of that wanted index. The lengths are in elements.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_exchange(
    job: mw_job,
    exchanger: mw_exchanger,
    held: *const c_void,
    held_len: usize,
    wanted: *mut c_void,
    wanted_len: usize,
) -> mw_error {
    let fields = mw_fields {
        count: 1,
        inputs: &held,
        input_len: held_len,
        outputs: &wanted,
        output_len: wanted_len,
        reduction: MW_NULL,
        transform: MW_NULL,
    };
    // SAFETY: the caller's promise.
    unsafe { mw_exchange_fields(job, exchanger, Some(&fields)) }
}

/// Runs any exchange to its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_exchange_fields(
    job: mw_job,
    exchanger: mw_exchanger,
    fields: Option<&mw_fields>,
) -> mw_error {
    enter(job, |session| {
        // SAFETY: the caller's promise, and it is ended here.
        Ok(unsafe { session.begin(exchanger, required(fields, "fields")?, true) }?
            .pending()?
            .end()?)
    })
}

/// Starts an exchange. It has read the inputs when it returns, and the outputs must be left alone
/// until `mw_exchange_end`. An exchanger runs one exchange at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn mw_exchange_begin(
    job: mw_job,
    exchanger: mw_exchanger,
    fields: Option<&mw_fields>,
) -> mw_error {
    enter(job, |session| {
        // SAFETY: the caller's promise, and nothing is lent.
        unsafe { session.begin(exchanger, required(fields, "fields")?, false) }.map(drop)
    })
}

/// Makes progress, and says whether `mw_exchange_end` would have no rank to wait for.
#[unsafe(no_mangle)]
pub extern "C" fn mw_exchange_test(
    job: mw_job,
    exchanger: mw_exchanger,
    arrived: Option<&mut MaybeUninit<bool>>,
) -> mw_error {
    enter(job, |session| {
        required(arrived, "arrived")?
            .write(session.exchangers.get_mut(exchanger)?.pending()?.test());
        Ok(())
    })
}

/// Waits for the exchange that has begun, and completes its outputs.
#[unsafe(no_mangle)]
pub extern "C" fn mw_exchange_end(job: mw_job, exchanger: mw_exchanger) -> mw_error {
    enter(job, |session| Ok(session.exchangers.get_mut(exchanger)?.pending()?.end()?))
}

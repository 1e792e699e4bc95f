//! Moves many short runs at once, with AVX-512's byte shuffles.
//!
//! Its loads and stores are masked, so it too touches no byte between the runs. Where a vector holds
//! only a few runs, separate moves are faster, and so they are than gather and scatter instructions.

use std::arch::is_x86_feature_detected;
use std::arch::x86_64::{
    _mm512_loadu_epi8, _mm512_mask_storeu_epi8, _mm512_maskz_loadu_epi8, _mm512_permutexvar_epi8,
};

use crate::shape::Shape;

const VECTOR: usize = 64;
/// The fewest runs in a vector, and the fewest vectors, that repay a shuffle and its making.
const FEWEST_RUNS: usize = 4;
const FEWEST_VECTORS: usize = 16;

/// How the bytes of a few whole elements in memory map to the packed stream.
pub(crate) struct Shuffle {
    elements: usize,
    /// What those elements take up in memory and in the stream.
    strides: (usize, usize),
    in_memory: u64,
    /// For each byte of the target, where it is in the source.
    sources: [u8; VECTOR],
}

impl Shuffle {
    /// One for `count` elements that lie `stride` apart, if it pays and this processor can run it.
    #[inline]
    pub fn new<const PACK: bool>(element: &Shape, stride: isize, count: usize) -> Option<Self> {
        let stride =
            usize::try_from(stride).ok().filter(|it| (element.size..=VECTOR).contains(it))?;
        let elements = VECTOR / stride;
        let pays = elements * element.runs() >= FEWEST_RUNS && count >= FEWEST_VECTORS * elements;
        if !(pays && is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vbmi"))
        {
            return None;
        }
        let strides = (elements * stride, elements * element.size);
        let mut shuffle = Self { elements, strides, in_memory: 0, sources: [0; VECTOR] };
        let (mut packed, mut fits) = (0, true);
        for origin in (0..strides.0).step_by(stride) {
            element.for_each_run(origin as isize, &mut |offset, len| {
                for memory in (offset..).take(len).map(isize::cast_unsigned) {
                    fits &= memory < VECTOR;
                    let (target, source) = if PACK { (packed, memory) } else { (memory, packed) };
                    shuffle.sources[target % VECTOR] = source as u8;
                    shuffle.in_memory |= 1 << (memory % VECTOR);
                    packed += 1;
                }
            });
        }
        fits.then_some(shuffle)
    }

    /// Copies all but a few of the `count` elements, and returns how many.
    ///
    /// # Safety
    ///
    /// Each of their runs meets the conditions of [`copy::run`](crate::copy::run).
    #[target_feature(enable = "avx512bw,avx512vbmi")]
    pub unsafe fn copy<const PACK: bool>(
        &self,
        first: *mut u8,
        packed: *mut u8,
        count: usize,
    ) -> usize {
        // SAFETY: the array is as long as a vector.
        let sources = unsafe { _mm512_loadu_epi8(self.sources.as_ptr().cast()) };
        let in_stream = u64::MAX >> (VECTOR - self.strides.1);
        let vectors = count / self.elements;
        for at in 0..vectors {
            let memory = (first.wrapping_add(at * self.strides.0), self.in_memory);
            let stream = (packed.wrapping_add(at * self.strides.1), in_stream);
            let ((from, read), (to, written)) =
                if PACK { (memory, stream) } else { (stream, memory) };
            // SAFETY: the caller's promise, and the masks cover only the runs and their places.
            unsafe {
                let bytes = _mm512_maskz_loadu_epi8(read, from.cast());
                _mm512_mask_storeu_epi8(
                    to.cast(),
                    written,
                    _mm512_permutexvar_epi8(sources, bytes),
                );
            }
        }
        vectors * self.elements
    }
}

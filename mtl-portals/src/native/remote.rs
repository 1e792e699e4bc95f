//! The [`RemoteAccess`] of the installed library.

use std::mem;

use mtl_core::{Atomic, AtomicOp};
use portals4_sys::*;

use super::{Native, check, id_of, pointer};
use crate::interface::{Failure, Interface, Target};
use crate::memory::Arena;
use crate::remote::{Local, OLD_VALUE, RemoteAccess};

/// The operation, and the type that it takes the word for.
fn translate(atomic: Atomic) -> (ptl_op_t, ptl_datatype_t) {
    let (signed, unsigned) = match atomic.is_wide {
        true => (PTL_INT64_T, PTL_UINT64_T),
        false => (PTL_INT32_T, PTL_UINT32_T),
    };
    let (op, datatype) = match atomic.op {
        AtomicOp::Add => (PTL_SUM, unsigned),
        AtomicOp::And => (PTL_BAND, unsigned),
        AtomicOp::Or | AtomicOp::Load => (PTL_BOR, unsigned),
        AtomicOp::Xor => (PTL_BXOR, unsigned),
        AtomicOp::SignedMin => (PTL_MIN, signed),
        AtomicOp::SignedMax => (PTL_MAX, signed),
        AtomicOp::UnsignedMin => (PTL_MIN, unsigned),
        AtomicOp::UnsignedMax => (PTL_MAX, unsigned),
        AtomicOp::Swap => (PTL_SWAP, unsigned),
        AtomicOp::CompareSwap => (PTL_CSWAP, unsigned),
    };
    (op as _, datatype as _)
}

impl RemoteAccess for Native {
    fn has_atomics(&self) -> bool {
        self.card.limits.max_atomic_size.min(self.card.limits.max_fetch_atomic_size) >= 8
    }

    fn write(
        &mut self,
        local: Local,
        target: Target,
        offset: usize,
        tag: u64,
    ) -> Result<(), Failure> {
        let (id, portal, bits) = (id_of(Some(target.process)), target.portal.0.into(), target.bits);
        // SAFETY: the range is inside the descriptor, whose memory is ours or lent.
        self.start_on(local, tag, |descriptor, len| unsafe {
            call!(PtlPut(
                descriptor,
                0,
                len,
                PTL_ACK_REQ as _,
                id,
                portal,
                bits,
                offset as _,
                pointer(tag),
                0
            ))
        })
    }

    fn read(
        &mut self,
        local: Local,
        target: Target,
        offset: usize,
        tag: u64,
    ) -> Result<(), Failure> {
        let (id, portal, bits) = (id_of(Some(target.process)), target.portal.0.into(), target.bits);
        // SAFETY: as in `write`.
        self.start_on(local, tag, |descriptor, len| unsafe {
            call!(PtlGet(descriptor, 0, len, id, portal, bits, offset as _, pointer(tag)))
        })
    }

    fn atomic(
        &mut self,
        slot: usize,
        atomic: Atomic,
        target: Target,
        offset: usize,
        tag: u64,
    ) -> Result<(), Failure> {
        // A word with the value in its first bytes, whichever the width.
        let leading = |value: u64| match cfg!(target_endian = "big") && !atomic.is_wide {
            true => value << 32,
            false => value,
        };
        let operand = if atomic.op == AtomicOp::Load { 0 } else { atomic.operand };
        self.slot(slot)[..OLD_VALUE].copy_from_slice(&leading(operand).to_ne_bytes());
        let (expected, (op, datatype)) = (leading(atomic.expected), translate(atomic));
        let (id, portal, bits) = (id_of(Some(target.process)), target.portal.0.into(), target.bits);
        let (old, offset, user) = (OLD_VALUE as _, offset as _, pointer(tag));
        // SAFETY: the two words are apart and inside the slot, and `expected` is copied by the call.
        self.start_on(Local::Slot { slot, len: atomic.width() }, tag, |md, len| unsafe {
            if matches!(atomic.op, AtomicOp::Swap | AtomicOp::CompareSwap) {
                let expected = (&raw const expected).cast();
                call!(PtlSwap(
                    md, old, md, 0, len, id, portal, bits, offset, user, 0, expected, op, datatype
                ))
            } else {
                call!(PtlFetchAtomic(
                    md, old, md, 0, len, id, portal, bits, offset, user, 0, op, datatype
                ))
            }
        })
    }

    fn replace_slot(&mut self, slot: usize) -> Result<(), Failure> {
        let memory = Arena::zeroed(self.slot_len).ok_or(Failure::NoSpace)?;
        let fresh = self.bind_slot(memory.range(0, self.slot_len))?;
        self.retired.push((mem::replace(&mut self.slots[slot], fresh), memory));
        Ok(())
    }

    fn sync_atomics(&mut self) {
        // SAFETY: it takes nothing, and fails only before `PtlInit`.
        unsafe { PtlAtomicSync() };
    }
}

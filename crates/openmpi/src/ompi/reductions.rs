//! Finds our own kernel for a predefined operation on a predefined type.

use datatype::reduce::{Op, Reducer, Type};

use super::abi::*;
use super::library::{predefined, symbols};

/// By their handles in Fortran, from 1.
pub const OPS: [Op; 12] = [
    Op::Max,
    Op::Min,
    Op::Sum,
    Op::Product,
    Op::LogicalAnd,
    Op::BitAnd,
    Op::LogicalOr,
    Op::BitOr,
    Op::LogicalXor,
    Op::BitXor,
    Op::MaxLoc,
    Op::MinLoc,
];

/// The names of types, less `ompi_mpi_`; what their parts can be, by size; and how many they have.
///
/// Pairs with padding are left out: our kernels write it, and a program may keep data there.
/// `MPI_BYTE` has the id of `uint8_t`.
const FAMILIES: [(&str, &[Type], usize); 6] = [
    (
        "signed_char short int long long_long_int int8_t int16_t int32_t int64_t \
         integer integer1 integer2 integer4 integer8",
        &[Type::I8, Type::I16, Type::I32, Type::I64],
        1,
    ),
    (
        "unsigned_char unsigned_short unsigned unsigned_long unsigned_long_long \
         uint8_t uint16_t uint32_t uint64_t",
        &[Type::U8, Type::U16, Type::U32, Type::U64],
        1,
    ),
    ("float double real dblprec real4 real8", &[Type::F32, Type::F64], 1),
    (
        "c_float_complex c_double_complex cplex dblcplex complex8 complex16",
        &[Type::F32, Type::F64],
        2,
    ),
    ("2int", &[Type::LocatedI32], 1),
    ("float_int", &[Type::LocatedF32], 1),
];

/// By the type's id, and then by the operation.
pub struct Reductions(Vec<[Option<Reducer>; OPS.len()]>);

impl Reductions {
    pub fn new() -> Self {
        let mut table = Vec::new();
        for (names, types, parts) in FAMILIES {
            for name in names.split(' ') {
                let found = predefined::<Datatype>(&symbols().library, &format!("ompi_mpi_{name}"));
                // SAFETY: the symbol is a type, which Open MPI has set up by now.
                let Ok(datatype) = found.map(|datatype| unsafe { &*datatype }) else { continue };
                let reducer = |op| {
                    let mut all = types.iter().filter_map(|&of| Reducer::new(op, of).ok());
                    // Only a sum takes the parts of a complex number one by one.
                    all.find(|it| {
                        it.size() * parts == datatype.size && (parts == 1 || op == Op::Sum)
                    })
                };
                let Ok(id) = usize::try_from(datatype.id) else { continue };
                table.resize_with(table.len().max(id + 1), Default::default);
                table[id] = OPS.map(reducer);
            }
        }
        Self(table)
    }

    #[inline]
    pub fn find(&self, operator: &Operator, datatype: &Datatype) -> Option<&Reducer> {
        let by_op =
            self.0.get(datatype.id as usize).filter(|_| datatype.flags & TYPE_PREDEFINED != 0)?;
        by_op.get((operator.index as usize).wrapping_sub(1))?.as_ref()
    }
}

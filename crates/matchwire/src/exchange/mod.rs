//! Redistributes fields between decompositions: halos, transposes, coupling and output.
//!
//! Each rank gives [`Group::map`](crate::collectives::Group::map) the global indices that it holds
//! and those that it wants. An [`Exchanger`] made from that [`Map`] moves any number of fields.
//!
//! ```
//! use matchwire::collectives::Op;
//!
//! let job = matchwire::join()?;
//! let (me, ranks) = (u64::from(job.rank().0), u64::from(job.size()));
//! let map = job.group_of_all()?.map(&[me], &[(me + 1) % ranks, 0])?;
//!
//! let mut exchanger = map.exchanger::<u64>()?;
//! let (mut mine, mut copies) = ([100 + me], [0; 2]);
//! exchanger.go(&mine, &mut copies)?;
//! assert_eq!(copies, [100 + (me + 1) % ranks, 100]);
//!
//! exchanger.reduce(&[1, 0], &mut mine, Op::Sum)?;
//! assert_eq!(mine, [101 + me]);
//! # matchwire::Result::Ok(())
//! ```

mod device;
mod exchanger;
mod map;
mod untyped;

#[cfg(feature = "cuda")]
pub use matchwire_exchange::cuda::{Cuda, cudarc};
pub use matchwire_exchange::{Call, Error, Indices, List, MAX_INDICES, Strided, Transform};

pub use self::device::{Cpu, Device};
pub use self::exchanger::{Exchanger, Mode, Pending};
pub use self::map::Map;
pub use self::untyped::UntypedExchanger;

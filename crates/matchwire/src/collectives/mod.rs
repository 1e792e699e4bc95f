//! Barriers, broadcasts, reductions, gathers and scans, over any group of ranks.
//!
//! A [`Group`] has a blocking call for each. A [`Collective`] describes one as a value, for the
//! group to run in place, [start](Group::start) or [prepare](Group::prepare).
//!
//! ```
//! use matchwire::collectives::{Collective, Op, Owned};
//!
//! let job = matchwire::join()?;
//! let all = job.group_of_all()?;
//! let mut ranks = [0];
//! all.allreduce(&[1], &mut ranks, Op::Sum)?;
//! assert_eq!(ranks, [job.size()]);
//!
//! let greatest = Collective::allreduce(Op::Max);
//! let pending = all.start(&greatest, Owned::in_place(vec![f64::from(job.rank().0)]), None);
//! assert_eq!(pending.wait()?.output, [f64::from(job.size() - 1)]);
//! # matchwire::Result::Ok(())
//! ```

mod collective;
mod group;
mod ledger;
mod nonblocking;
mod untyped;

pub use datatype::reduce::{Located, LongDouble, Op, Reducible};
pub use matchwire_collectives::{Algorithm, Error, GroupOptions, Kind};

pub use self::collective::{Collective, Custom, Operation};
pub use self::group::Group;
pub(crate) use self::ledger::{Flight, Ledger};
pub use self::nonblocking::{Failed, Owned, Pending, Persistent};

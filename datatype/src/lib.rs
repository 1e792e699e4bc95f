//! Memory layouts compiled to resumable pack and unpack plans.
//!
//! A [`Layout`] says which bytes of memory make up one element of a message, and in what order, as
//! an MPI datatype does. Its [`Plan`] copies any part of that packed stream to or from memory,
//! with no allocation and no state between calls, so a transport can pack straight into whatever
//! buffer space it has.
//!
//! ```
//! use datatype::Layout;
//!
//! // One column of a matrix with three rows of four bytes.
//! let column = Layout::vector(3, 1, 4, &Layout::of::<u8>())?.compile();
//! let matrix = b"abcdefghijkl";
//!
//! let (mut head, mut tail) = ([0; 1], [0; 2]);
//! column.pack(matrix, 2, 0, &mut head)?;
//! column.pack(matrix, 2, 1, &mut tail)?;
//! assert_eq!((&head, &tail), (b"c", b"gk"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod bounds;
pub mod cache;
mod copy;
mod layout;
mod pages;
mod plan;
pub mod reduce;
mod shape;
#[cfg(target_arch = "x86_64")]
mod shuffle;
mod walk;

pub use layout::{Block, Field, Layout, LayoutError, MAX_DEPTH, Order};
pub use pages::table_with_capacity;
pub use plan::{OutOfBounds, Plan};

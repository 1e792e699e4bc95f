//! Whether one thread uses a job, or many.

use std::cell::RefCell;
use std::ops::DerefMut;

use parking_lot::Mutex;

/// A job that one thread uses at a time, and that takes no locks.
#[derive(Debug)]
pub enum Local {}

/// A job that threads use together. Each step of a call takes a lock, and no wait holds it.
#[derive(Debug)]
pub enum Shared {}

/// [`Local`] or [`Shared`].
pub trait Sharing: Guarding {}

impl Sharing for Local {}
impl Sharing for Shared {}

pub trait Guarding: 'static {
    type Cell<T>: From<T>;

    fn lock<T>(cell: &Self::Cell<T>) -> impl DerefMut<Target = T>;
}

impl Guarding for Local {
    type Cell<T> = RefCell<T>;

    #[inline]
    fn lock<T>(cell: &RefCell<T>) -> impl DerefMut<Target = T> {
        cell.borrow_mut()
    }
}

impl Guarding for Shared {
    type Cell<T> = Mutex<T>;

    #[inline]
    fn lock<T>(cell: &Mutex<T>) -> impl DerefMut<Target = T> {
        cell.lock()
    }
}

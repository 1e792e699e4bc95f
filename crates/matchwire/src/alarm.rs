//! One descriptor for an event loop to watch, made of an endpoint's descriptors and a timer.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use mtl_core::Mtl;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

pub(crate) struct Alarm {
    epoll: OwnedFd,
    timer: OwnedFd,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let alarm = Self { epoll: epoll::create(CreateFlags::CLOEXEC)?, timer };
        alarm.watch(alarm.timer.as_fd(), EventFlags::IN)?;
        // Every alarm of the process shares it, so nobody reads it.
        alarm.watch(crate::report::signalled()?, EventFlags::IN | EventFlags::ET)?;
        Ok(alarm)
    }

    /// Takes in the descriptors that it does not have yet.
    pub fn follow(&self, endpoint: &impl Mtl) -> io::Result<()> {
        endpoint.descriptors().into_iter().try_for_each(|it| self.watch(it, EventFlags::IN))
    }

    fn watch(&self, descriptor: BorrowedFd<'_>, events: EventFlags) -> io::Result<()> {
        match epoll::add(&self.epoll, descriptor, EventData::new_u64(0), events) {
            Err(Errno::EXIST) => Ok(()),
            added => Ok(added?),
        }
    }

    /// Has it go off after `time` at the latest. Returns `false` if it is going off already, which
    /// a loop that waits for edges would never be told.
    pub fn set(&self, time: Duration) -> io::Result<bool> {
        if time.is_zero() {
            return Ok(false);
        }
        // Zero stops the timer.
        let (it_value, zero) = (time.try_into().unwrap_or_default(), Timespec::default());
        timerfd_settime(
            &self.timer,
            TimerfdTimerFlags::empty(),
            &Itimerspec { it_interval: zero, it_value },
        )?;
        let mut events = [Event { flags: EventFlags::empty(), data: EventData::new_u64(0) }];
        Ok(epoll::wait(&self.epoll, &mut events, Some(&zero)) == Ok(0))
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

//! Passes what is typed to rank 0, which as a background process may not read the terminal itself.

use std::io::{self, PipeReader, PipeWriter, Write};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::stdio::stdin;

use crate::wait;

/// How often a job in the background looks whether it has been brought to the foreground.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(100);

/// Stops reading the terminal when dropped.
pub(crate) struct Relay {
    _running: PipeWriter,
}

impl Relay {
    /// Also returns rank 0's standard input.
    pub fn start() -> io::Result<(Self, PipeReader)> {
        let ((input, rank), (stopped, running)) = (io::pipe()?, io::pipe()?);
        // On any error the thread drops its pipe, and rank 0 sees the end of its input.
        thread::Builder::new().name("stdin".into()).spawn(move || relay(rank, &stopped))?;
        Ok((Self { _running: running }, input))
    }
}

fn relay(mut rank: PipeWriter, stopped: &PipeReader) -> io::Result<()> {
    let mut typed = [0; 4096];
    loop {
        let mut fds = [
            PollFd::new(stopped, PollFlags::IN),
            PollFd::new(&rank, PollFlags::empty()),
            PollFd::from_borrowed_fd(stdin(), PollFlags::IN),
        ];
        if wait::ready(&mut fds, None)?[..2].contains(&true) {
            return Ok(());
        }
        // In the background, the input is the shell's, and reading it would stop the launcher.
        if rustix::termios::tcgetpgrp(stdin()).is_ok_and(|g| g != rustix::process::getpgrp()) {
            wait::ready(&mut fds[..2], Some(Instant::now() + BACKGROUND_PAUSE))?;
            continue;
        }
        match rustix::io::read(stdin(), &mut typed) {
            Ok(0) => return Ok(()),
            Err(Errno::INTR | Errno::AGAIN) => {}
            len => rank.write_all(&typed[..len?])?,
        }
    }
}

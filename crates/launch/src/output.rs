//! Carries the ranks' output to ours, on a thread of its own so that a slow reader holds up
//! neither signals nor start-up.

use std::io::{self, PipeReader, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::stdio::{stderr, stdout};

use crate::lines::{CAPACITY, Merger};
use crate::wait;

/// The pipes of the ranks started so far, for each of our outputs.
pub(crate) struct Pipes(Vec<(BorrowedFd<'static>, Vec<PipeReader>)>);

impl Pipes {
    pub fn new() -> Self {
        let identity = |fd| rustix::fs::fstat(fd).map(|file| (file.st_dev, file.st_ino));
        // Where both go to one place they share lines, and one pipe keeps a rank's own order.
        let outputs = if identity(stdout()) == identity(stderr()) { 1 } else { 2 };
        Self([stdout(), stderr()].into_iter().take(outputs).map(|fd| (fd, Vec::new())).collect())
    }

    /// Connects the next rank.
    pub fn attach(&mut self, command: &mut Command) -> io::Result<()> {
        for (index, (_, readers)) in self.0.iter_mut().enumerate() {
            let (reader, writer) = io::pipe()?;
            readers.push(reader);
            if index == 0 {
                command.stdout(writer.try_clone()?);
            }
            command.stderr(writer);
        }
        Ok(())
    }

    pub fn forward(self) -> io::Result<Forwarder> {
        let (control, theirs) = UnixStream::pair()?;
        let channels = self.0.into_iter().map(|(fd, pipes)| Channel::new(fd, pipes)).collect();
        let thread = thread::Builder::new().name("output".into());
        Ok(Forwarder { control, thread: thread.spawn(move || forward(channels, theirs))? })
    }
}

/// The running thread. Its descriptor becomes readable when there is [`News`].
pub(crate) struct Forwarder {
    control: UnixStream,
    thread: JoinHandle<io::Result<bool>>,
}

pub(crate) enum News {
    /// One of our outputs cannot be written, and what is meant for it is being discarded.
    Failed,
    Finished,
}

impl Forwarder {
    pub fn news(&mut self) -> News {
        if self.control.read_exact(&mut [0]).is_ok() { News::Failed } else { News::Finished }
    }

    /// Asks for what is in the pipes now, without waiting for them to be closed.
    pub fn drain(&self) {
        _ = self.control.shutdown(Shutdown::Write);
    }

    /// After [`News::Finished`], says whether standard error ends in mid-line, or why output was
    /// lost.
    pub fn join(self) -> io::Result<bool> {
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl AsFd for Forwarder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.control.as_fd()
    }
}

fn forward(mut channels: Vec<Channel>, mut control: UnixStream) -> io::Result<bool> {
    let (mut buffer, mut draining, mut result) = (vec![0; CAPACITY], false, Ok(()));
    while !channels.iter().all(|channel| channel.merger.is_finished()) {
        let (mut fds, mut owners) = (Vec::new(), Vec::new());
        for (index, channel) in channels.iter().enumerate() {
            for (rank, pipe) in channel.readable() {
                fds.push(PollFd::new(pipe, PollFlags::IN));
                owners.push((index, rank));
            }
        }
        fds.extend((!draining).then(|| PollFd::new(&control, PollFlags::IN)));
        let deadline = channels.iter().filter_map(|channel| channel.merger.deadline()).min();
        let ready = wait::ready(&mut fds, deadline)?;

        // Taken before any write, so that time lost to a slow reader makes no line look stale.
        let now = Instant::now();
        for (&(index, rank), _) in owners.iter().zip(&ready).filter(|(_, ready)| **ready) {
            channels[index].read(rank, &mut buffer, now)?;
        }
        if !draining && ready[owners.len()] {
            draining = true;
            channels.iter_mut().try_for_each(Channel::limit_to_present)?;
        }
        for Channel { merger, sink, .. } in &mut channels {
            if let Err(error) = merger.write_due(sink, now) {
                (sink.0, result) = (None, result.and(Err(error)));
                _ = control.write_all(&[0]);
            }
        }
    }
    result.map(|()| channels.last().is_some_and(|stderr| stderr.merger.is_mid_line()))
}

/// Standard output or standard error, of all ranks.
struct Channel {
    /// By rank, until the end of each.
    pipes: Vec<Option<io::Take<PipeReader>>>,
    merger: Merger,
    sink: Sink,
}

impl Channel {
    fn new(fd: BorrowedFd<'static>, pipes: Vec<PipeReader>) -> Self {
        let merger = Merger::new(pipes.len());
        let pipes = pipes.into_iter().map(|pipe| Some(pipe.take(u64::MAX))).collect();
        Self { pipes, merger, sink: Sink(Some(fd)) }
    }

    fn readable(&self) -> impl Iterator<Item = (usize, &PipeReader)> {
        let pipes = self.pipes.iter().enumerate().filter(|&(rank, _)| self.merger.has_room(rank));
        pipes.filter_map(|(rank, pipe)| Some((rank, pipe.as_ref()?.get_ref())))
    }

    fn read(&mut self, rank: usize, buffer: &mut [u8], now: Instant) -> io::Result<()> {
        if let Some(pipe) = &mut self.pipes[rank] {
            match pipe.read(buffer)? {
                0 => pipe.set_limit(0),
                len => self.merger.push(rank, &buffer[..len], now),
            }
        }
        self.close_if_spent(rank);
        Ok(())
    }

    /// Ends each pipe after the bytes that are in it, whoever may still be writing to it.
    fn limit_to_present(&mut self) -> io::Result<()> {
        for rank in 0..self.pipes.len() {
            if let Some(pipe) = &mut self.pipes[rank] {
                pipe.set_limit(rustix::io::ioctl_fionread(pipe.get_ref())?);
            }
            self.close_if_spent(rank);
        }
        Ok(())
    }

    fn close_if_spent(&mut self, rank: usize) {
        if self.pipes[rank].take_if(|pipe| pipe.limit() == 0).is_some() {
            self.merger.end(rank);
        }
    }
}

/// One of our outputs, unbuffered. Once it has failed it discards, so that ranks can end quietly.
struct Sink(Option<BorrowedFd<'static>>);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(fd) = self.0 else { return Ok(bytes.len()) };
        loop {
            match rustix::io::write(fd, bytes) {
                // Whoever shares the descriptor may have made it non-blocking.
                Err(Errno::AGAIN) => wait::ready(&mut [PollFd::new(&fd, PollFlags::OUT)], None)?,
                result => return Ok(result?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

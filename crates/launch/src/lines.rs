//! Merges the output of many ranks so that no line holds bytes of two. No I/O of its own, no clock.
//!
//! Whole lines go out at once. An unfinished line goes out after a short wait and is then *open*:
//! other ranks hold their output back until it ends. They cannot do so for ever, since its writer
//! may be waiting for them, so in time a newline is put in and they go ahead.

use std::io::{self, Write};
use std::time::{Duration, Instant};

/// How much of one rank's output is held before the rank is made to wait.
pub(crate) const CAPACITY: usize = 64 << 10;
/// How long an unfinished line is held in the hope of its end.
const LINGER: Duration = Duration::from_millis(50);
/// How long output waits for another rank's open line.
const PATIENCE: Duration = Duration::from_secs(1);
/// The unit in which C's stdio writes to a pipe, wherever the lines end.
const STDIO_BLOCK: usize = 4096;

pub(crate) struct Merger {
    sources: Vec<Source>,
    open: Option<OpenLine>,
}

#[derive(Default)]
struct Source {
    held: Vec<u8>,
    /// The length of the whole lines in `held`.
    whole: usize,
    /// When `held` began to wait.
    since: Option<Instant>,
    /// The last line is unfinished only because the rank's own buffer holds the rest.
    buffered: bool,
    /// The current line has been broken already, so nobody waits for it again.
    broken: bool,
    ended: bool,
}

struct OpenLine {
    rank: usize,
    /// When it last grew by a block or more. A line that is merely long is waited for.
    streamed: Option<Instant>,
}

impl Merger {
    pub fn new(ranks: usize) -> Self {
        Self { sources: (0..ranks).map(|_| Source::default()).collect(), open: None }
    }

    pub fn has_room(&self, rank: usize) -> bool {
        self.sources[rank].held.len() < CAPACITY
    }

    pub fn is_finished(&self) -> bool {
        self.sources.iter().all(|source| source.ended && source.held.is_empty())
    }

    pub fn is_mid_line(&self) -> bool {
        self.open.is_some()
    }

    pub fn push(&mut self, rank: usize, bytes: &[u8], now: Instant) {
        let source = &mut self.sources[rank];
        let newline = bytes.iter().rposition(|&byte| byte == b'\n');
        if source.held.is_empty() || (source.whole == 0 && newline.is_some()) {
            source.since = Some(now);
        }
        source.whole = newline.map_or(source.whole, |at| source.held.len() + at + 1);
        source.buffered =
            bytes.len().is_multiple_of(STDIO_BLOCK) && newline.is_some() && !bytes.contains(&0);
        source.held.extend_from_slice(bytes);
    }

    pub fn end(&mut self, rank: usize) {
        self.sources[rank].ended = true;
    }

    /// When [`write_due`](Self::write_due) next has something to write.
    pub fn deadline(&self) -> Option<Instant> {
        (0..self.sources.len()).filter_map(|rank| self.due(rank)).min()
    }

    pub fn write_due(&mut self, out: &mut impl Write, now: Instant) -> io::Result<()> {
        // Start with the open line, so that it may end, and so that long lines take turns.
        let (first, ranks) = (self.open.as_ref().map_or(0, |open| open.rank), self.sources.len());
        for may_open in [false, true] {
            for rank in (first + usize::from(may_open)..).take(ranks).map(|rank| rank % ranks) {
                let Source { held, whole, .. } = &self.sources[rank];
                let len = if *whole > 0 { *whole } else { held.len() };
                let opens = *whole == 0 && !self.is_open(rank);
                if (may_open || !opens) && self.due(rank).is_some_and(|due| due <= now) {
                    self.write(rank, len, out, now)?;
                }
            }
        }
        Ok(())
    }

    fn is_open(&self, rank: usize) -> bool {
        self.open.as_ref().is_some_and(|open| open.rank == rank)
    }

    /// When the rank's held output should go out, if nothing more happens.
    fn due(&self, rank: usize) -> Option<Instant> {
        let source = &self.sources[rank];
        let since = source.since?;
        let alone =
            if source.whole > 0 || source.ended || !self.has_room(rank) || self.is_open(rank) {
                since
            } else if source.buffered && self.sources.len() > 1 {
                return None;
            } else {
                since + LINGER
            };
        let in_the_way = self.open.as_ref().filter(|open| {
            let writer = &self.sources[open.rank];
            open.rank != rank && !writer.ended && !writer.broken
        });
        Some(in_the_way.map_or(alone, |open| open.streamed.unwrap_or(since).max(since) + PATIENCE))
    }

    fn write(
        &mut self,
        rank: usize,
        len: usize,
        out: &mut impl Write,
        now: Instant,
    ) -> io::Result<()> {
        if let Some(open) = self.open.take_if(|open| open.rank != rank) {
            self.sources[open.rank].broken = true;
            out.write_all(b"\n")?;
        }
        let source = &mut self.sources[rank];
        out.write_all(&source.held[..len])?;
        source.held.drain(..len);
        source.since = (!source.held.is_empty()).then_some(now);
        if std::mem::take(&mut source.whole) > 0 {
            (self.open, source.broken) = (None, false);
        } else {
            let open = self.open.get_or_insert(OpenLine { rank, streamed: None });
            open.streamed = if len >= STDIO_BLOCK { Some(now) } else { open.streamed };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is out after two ranks write the given text at the given milliseconds.
    fn merged(writes: &[(u64, usize, &str)], until: u64) -> String {
        let (start, mut merger, mut out) = (Instant::now(), Merger::new(2), Vec::new());
        for millis in 0..=until {
            let now = start + Duration::from_millis(millis);
            for (_, rank, text) in writes.iter().filter(|write| write.0 == millis) {
                merger.push(*rank, text.as_bytes(), now);
            }
            merger.write_due(&mut out, now).unwrap();
            assert!(merger.deadline().is_none_or(|deadline| deadline > now));
        }
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn an_unfinished_line_appears_and_is_waited_for() {
        let writes = [(0, 0, "name? "), (100, 1, "b\n"), (900, 0, "a\n")];
        assert_eq!(merged(&writes, 800), "name? ");
        assert_eq!(merged(&writes, 900), "name? a\nb\n");
    }

    #[test]
    fn a_line_that_never_ends_holds_others_up_only_once() {
        let writes = [(0, 0, "1%"), (100, 1, "a\n"), (1200, 0, "2%"), (1300, 1, "b\n")];
        assert_eq!(merged(&writes, 1300), "1%\na\n2%\nb\n");
    }

    #[test]
    fn a_long_line_is_not_broken_while_it_streams() {
        let block = "x".repeat(STDIO_BLOCK);
        let writes = [(0, 0, &*block), (100, 1, "b\n"), (900, 0, &block), (1800, 0, "\n")];
        assert_eq!(merged(&writes, 1800), format!("{block}{block}\nb\n"));
    }

    #[test]
    fn a_line_cut_by_a_full_stdio_buffer_is_kept_whole() {
        let line = "x".repeat(STDIO_BLOCK - 3) + "\n";
        let writes = [(0, 0, &*format!("{line}st")), (100, 1, "b\n"), (3000, 0, "ep\n")];
        assert_eq!(merged(&writes, 3000), format!("{line}b\nstep\n"));
    }
}

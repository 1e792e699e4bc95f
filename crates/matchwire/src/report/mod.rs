//! What a rank says of itself on standard error: its traffic, and what it is waiting for.

mod signal;

use std::io::{self, Write};

use mtl_core::{
    BitLayout, MatchBits, Mtl, Outstanding, Pattern, PendingSend, Rank, SendMode, Service, Status,
    Traffic,
};

pub(crate) use self::signal::{listen, signalled};

/// The most lines of each kind.
const MOST_LINES: usize = 20;

fn say(rank: Rank, text: &str) {
    // One write, so that the lines of different ranks do not mix. A closed stream is no fault.
    io::stderr().write_all(format!("matchwire: rank {rank} {text}\n").as_bytes()).ok();
}

/// Prints the lines that `MATCHWIRE_STATS` asks for.
pub fn report_traffic(rank: Rank, traffic: impl IntoIterator<Item = (&'static str, Traffic)>) {
    for (backend, Traffic { sent, sent_bytes, received, received_bytes }) in traffic {
        let sent = format!("sent {sent} messages, {sent_bytes} bytes");
        say(
            rank,
            &format!("{backend}: {sent}; received {received} messages, {received_bytes} bytes"),
        );
    }
}

/// Answers the signal that `MATCHWIRE_REPORT_SIGNAL` names.
pub(crate) struct Reporter {
    pub rank: Rank,
    /// How the runtime divides its match bits, if it is as MPI does.
    pub layout: Option<BitLayout>,
    answered: u32,
}

impl Reporter {
    pub fn new() -> Self {
        Self { rank: Rank(0), layout: None, answered: signal::count() }
    }

    #[inline(always)]
    pub fn is_asked(&self) -> bool {
        signal::count() != self.answered
    }

    #[cold]
    pub fn answer(&mut self, endpoint: &mut impl Mtl) {
        self.answered = signal::count();
        let Outstanding { sends, receives, arriving, unexpected } =
            endpoint.outstanding().unwrap_or_default();
        let counts = format!("{} sends, {} receives", sends.len(), receives.len() + arriving.len());
        say(self.rank, &format!("has pending: {counts}, {} unexpected messages", unexpected.len()));
        self.list(sends, |PendingSend { status, mode, is_unmatched }| {
            let how = if mode == SendMode::Synchronous { "synchronously " } else { "" };
            let needs = if is_unmatched { "receive it" } else { "poll" };
            format!("sends {how}to {}, and waits for that rank to {needs}", self.message(status))
        });
        self.list(receives, |(pattern, capacity)| {
            let from = pattern.peer().map_or("any rank".into(), |peer| peer.to_string());
            format!(
                "waits for a message from {from} ({}, up to {capacity} bytes)",
                self.bits(pattern)
            )
        });
        self.list(arriving, |(status, arrived)| {
            format!("is receiving from {}, and has {arrived} bytes", self.message(status))
        });
        self.list(unexpected, |status| {
            format!("has no receive for a message from {}", self.message(status))
        });
    }

    fn list<T>(&self, items: Vec<T>, describe: impl Fn(T) -> String) {
        let more = items.len().saturating_sub(MOST_LINES);
        items.into_iter().take(MOST_LINES).for_each(|item| say(self.rank, &describe(item)));
        if more > 0 {
            say(self.rank, &format!("has {more} more like those"));
        }
    }

    fn message(&self, Status { peer, bits, len }: Status) -> String {
        format!("{peer} ({}, {len} bytes)", self.bits(Pattern::exact(bits)))
    }

    fn bits(&self, pattern: Pattern) -> String {
        let (bits, ignore) = (pattern.bits(), pattern.ignore());
        let mask = if ignore == 0 { String::new() } else { format!(" ignoring {ignore:#x}") };
        let raw = format!("bits {:#x}{mask}", bits.get());
        match (Service::owning(bits), self.layout) {
            (Some(Service::OneSided), _) => "for one-sided operations".into(),
            (Some(Service::Collectives), _) => "for a collective".into(),
            (Some(Service::Exchange), _) => "for an exchange".into(),
            (None, Some(layout)) => {
                let ignores_tag = layout.tag(MatchBits::from_wire(ignore)).0 != 0;
                let tag = if ignores_tag {
                    "any tag".into()
                } else {
                    format!("tag {}", layout.tag(bits).0)
                };
                format!("context {}, {tag}, {raw}", layout.context(bits).0)
            }
            (None, None) => raw,
        }
    }
}

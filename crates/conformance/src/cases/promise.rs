//! The sentences of the contract, from the documentation of `mtl-core` and the layers on it.

pub const ORDER: &str = "Two messages from one sender that match one receive are matched in the \
    order sent, whatever their sizes or modes.";
pub const EARLIEST: &str = "A message takes the earliest posted receive that it matches.";
pub const MASKS: &str = "Messages from any peer that agree with `bits` wherever `ignore` is zero.";
pub const NEGATIVE_TAGS: &str = "Negative tags belong to collectives, and never match a wildcard.";
pub const CONTEXTS: &str = "Messages never match across contexts.";
pub const INTERNAL: &str = "The same bits in the space kept for Matchwire's own layers, which no \
    pattern built on `MatchBits::new` can match.";
pub const NAMED: &str = "Narrows the pattern to one sender, whose death then fails the receive.";

pub const COMPLETION: &str = "Every request completes exactly once, with a `Status` or an error.";
pub const STANDARD: &str = "A standard send completes once the buffer may be reused.";
pub const SYNCHRONOUS: &str = "A synchronous send completes only once a receive or a matched \
    probe has taken the message. A probe is no match.";
pub const READY: &str =
    "As `Standard`, and the caller promises that the receive is already posted.";
pub const BLOCKING: &str = "Sends and waits for the completion. Whatever else `progress` reports \
    goes to `meanwhile`.";
pub const DETACH: &str = "Makes a pending send independent of the caller's buffer, by copying it. \
    The send goes on and completes as usual.";
pub const TRAFFIC: &str = "What each back end in use has carried so far, by its name.";

pub const SIZES: &str = "Lengths are 64-bit. Zero bytes, and sending to oneself, are ordinary.";
pub const LAYOUTS: &str = "A buffer is `count` elements laid out by `plan` from `base`.";
pub const TRUNCATION: &str = "A message longer than the buffer fills the buffer, touches nothing \
    past it, and reports `Error::Truncated` with its full length. The sender completes, and later \
    messages are unharmed.";

pub const BACK_PRESSURE: &str =
    "A full queue never fails a send or drops a message: the send waits in order.";
pub const BUDGET: &str = "Unexpected payload is held within a budget. Past it, senders send the \
    envelope alone and keep the payload, so a wanted message behind any number of unwanted ones \
    arrives.";

pub const PROBE: &str = "Describes the message that a receive with `pattern` would take, and \
    leaves it in place. A loop that only probes makes progress.";
pub const MATCHED_PROBE: &str =
    "As `iprobe`, but takes the message, so that only `imrecv` can receive it.";
pub const CANCEL: &str = "A receive gets a whole message or none, and no message is lost to a \
    cancel. For a send the answer may always be `Cancel::TooLate`.";
pub const STALE_ID: &str = "Using a request's id after the completion is harmless.";

pub const ADD: &str = "`add_procs` can be called at any time and waits for nobody. Messages from \
    an endpoint are matched once it has been added.";
pub const BAD_ADDRESS: &str = "A peer that is already known, or an address that cannot be used, \
    is an error; the peers before it stay added.";
pub const UNKNOWN_PEER: &str =
    "A peer that was never given to `add_procs` is `Error::UnknownPeer`.";
pub const REMOVE: &str = "Releases what is held for these peers, who from then on count as dead.";
pub const LAST_SEND: &str = "`finalize` is ready once every send has ended; a message whose send \
    has completed still arrives after the endpoint is dropped.";
pub const LEFTOVERS: &str = "Posted receives are cancelled and unreceived messages dropped. \
    `finalize` does not wait for a peer that is dead or is finalizing too.";
pub const SEEN_AS_DEAD: &str = "Once `finalize` is ready, peers see the endpoint as dead.";
pub const FAILURE: &str =
    "A dead peer fails the requests that name it with `Error::PeerLost`, and the rest go on.";
pub const ARRIVED_WHOLE: &str =
    "Messages that had arrived whole from a dead peer can still be received.";

pub const QUIET: &str = "`is_quiet` stands in for a call of `progress` that would be idle.";
pub const OUTSTANDING: &str = "The requests and messages that have not ended, all of them.";
pub const SLEEP: &str = "Nothing that needs a call of `progress` happens unannounced in the time \
    that `arm` returns. It is zero if anything has arrived or completed since the last time.";

pub const LOCAL_ID: &str =
    "A local id is reported once the local memory may be reused, or has been filled.";
pub const REMOTE_ID: &str = "A remote id is reported once the data is visible at the target, or has \
    been read. Those from one peer come in the order of its calls, each after every earlier operation.";
pub const FLUSH: &str =
    "Then every operation that has been started on `peer` has ended on both sides.";
pub const ATOMIC: &str = "Atomics of one width on one word are atomic among all processes.";
pub const ADVERT: &str =
    "`finished` is delivered as a remote id once the peer has finished with the buffer.";
pub const BUSY: &str = "A full queue is `Error::Busy`, and loses nothing.";
pub const REACH: &str = "How a peer's memory can be reached without its help.";
pub const REFUSAL: &str = "An operation out of bounds, or with a descriptor that is not registered, \
    touches nothing and is an error at its initiator.";

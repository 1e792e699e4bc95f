//! What ranks learn of one-sided operations: completions, notifications and adverts.

use std::mem::MaybeUninit;

use matchwire::one_sided::{Advert, Completion, Filter, Side};

use crate::arguments::{required, unknown};
use crate::error::{Result, mw_error};
use crate::handles::MW_NULL;
use crate::job::mw_job;
use crate::messages::MW_ANY_RANK;
use crate::one_sided::MW_NO_ID;
use crate::regions::{mw_descriptor, mw_region};
use crate::seats::enter;
use crate::session::Session;

/// Which end of a one-sided operation is reported.
pub type mw_side = i32;
/// That of the rank which started it.
pub const MW_LOCAL: mw_side = 1;
/// That of its target.
pub const MW_REMOTE: mw_side = 2;
/// Either, when taking completions.
pub const MW_EITHER_SIDE: mw_side = 3;

/// The end of a one-sided operation.
#[repr(C)]
pub struct mw_completion {
    /// The id that it was given. It is `MW_NO_ID` for the failure of one that had none, and for an
    /// id from Rust that is not a number.
    pub id: u64,
    /// At the local end of an atomic, the bits of the word's old value. Otherwise zero.
    pub value: u64,
    /// The rank at the other end.
    pub rank: u32,
    /// `MW_LOCAL` or `MW_REMOTE`.
    pub side: mw_side,
}

/// A region that another rank has offered, until `mw_advert_finish`.
pub type mw_advert = u64;

/// Stores a completion, and returns its operation's result.
#[inline(always)]
fn deliver(
    Completion { side, peer, id, result }: Completion,
    out: &mut MaybeUninit<mw_completion>,
) -> Result {
    let id = id.and_then(|id| id.number()).unwrap_or(MW_NO_ID);
    let side = if side == Side::Local { MW_LOCAL } else { MW_REMOTE };
    let out = out.write(mw_completion { id, value: 0, rank: peer.0, side });
    out.value = result?;
    Ok(())
}

impl Session {
    #[inline(always)]
    fn filter(&self, side: mw_side, rank: u32) -> Result<Filter> {
        let filter = match side {
            MW_LOCAL => Filter::LOCAL,
            MW_REMOTE => Filter::REMOTE,
            MW_EITHER_SIDE => Filter::ANY,
            _ => return Err(unknown("mw_side", side)),
        };
        Ok(if rank == MW_ANY_RANK { filter } else { filter.with(self.rank(rank)?) })
    }

    fn keep_advert(
        &mut self,
        advert: Advert,
        descriptor: &mut MaybeUninit<mw_descriptor>,
    ) -> mw_advert {
        descriptor.write(advert.descriptor.into());
        self.adverts.insert(advert)
    }
}

/// Delivers a remote id to a rank, after all that has been started on it. It needs no region.
#[unsafe(no_mangle)]
pub extern "C" fn mw_notify(job: mw_job, to: u32, remote_id: u64) -> mw_error {
    enter(job, |session| Ok(session.one_sided.notify(session.rank(to)?, remote_id)?))
}

/// Waits for the earliest completion on a side, to or from a rank or `MW_ANY_RANK`, stores it, and
/// returns its operation's result. If the wait itself fails, the completion's side is 0.
#[unsafe(no_mangle)]
pub extern "C" fn mw_completion_wait(
    job: mw_job,
    side: mw_side,
    rank: u32,
    completion: Option<&mut MaybeUninit<mw_completion>>,
) -> mw_error {
    enter(
        job,
        #[inline(always)]
        |session| {
            let completion = required(completion, "completion")?;
            completion.write(mw_completion { id: MW_NO_ID, value: 0, rank, side: 0 });
            deliver(session.one_sided.wait(session.filter(side, rank)?)?, completion)
        },
    )
}

/// As `mw_completion_wait`, without waiting. The completion is stored only if one is `found`.
#[unsafe(no_mangle)]
pub extern "C" fn mw_completion_probe(
    job: mw_job,
    side: mw_side,
    rank: u32,
    found: Option<&mut MaybeUninit<bool>>,
    completion: Option<&mut MaybeUninit<mw_completion>>,
) -> mw_error {
    enter(job, |session| {
        let found = required(found, "found")?.write(false);
        let completion = required(completion, "completion")?;
        let taken = session.one_sided.probe(session.filter(side, rank)?);
        *found = taken.is_some();
        taken.map_or(Ok(()), |taken| deliver(taken, completion))
    })
}

/// Offers a region to a rank under a tag, for it to put to or get from. `finished_id` arrives as a
/// remote id once that rank has called `mw_advert_finish`.
#[unsafe(no_mangle)]
pub extern "C" fn mw_advertise(
    job: mw_job,
    to: u32,
    tag: u64,
    region: mw_region,
    finished_id: u64,
) -> mw_error {
    enter(job, |session| {
        let descriptor = session.regions.get(region)?.descriptor();
        Ok(session.one_sided.advertise(session.rank(to)?, tag, &descriptor, finished_id)?)
    })
}

/// Waits for the earliest region that a rank has advertised under `tag`, and gives its descriptor.
#[unsafe(no_mangle)]
pub extern "C" fn mw_advert_wait(
    job: mw_job,
    from: u32,
    tag: u64,
    descriptor: Option<&mut MaybeUninit<mw_descriptor>>,
    advert: Option<&mut MaybeUninit<mw_advert>>,
) -> mw_error {
    enter(job, |session| {
        let (descriptor, advert) =
            (required(descriptor, "descriptor")?, required(advert, "advert")?);
        let found = session.one_sided.wait_for_advert(session.rank(from)?, tag)?;
        advert.write(session.keep_advert(found, descriptor));
        Ok(())
    })
}

/// As `mw_advert_wait`, without waiting. If there is no advert, it gives `MW_NULL`.
#[unsafe(no_mangle)]
pub extern "C" fn mw_advert_probe(
    job: mw_job,
    from: u32,
    tag: u64,
    descriptor: Option<&mut MaybeUninit<mw_descriptor>>,
    advert: Option<&mut MaybeUninit<mw_advert>>,
) -> mw_error {
    enter(job, |session| {
        let (descriptor, advert) =
            (required(descriptor, "descriptor")?, required(advert, "advert")?);
        let found = session.one_sided.probe_advert(session.rank(from)?, tag);
        advert.write(found.map_or(MW_NULL, |found| session.keep_advert(found, descriptor)));
        Ok(())
    })
}

/// Tells the advertiser, once this rank's operations on it have taken effect, and frees the advert.
/// After `MW_ERROR_BUSY` the advert stays.
#[unsafe(no_mangle)]
pub extern "C" fn mw_advert_finish(job: mw_job, advert: Option<&mut mw_advert>) -> mw_error {
    enter(job, |session| {
        let advert = required(advert, "advert")?;
        let told = session.one_sided.finish(session.adverts.get(*advert)?);
        if !told.as_ref().is_err_and(matchwire::Error::is_busy) {
            session.adverts.take(advert)?;
        }
        Ok(told?)
    })
}

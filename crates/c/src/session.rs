//! A job, and all that its handles name.

use std::time::Duration;

use matchwire::collectives::Group;
use matchwire::datatype::reduce::Reducer;
use matchwire::exchange::{Map, Transform};
use matchwire::mtl_core::{self, Message};
use matchwire::one_sided::{Advert, OneSided, Region};
use matchwire::raw::Raw;
use matchwire::{Job, Rank};

use crate::error::Result;
use crate::exchange::Exchanger;
use crate::handles::Handles;
use crate::layouts::Layouts;

/// `'static` stands for the life of the job, which its seat drops after this.
pub(crate) struct Session {
    pub job: &'static Job,
    pub raw: Raw<'static>,
    pub one_sided: OneSided<'static>,
    pub has_timeout: bool,
    pub messages: Handles<Message>,
    pub layouts: Layouts,
    pub reductions: Handles<Reducer>,
    pub transforms: Handles<Transform>,
    pub exchangers: Handles<Exchanger>,
    pub maps: Handles<Map<'static>>,
    pub groups: Handles<Group<'static>>,
    pub adverts: Handles<Advert>,
    pub regions: Handles<Region<'static>>,
}

impl Session {
    pub fn new(job: &'static Job) -> Self {
        Self {
            job,
            raw: job.raw(),
            one_sided: job.one_sided(),
            has_timeout: false,
            messages: Handles::new("message"),
            layouts: Layouts::new(),
            reductions: Handles::new("reduction"),
            transforms: Handles::new("transform"),
            exchangers: Handles::new("exchanger"),
            maps: Handles::new("map"),
            groups: Handles::new("group"),
            adverts: Handles::new("advert"),
            regions: Handles::new("region"),
        }
    }

    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        let (raw, one_sided) = (self.job.raw(), self.job.one_sided());
        (self.raw, self.one_sided) = match timeout {
            Some(timeout) => (raw.with_timeout(timeout), one_sided.with_timeout(timeout)),
            None => (raw, one_sided),
        };
        self.has_timeout = timeout.is_some();
    }

    #[inline(always)]
    pub fn rank(&self, rank: u32) -> Result<Rank> {
        let size = self.job.size();
        if rank >= size {
            return Err(mtl_core::Error::out_of_range("rank", rank, size).into());
        }
        Ok(Rank(rank))
    }
}

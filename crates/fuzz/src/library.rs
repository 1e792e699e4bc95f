//! What reaches the parsers through the library's own calls.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use matchwire::one_sided::{Descriptor, Ids};
use matchwire::settings::TABLE;
use matchwire::{Backend, JobShape, Settings, open_endpoint};
use mtl_core::{Mtl, Peer};

use crate::Mangle;

/// Adding a peer connects to nothing.
pub fn address(mangle: Mangle<'_>) -> bool {
    let open = |backends: &[Backend]| {
        let mut settings = Settings::default();
        settings.backends = backends.into();
        open_endpoint(&settings, JobShape { size: 2, spans_hosts: false }).expect("it opens")
    };
    let mut address = open(&[Backend::Shm, Backend::Tcp]).address();
    mangle(&mut address);
    let added =
        [Backend::Shm, Backend::Tcp].map(|it| open(&[it]).add_procs(&[(Peer(1), &address)]));
    added.iter().all(Result::is_ok)
}

pub fn descriptor(mangle: Mangle<'_>) -> bool {
    let (job, mut guarded) = (matchwire::join().expect("it is a job of one"), [0_u64; 24]);
    let rma = job.one_sided();
    let mut reach = |descriptor: Descriptor| {
        let mut bytes = bytemuck::bytes_of(&descriptor).to_vec();
        mangle(&mut bytes);
        bytes.resize(size_of::<Descriptor>(), 0);
        let descriptor: Descriptor = bytemuck::pod_read_unaligned(&bytes);
        let last = descriptor.at(descriptor.size().saturating_sub(8));
        let put = rma.put(&[1_u64], last, Ids::NONE).and_then(|()| rma.flush_all());
        put.and(rma.read(&mut [0_u64], last)).is_ok()
    };
    let registered = rma.register(&mut guarded[8..16], |region| Ok(reach(region.descriptor())));
    assert!(guarded[..8] == [0; 8] && guarded[16..] == [0; 8], "a put left its region");
    registered.expect("it is registered")
        & reach(rma.allocate(64).expect("there is memory").descriptor())
}

pub fn settings(mangle: Mangle<'_>) -> bool {
    let variables = TABLE.iter().map(|setting| {
        let mut value = setting.default.into();
        mangle(&mut value);
        (setting.name.into(), OsString::from_vec(value))
    });
    Settings::from_variables(variables).is_ok()
}

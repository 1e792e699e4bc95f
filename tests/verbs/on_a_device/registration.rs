//! Registered memory: never stale, and never needed.

use std::ffi::c_void;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, FromRawFd};
use std::time::Duration;
use std::{ptr, slice, thread};

use linux_raw_sys::general::{
    UFFD_API, UFFD_USER_MODE_ONLY, uffd_msg, uffdio_api, uffdio_copy, uffdio_range, uffdio_register,
};
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_COPY, UFFDIO_REGISTER};
use matchwire::{ANY_SOURCE, Job, Rank, Result, SendMode, Tag};

use crate::support::numbers;
use crate::{LARGE, job, job_of, on_roce, pass};

/// Root may lock any amount of memory, unless it gives that up.
fn with_locked_memory(kibibytes: u32) -> String {
    format!("ulimit -l {kibibytes}; $( ((EUID)) || echo setpriv --bounding-set -ipc_lock)")
}

/// Maps `LARGE` bytes, at `at` unless that is null.
fn map(at: *mut c_void, flags: i32, file: Option<&File>) -> *mut c_void {
    let flags = flags
        | if at.is_null() { 0 } else { libc::MAP_FIXED }
        | if file.is_some() { 0 } else { libc::MAP_ANONYMOUS };
    // SAFETY: `at` is null, or one of the test's own mappings.
    let start = unsafe {
        libc::mmap(
            at,
            LARGE,
            libc::PROT_READ | libc::PROT_WRITE,
            flags,
            file.map_or(-1, File::as_raw_fd),
            0,
        )
    };
    assert_ne!(start, libc::MAP_FAILED);
    start
}

/// Often enough for the registration to be kept, and then used.
fn pass_repeatedly(
    job: &Job,
    start: *mut c_void,
    seeds: &mut impl Iterator<Item = u32>,
) -> Result<()> {
    // SAFETY: the mapping is the test's own, and this is the only reference to it.
    let buffer = unsafe { slice::from_raw_parts_mut(start.cast(), LARGE / 4) };
    seeds.take(3).try_for_each(|seed| pass(job, buffer, seed))
}

#[test]
fn a_registration_is_never_stale() {
    job("", |job| {
        let (seeds, start) = (&mut (0..), map(ptr::null_mut(), libc::MAP_PRIVATE, None));
        // SAFETY: each acts on the test's own mapping, to which there is no reference meanwhile.
        let changes: [&dyn Fn(); 7] = unsafe {
            [
                &|| _ = map(start, libc::MAP_PRIVATE, None),
                &|| {
                    assert_eq!(libc::syscall(libc::SYS_munmap, start, LARGE), 0);
                    map(start, libc::MAP_PRIVATE, None);
                },
                &|| assert_eq!(libc::madvise(start.byte_add(8192), 4096, libc::MADV_DONTNEED), 0),
                &|| {
                    let (other, flags) = (
                        map(ptr::null_mut(), libc::MAP_PRIVATE, None),
                        libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED,
                    );
                    assert_eq!(libc::mremap(start, LARGE, LARGE, flags, other), other);
                    map(start, libc::MAP_PRIVATE, None);
                },
                &|| {
                    let segment = libc::shmget(libc::IPC_PRIVATE, LARGE, 0o600);
                    assert_eq!(libc::shmat(segment, start, libc::SHM_REMAP), start);
                    libc::shmctl(segment, libc::IPC_RMID, ptr::null_mut());
                },
                &|| {
                    assert_eq!(libc::shmdt(start), 0);
                    map(start, libc::MAP_PRIVATE, None);
                },
                // The child shares the pages until the launcher ends it.
                &|| {
                    if libc::fork() == 0 {
                        libc::pause();
                    }
                },
            ]
        };
        for change in changes {
            pass_repeatedly(job, start, seeds)?;
            change();
        }
        pass_repeatedly(job, start, seeds)?;

        let file = tempfile::tempfile_in("/dev/shm").unwrap();
        for flags in [libc::MAP_SHARED, libc::MAP_PRIVATE] {
            map(start, flags, Some(&file));
            for _ in 0..2 {
                file.set_len(0).and_then(|()| file.set_len(LARGE as u64)).unwrap();
                pass_repeatedly(job, start, seeds)?;
            }
        }
        Ok(())
    });
}

/// A userfaultfd that supplies the missing pages of a mapping.
fn supplier_of(start: *mut c_void) -> File {
    let range = uffdio_range { start: start.addr() as u64, len: LARGE as u64 };
    let mut api = uffdio_api { api: UFFD_API.into(), features: 0, ioctls: 0 };
    let mut missing = uffdio_register { range, mode: 1, ioctls: 0 };
    // SAFETY: the mapping is the test's own, and each request has its structure.
    unsafe {
        let file = libc::syscall(libc::SYS_userfaultfd, UFFD_USER_MODE_ONLY) as i32;
        assert_eq!(libc::ioctl(file, UFFDIO_API.into(), &raw mut api), 0);
        assert_eq!(libc::ioctl(file, UFFDIO_REGISTER.into(), &raw mut missing), 0);
        File::from_raw_fd(file)
    }
}

fn supply(supplier: &File, start: usize, contents: &[u32]) {
    let (dst, src) = (start as u64, contents.as_ptr().expose_provenance() as u64);
    let mut copy = uffdio_copy { dst, src, len: size_of_val(contents) as u64, mode: 0, copy: 0 };
    // SAFETY: it fills only pages that are missing.
    assert_eq!(unsafe { libc::ioctl(supplier.as_raw_fd(), UFFDIO_COPY.into(), &raw mut copy) }, 0);
}

#[test]
fn memory_with_a_userfaultfd_of_its_own_is_neither_zeroed_nor_kept() {
    job("", |job| {
        let (seeds, wanted) = (&mut (1..), numbers(0, LARGE));
        let [kept, start] = [(); 2].map(|()| map(ptr::null_mut(), libc::MAP_PRIVATE, None));
        let mut supplier = supplier_of(start);
        pass_repeatedly(job, kept, seeds)?;

        if job.rank() == Rank(0) {
            let address = start.addr();
            thread::spawn(move || {
                supplier.read_exact(&mut [0; size_of::<uffd_msg>()]).unwrap();
                supply(&supplier, address, &wanted);
            });
            // SAFETY: the mapping is the test's own, and reads wait for its contents.
            let lazy = unsafe { slice::from_raw_parts(start.cast::<u8>(), LARGE) };
            job.world().send(Rank(1), Tag(0), lazy)?;
        } else {
            let (_, values) = job.world().recv_vec::<u32>(Rank(0), Tag(0))?;
            assert!(values == wanted, "the pages were not those that the program supplies");
        }

        for _ in 0..2 {
            let supplier = supplier_of(map(start, libc::MAP_PRIVATE, None));
            supply(&supplier, start.addr(), &numbers(0, LARGE));
            pass_repeatedly(job, start, seeds)?;
        }
        Ok(())
    });
}

#[test]
fn a_reused_buffer_is_registered_twice_and_no_more() {
    let ran = job("MATCHWIRE_LOG=mtl_verbs=trace", |job| {
        let mut buffer = vec![0; LARGE / 4];
        (0..20).try_for_each(|seed| pass(job, &mut buffer, seed))
    });
    ran.inspect(|ran| {
        _ = ran.require(
            ran.stderr.matches("registered bytes=").count() == 4,
            "two registrations on each rank",
        )
    });
}

#[test]
fn memory_that_cannot_be_registered_still_moves() {
    let ran = job(
        &format!("export MATCHWIRE_LOG=mtl_verbs=debug; {}", with_locked_memory(8192)),
        |job| {
            pass(job, &mut vec![0; (9 << 20) / 4], 1)?;

            static READ_ONLY: [u8; LARGE] = [7; _];
            if job.rank() == Rank(0) {
                return job.world().send(Rank(1), Tag(0), &READ_ONLY);
            }
            assert!(job.world().recv_vec::<u8>(Rank(0), Tag(0))?.1 == READ_ONLY);
            Ok(())
        },
    );
    ran.inspect(|ran| {
        _ = ran
            .complains("will be copied")
            .complains("Cannot allocate memory")
            .complains("Bad address")
    });
}

/// Rank 0's receives take all of its locked memory, and then it meets rank 2.
#[test]
fn a_connection_waits_for_locked_memory_that_messages_have_taken() {
    const PAGES: usize = 3 * 4096;
    const MESSAGES: usize = 400;
    job_of(3, &with_locked_memory(4096), |job| {
        let world = job.world();
        let mut buffers = vec![vec![0_u8; PAGES]; MESSAGES];
        match job.rank() {
            Rank(0) => {
                world.recv(Rank(1), Tag(1), &mut [0_u8; 0])?;
                world.scope(|scope| {
                    buffers
                        .iter_mut()
                        .try_for_each(|buffer| scope.recv(Rank(1), Tag(0), buffer).map(drop))?;
                    world.send(Rank(2), Tag(2), b"")
                })
            }
            Rank(1) => world.with_mode(SendMode::Synchronous).scope(|scope| {
                buffers
                    .iter()
                    .try_for_each(|buffer| scope.send(Rank(0), Tag(0), buffer).map(drop))?;
                world.send(Rank(0), Tag(1), b"")?;
                thread::sleep(Duration::from_secs(1));
                Ok(())
            }),
            _ => world.recv(ANY_SOURCE, Tag(2), &mut [0_u8; 0]).map(drop),
        }
    });
}

#[test]
fn too_little_locked_memory_is_named_with_its_cure() {
    let ran = on_roce(&format!("{} matchwire bench rate", with_locked_memory(64)), &[]);
    ran.fails().complains("locked memory is limited to 64 KiB, and `ulimit -l` raises that");
}

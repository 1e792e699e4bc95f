//! The verbs back end on the kernel's Soft-RoCE and soft iWARP, in the guest that `rdma-vm` boots.
//! Where the host has an RDMA device, that takes Soft-RoCE's place.

mod support;
mod windows;

use std::ffi::{OsStr, c_void};
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsRawFd, FromRawFd};
use std::time::Duration;
use std::{env, process, ptr, slice, thread};

use linux_raw_sys::general::{
    UFFD_API, UFFD_USER_MODE_ONLY, uffd_msg, uffdio_api, uffdio_copy, uffdio_range, uffdio_register,
};
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_COPY, UFFDIO_REGISTER};
use matchwire::mtl_core::{MatchBits, Mtl, Peer};
use matchwire::{
    ANY_SOURCE, Backend, Job, JobShape, Rank, Result, SendMode, Settings, Tag, open_endpoint,
};
use support::{
    MATCHWIRE, Ran, Run, compile, host_has_a_device, limited, numbers, shell,
    wait_for_stopped_ranks,
};

const LARGE: usize = 256 << 10;

fn run_with(launcher: &[&str], script: &str, arguments: &[&OsStr]) -> Ran {
    shell(launcher, &format!("export MATCHWIRE_BACKEND=verbs\n{script}"), arguments).run()
}

fn on_roce(script: &str, arguments: &[&OsStr]) -> Ran {
    run_with(if host_has_a_device() { &["env"] } else { &["tests/rdma-vm"] }, script, arguments)
}

/// Runs the calling test as a job of two, with `prefix` before the launcher. Inside a rank, runs `body`.
fn job(prefix: &str, body: impl FnOnce(&Job) -> Result<()>) -> Option<Ran> {
    job_of(2, prefix, body)
}

fn job_of(ranks: u32, prefix: &str, body: impl FnOnce(&Job) -> Result<()>) -> Option<Ran> {
    if matchwire_launch::is_launched() {
        body(&matchwire::join().unwrap()).unwrap();
        return None;
    }
    let (program, test) = (env::current_exe().unwrap(), thread::current());
    let script = format!(r#"{prefix} matchwire run -n {ranks} "$1" --exact "$2" --nocapture"#);
    let ran = on_roce(&script, &[program.as_ref(), test.name().unwrap().as_ref()]);
    ran.exits(0).prints("1 passed");
    Some(ran)
}

/// A prefix that runs the job with these settings, through rdma_cm and then by GID.
fn each_way(settings: &str) -> String {
    format!(
        r#"each() {{ for way in cm gid; do MATCHWIRE_VERBS_CONNECT=$way "$@"; done; }}; {settings} each"#
    )
}

/// Root may lock any amount of memory, unless it gives that up.
fn with_locked_memory(kibibytes: u32) -> String {
    format!("ulimit -l {kibibytes}; $( ((EUID)) || echo setpriv --bounding-set -ipc_lock)")
}

/// Rank 0 fills its buffer and sends it into rank 1's.
fn pass(job: &Job, buffer: &mut [u32], seed: u32) -> Result<()> {
    let wanted = numbers(seed, size_of_val(buffer));
    if job.rank() == Rank(0) {
        buffer.copy_from_slice(&wanted);
        return job.world().send(Rank(1), Tag(0), &*buffer);
    }
    job.world().recv(Rank(0), Tag(0), &mut *buffer)?;
    assert!(buffer == wanted, "message {seed} is wrong");
    Ok(())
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
fn conforms_on_roce() {
    let script = "matchwire conformance && matchwire conformance -n 9 every_algorithm";
    on_roce(script, &[]).exits(0).prints(" passed, 0 failed\n");
}

#[test]
fn conforms_when_connecting_by_gid() {
    let script =
        "MATCHWIRE_VERBS_CONNECT=gid MATCHWIRE_VERBS_CONNECT_TIMEOUT=5 matchwire conformance";
    on_roce(script, &[]).exits(0).prints(" passed, 0 failed\n");
}

#[test]
fn conforms_on_iwarp() {
    let script =
        format!("matchwire info; matchwire conformance; {}", windows_job("HAS_ATOMICS=no"));
    let ran =
        run_with(&["tests/rdma-vm", "--siw"], &script, &[env::current_exe().unwrap().as_ref()]);
    ran.prints("1 passed");
    ran.exits(0).prints("uses siw0 port 1, iWARP, through rdma_cm").prints(" passed, 0 failed\n");
}

/// A command that runs the test below, in the test program `$1`.
fn windows_job(settings: &str) -> String {
    let (ranks, test) = (windows::RANKS, "windows_are_reached_by_the_card");
    format!(r#"{settings} matchwire run -n {ranks} "$1" --exact {test} --nocapture"#)
}

fn some_windows_have_no_atomics_and_some_cannot_be_opened() {
    static READ_ONLY: [u8; LARGE] = [7; _];
    let mut words = [0_u64; 2];
    let start = words.as_mut_ptr().cast::<u8>();
    let has_atomics = |backends: &[Backend], start: *mut u8, len| {
        let mut settings = Settings::from_env().unwrap();
        settings.backends = backends.to_vec();
        let mut endpoint =
            open_endpoint(&settings, JobShape { size: 1, spans_hosts: false }).unwrap();
        // SAFETY: the memory outlives the endpoint, which has no peer to write to it.
        unsafe { endpoint.open_window(ptr::slice_from_raw_parts_mut(start, len)) }
            .map(|it| it.has_atomics)
    };
    assert_eq!(has_atomics(&[Backend::Shm, Backend::Verbs], start, 16), Some(false));
    assert_eq!(has_atomics(&[Backend::Verbs, Backend::Tcp], start, 16), Some(false));
    assert_eq!(has_atomics(&[Backend::Verbs], READ_ONLY.as_ptr().cast_mut(), LARGE), None);
}

#[test]
fn windows_are_reached_by_the_card() {
    if matchwire_launch::is_launched() {
        if env::var("MATCHWIRE_RANK").unwrap() == "0" {
            some_windows_have_no_atomics_and_some_cannot_be_opened();
        }
        return windows::exercise(env::var("HAS_ATOMICS").unwrap() == "yes", true);
    }
    let jobs = ["HAS_ATOMICS=yes", "HAS_ATOMICS=yes MATCHWIRE_VERBS_CONNECT=gid"].map(windows_job);
    let ran = on_roce(&jobs.join("\n"), &[env::current_exe().unwrap().as_ref()]);
    ran.exits(0).require(ran.stdout.matches("1 passed").count() == 6, "every rank to pass");
}

#[test]
fn mpi_programs_run_on_both_components() {
    let script = r#"export MATCHWIRE_STATS=1
        for pml in matchwire cm; do for ranks in 2 4; do matchwire mpirun --oversubscribe -n $ranks --mca pml $pml "$1"; done; done
        matchwire mpirun --oversubscribe -n 2 "$2"
        matchwire mpirun --oversubscribe -n 2 "$3""#;
    let ran = on_roce(
        script,
        &["exchange", "point_to_point", "faults"]
            .map(|name| compile(name, &[]))
            .each_ref()
            .map(|it| it.as_ref()),
    );
    ran.exits(0).require(ran.stdout == "ok\n".repeat(6), "six jobs to pass");
    ran.require(ran.stderr.matches(" verbs: sent ").count() == 16, "every rank to use verbs");
}

/// A host is known by its boot id, so ranks that see different ones are on different hosts.
#[test]
fn hosts_are_joined_by_verbs_and_ranks_on_one_by_shared_memory() {
    let script = r#"export MATCHWIRE_STATS=1; unset MATCHWIRE_BACKEND
        id=/proc/sys/kernel/random/boot_id; other=$(mktemp); cat /proc/sys/kernel/random/uuid >"$other"
        matchwire run -n 4 unshare --mount sh -c \
            '[ $MATCHWIRE_RANK -lt 2 ] || mount --bind "$0" "$1"; exec matchwire conformance order_' "$other" $id
        matchwire run -n 3 bash -c 'lists=(shm,verbs,tcp verbs,tcp tcp)
            MATCHWIRE_BACKEND=${lists[MATCHWIRE_RANK]} exec matchwire conformance order_' 2>&1"#;
    let ran = on_roce(script, &[]);
    ran.exits(0)
        .require(ran.stdout.matches("3 passed, 0 failed").count() == 2, "both jobs to pass");
    let count = |text| ran.stderr.matches(text).count();
    ran.require(
        [" shm: sent", " verbs: sent", " tcp: sent"].map(count) == [4, 4, 0],
        "shm and verbs",
    );
    ran.prints("rank 0 shm: sent").prints("rank 0 verbs: sent").prints("rank 0 tcp: sent");
}

#[test]
fn settings_choose_the_port_and_wrong_ones_are_named() {
    let script = "matchwire info
        MATCHWIRE_VERBS_DEVICE=RXE0 MATCHWIRE_VERBS_PORT=1 MATCHWIRE_VERBS_GID_INDEX=0 matchwire info
        for wrong in DEVICE=mlx9 PORT=2 GID_INDEX=9 GID_INDEX=x; do
            if env MATCHWIRE_VERBS_$wrong matchwire bench rate; then exit 1; fi
        done
        ip link set rdma0 down; sleep 1; matchwire info";
    let ran = run_with(&["tests/rdma-vm"], script, &[]);
    ran.exits(0)
        .prints("uses rxe0 port 1, RoCE, through rdma_cm at 192.0.2.1")
        .prints("GID 0 (fe80::")
        .prints("RoCE, by GID 0");
    ran.prints("pins 6144 KiB, and 12 KiB for each connected peer")
        .prints("rxe0 port 1: it is down");
    for cause in ["ask for mlx9", "ask for port 2", "it has no GID 9", "GID_INDEX is \"x\""] {
        ran.complains(cause);
    }
}

#[test]
fn with_no_device_the_error_says_so() {
    let script = r#"mount -t tmpfs none /sys/class && MATCHWIRE_BACKEND=verbs exec "$0" bench"#;
    let ran = limited("unshare")
        .args(["--map-root-user", "--mount", "--net", "sh", "-c", script, MATCHWIRE])
        .run();
    ran.fails().complains("cannot open the verbs back end: no RDMA");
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
fn a_message_longer_than_the_device_takes_is_split() {
    job("", |job| pass(job, &mut vec![0; (17 << 20) / 4], 1));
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
fn sends_to_oneself_do_not_starve_a_peer() {
    job("", |job| {
        let world = job.world();
        if job.rank() == Rank(1) {
            return (0..1000).try_for_each(|_| world.send(Rank(0), Tag(0), b""));
        }
        let mut remote = 0;
        while remote < 1000 {
            world.send(Rank(0), Tag(0), b"")?;
            remote += world.recv(ANY_SOURCE, Tag(0), &mut [0_u8; 0])?.source.0;
        }
        Ok(())
    });
}

#[test]
fn too_little_locked_memory_is_named_with_its_cure() {
    let ran = on_roce(&format!("{} matchwire bench rate", with_locked_memory(64)), &[]);
    ran.fails().complains("locked memory is limited to 64 KiB, and `ulimit -l` raises that");
}

#[test]
fn a_peer_that_computes_past_the_connect_timeout_is_not_dead() {
    job(&each_way("MATCHWIRE_VERBS_CONNECT_TIMEOUT=2"), |job| {
        thread::sleep(Duration::from_secs(4 * u64::from(job.rank().0)));
        pass(job, &mut [0; 2], 1)
    });
}

#[test]
fn a_stopped_peer_is_not_dead() {
    let timeouts = "MATCHWIRE_VERBS_CONNECT_TIMEOUT=1.5 MATCHWIRE_VERBS_DEAD_HOST_TIMEOUT=2";
    job_of(3, &each_way(timeouts), wait_for_stopped_ranks);
}

/// Rank 0 waits for rank 1, which ends without a word. Returns the cause that it is given.
fn cause_of_vanishing(job: &Job) -> Result<String> {
    pass(job, &mut [0; 2], 1)?;
    if job.rank() == Rank(1) {
        process::exit(0);
    }
    let error = job.world().recv(Rank(1), Tag(0), &mut [0_u8]).unwrap_err().to_string();
    Ok(error.strip_prefix("rank 1 is gone: ").expect(&error).into())
}

#[test]
fn a_peer_that_vanishes_from_this_host_is_not_left_to_the_card() {
    job(&each_way("MATCHWIRE_VERBS_DEAD_HOST_TIMEOUT=1h"), |job| {
        assert!(cause_of_vanishing(job)?.starts_with("it has ended or left the job"));
        Ok(())
    });
}

/// By GID no kernel says goodbye, and process ids of another namespace mean nothing.
#[test]
fn a_peer_that_vanishes_elsewhere_is_reported_by_the_card() {
    let prefix = r#"hidden() { "${@:1:4}" unshare --pid --fork "${@:5}"; }
        MATCHWIRE_VERBS_CONNECT=gid MATCHWIRE_VERBS_DEAD_HOST_TIMEOUT=2 hidden"#;
    job(prefix, |job| {
        assert!(cause_of_vanishing(job)?.ends_with("retry counter exceeded"));
        Ok(())
    });
}

/// The guest's interface takes packets for any address of its subnet, and drops them.
#[test]
fn a_host_that_never_answers_is_given_up_on() {
    if env::var_os("IN_THE_GUEST").is_none() {
        let script = r#"IN_THE_GUEST=1 MATCHWIRE_VERBS_CONNECT_TIMEOUT=2 "$1" --exact "$2""#;
        let (program, test) = (env::current_exe().unwrap(), thread::current());
        let ran = run_with(
            &["tests/rdma-vm"],
            script,
            &[program.as_ref(), test.name().unwrap().as_ref()],
        );
        ran.exits(0).prints("1 passed");
        return;
    }
    let open = || {
        open_endpoint(&Settings::from_env().unwrap(), JobShape { size: 2, spans_hosts: true })
            .unwrap()
    };
    let (mut endpoint, mut address) = (open(), open().address());
    let ip = address.windows(6).position(|it| it == [255, 255, 192, 0, 2, 1]).unwrap();
    address[ip + 5] = 9;
    endpoint.add_procs(&[(Peer(1), &address)]).unwrap();
    let sent = endpoint.send(
        Peer(1),
        MatchBits::default(),
        vec![1].into(),
        SendMode::Standard,
        &mut |_| (),
    );
    assert_eq!(sent.unwrap_err().to_string(), "rank 1 is gone: its host has not answered for 2s");
}

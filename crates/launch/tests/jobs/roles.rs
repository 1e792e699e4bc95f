//! What this program does when a test starts it.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::ExitCode;
use std::time::Duration;
use std::{mem, ptr, thread};

use matchwire_launch::{Bootstrap, BootstrapError, Launch, MAX_CONTRIBUTION, from_environment};

pub fn launcher(options: &str, ranks: &str, program: &str, args: &[&str]) -> ExitCode {
    let launch = Launch::new(program, args, ranks.parse().unwrap())
        .env("SELF", std::env::current_exe().unwrap())
        .bind(options == "bind")
        .keep_going(options == "keep-going");
    if options == "blocked" {
        // SAFETY: a valid set, changed and then installed.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigaddset(&mut set, libc::SIGCHLD);
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut());
        }
    }
    if options == "twice" {
        assert!(launch.run().unwrap().success() && launch.run().unwrap().success());
        println!("idle");
        io::stdin().read_exact(&mut [0]).unwrap();
    }
    match launch.run() {
        Ok(outcome) => {
            outcome.failures().iter().for_each(|failure| eprintln!("{failure}"));
            outcome.exit_code().into()
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::from(100)
        }
    }
}

pub fn rank(role: &str) -> ExitCode {
    report(match role {
        "gather" => gather(&[0, 7]),
        "gather-much" => {
            interrupt_often();
            gather(&[1 << 20, 0, 3]).and_then(|()| gather(&[5]))
        }
        "too-much" => {
            join(60_000).and_then(|mut job| job.allgather(&vec![0; MAX_CONTRIBUTION + 1])).map(drop)
        }
        "impatient" => join(300).and_then(|mut job| job.barrier()),
        "slow-after-joining" => slow_after_joining(),
        "gather-most" => gather(&[MAX_CONTRIBUTION - 2]),
        "gather-twice" => gather(&[3]).and_then(|()| gather_interleaved()),
        "slow-between-rounds" => join(600_000).and_then(|mut job| {
            job.barrier()?;
            thread::sleep(Duration::from_millis(if job.rank() == 0 { 1200 } else { 0 }));
            gather_in(&mut *job, &[8])
        }),
        "leave-early" => leave_early(),
        "intrude" => return intrude(),
        "fork" => gather(&[1]).map(|()| fork_and_exit()).and_then(|()| gather(&[2])),
        "place" => join(600_000).and_then(|mut job| {
            print!("{} of {} ", job.rank(), job.size());
            job.barrier()
        }),
        _ => panic!("no role {role}"),
    })
}

pub fn report(result: Result<(), BootstrapError>) -> ExitCode {
    match result {
        Ok(()) => println!("done"),
        Err(error) => println!("{error}"),
    }
    ExitCode::SUCCESS
}

fn join(millis: u64) -> Result<Box<dyn Bootstrap + Send>, BootstrapError> {
    from_environment(Duration::from_millis(millis))
}

pub fn gather(lengths: &[usize]) -> Result<(), BootstrapError> {
    gather_in(&mut *join(600_000)?, lengths)
}

/// A round for each length, in which rank `r` gives `r` bytes more.
pub fn gather_in(job: &mut dyn Bootstrap, lengths: &[usize]) -> Result<(), BootstrapError> {
    for len in lengths {
        let of = |rank: u32| (0..len + rank as usize).map(move |i| (i % 251) as u8 ^ rank as u8);
        let all = job.allgather(&Vec::from_iter(of(job.rank())))?;
        assert_eq!(all.len(), job.size() as usize);
        assert!((0..).zip(all).all(|(rank, theirs)| of(rank).eq(theirs)));
    }
    Ok(())
}

fn gather_interleaved() -> Result<(), BootstrapError> {
    let (mut first, mut second) = (join(600_000)?, join(600_000)?);
    gather_in(&mut *first, &[4])?;
    gather_in(&mut *second, &[5])?;
    first.barrier()?;
    drop(first);
    gather_in(&mut *second, &[6])
}

/// The rank that `LEAVER` names misses the second round.
fn leave_early() -> Result<(), BootstrapError> {
    let mut job = join(600_000)?;
    job.barrier()?;
    if std::env::var("LEAVER").unwrap() == job.rank().to_string() {
        return Ok(());
    }
    // Lets the leaver be gone before the round begins, rather than go in the middle of it.
    // The others come one by one, with more than a socket holds.
    thread::sleep(Duration::from_millis(100) * (job.rank() + 1));
    job.allgather(&vec![0; 8 << 20]).map(drop)
}

/// Asks to join as rank 0, as user `nobody`: by the library, and then with no check of its own.
fn intrude() -> ExitCode {
    // SAFETY: a plain system call.
    assert_eq!(unsafe { libc::setuid(65_534) }, 0, "this test has to run as root");
    report(join(600_000).map(drop));
    let name = std::env::var("MATCHWIRE_LAUNCHER").unwrap();
    let mut socket =
        UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap();
    let request = [*b"MWL2", 0_u32.to_le_bytes(), 1_u32.to_le_bytes(), [0xff; 4], [0; 4]];
    _ = socket.write_all(request.as_flattened());
    println!("answered with {} bytes", socket.read(&mut [0; 8]).unwrap_or(0));
    ExitCode::SUCCESS
}

/// Has a child run this process's exit handlers.
fn fork_and_exit() {
    // SAFETY: the child only exits, and `status` is valid.
    unsafe {
        let (child, mut status) = (libc::fork(), -1);
        if child == 0 {
            libc::exit(0);
        }
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

/// Rank 0 joins with no patience at all, until rank 1 is there first; then rank 1 is late.
fn slow_after_joining() -> Result<(), BootstrapError> {
    let mut job = join(600_000)?;
    job.barrier()?;
    if job.rank() == 0 {
        job = loop {
            let mut again = join(0)?;
            if again.barrier().is_ok() {
                break again;
            }
        };
    } else {
        while job.barrier().is_err() {}
        thread::sleep(Duration::from_millis(100));
    }
    job.barrier()
}

/// Makes system calls fail with EINTR, as a profiler does.
fn interrupt_often() {
    extern "C" fn ignore(_: i32) {}
    let period = libc::timeval { tv_sec: 0, tv_usec: 200 };
    let timer = libc::itimerval { it_interval: period, it_value: period };
    // SAFETY: the handler does nothing, and the records are valid.
    unsafe {
        let action = libc::sigaction { sa_sigaction: ignore as *const () as _, ..mem::zeroed() };
        assert_eq!(libc::sigaction(libc::SIGALRM, &action, ptr::null_mut()), 0);
        assert_eq!(libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut()), 0);
    }
}

//! What this program does when a test starts it.

use std::io::{self, Read};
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
            outcome.failure().inspect(|failure| eprintln!("{failure}"));
            outcome.exit_code().into()
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::from(100)
        }
    }
}

pub fn rank(role: &str) -> ExitCode {
    let result = match role {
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
        _ => panic!("no role {role}"),
    };
    match result {
        Ok(()) => println!("done"),
        Err(error) => println!("{error}"),
    }
    ExitCode::SUCCESS
}

fn join(millis: u64) -> Result<Box<dyn Bootstrap + Send>, BootstrapError> {
    from_environment(Duration::from_millis(millis))
}

/// A round for each length, in which rank `r` gives `r` bytes more.
fn gather(lengths: &[usize]) -> Result<(), BootstrapError> {
    let mut job = join(600_000)?;
    for len in lengths {
        let of = |rank: u32| (0..len + rank as usize).map(move |i| (i % 251) as u8 ^ rank as u8);
        let all = job.allgather(&Vec::from_iter(of(job.rank())))?;
        assert_eq!(all.len(), job.size() as usize);
        assert!((0..).zip(all).all(|(rank, theirs)| of(rank).eq(theirs)));
    }
    Ok(())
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

//! Input and output.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;

use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use crate::job::{Job, run, script};

crate::tests![
    lines_written_in_pieces_never_mix,
    long_lines_never_mix,
    outputs_that_share_a_file_keep_lines_and_order,
    a_prompt_appears_and_rank_0_gets_the_answer,
    a_terminal_feeds_rank_0_and_interrupts_the_job,
    binary_output_is_unchanged,
    a_closed_reader_ends_the_job_quietly,
    a_full_disk_is_an_error,
];

/// Checks that each line is one rank's digit over and over, and counts those digits.
fn count_unmixed(text: &str) -> usize {
    assert!(text.lines().all(|line| line.bytes().all(|byte| byte == line.as_bytes()[0])));
    text.lines().map(str::len).sum()
}

fn lines_written_in_pieces_never_mix() {
    let ranks = "for i in 1 2 3; do printf $R; sleep 0.07; printf $R; echo $R; done; printf $R";
    assert_eq!(count_unmixed(&run(script("", 4, ranks)).stdout), 4 * 10);
}

fn long_lines_never_mix() {
    let ranks = r"for i in 1 2; do head -c 1000000 /dev/zero | tr '\0' $R; echo; done";
    assert_eq!(count_unmixed(&run(script("", 4, ranks)).stdout), 4 * 2_000_000);
}

fn outputs_that_share_a_file_keep_lines_and_order() {
    let (reader, writer) = io::pipe().unwrap();
    let mut command = script("", 2, "printf a; printf b >&2; echo c");
    command.stdout(writer.try_clone().unwrap()).stderr(writer);
    assert!(run(command).status.success());
    assert_eq!(io::read_to_string(reader).unwrap(), "abc\nabc\n");
}

fn a_prompt_appears_and_rank_0_gets_the_answer() {
    let ranks = "if [ $R = 0 ]; then printf 'name? '; read name; echo $name; else cat; fi";
    let mut job = Job::start(&mut script("", 3, ranks));
    job.expect("name? ");
    job.child.stdin.as_ref().unwrap().write_all(b"Ada\nunread\n").unwrap();
    assert_eq!(job.finish().summary(), (Some(0), "Ada\n", ""));
}

fn a_terminal_feeds_rank_0_and_interrupts_the_job() {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut keyboard = File::from(openpt(flags).unwrap());
    unlockpt(&keyboard).unwrap();
    let mut command = script("", 2, "cat; [ $R = 0 ] && echo end; exec sleep 600");
    command.stdin(ioctl_tiocgptpeer(&keyboard, flags).unwrap());
    // SAFETY: one system call.
    unsafe { command.pre_exec(|| Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)) };
    let mut job = Job::start(&mut command);
    for (typed, shown) in [("hello\n", "hello\n"), ("\x04", "end\n"), ("\x03", "")] {
        keyboard.write_all(typed.as_bytes()).unwrap();
        job.expect(shown);
    }
    assert_eq!(job.finish().status.code(), Some(130));
}

fn binary_output_is_unchanged() {
    let output = script("", 2, r#"[ $R = 0 ] || head -c 1000001 "$SELF""#).output().unwrap();
    assert!(output.stdout == std::fs::read(std::env::current_exe().unwrap()).unwrap()[..1_000_001]);
}

fn a_closed_reader_ends_the_job_quietly() {
    let mut job = Job::start(&mut script("", 2, "[ $R = 0 ] && exec sleep 600; exec yes"));
    job.expect("y\n");
    job.close_stdout();
    assert_eq!(job.finish().summary(), (Some(141), "", ""));
}

fn a_full_disk_is_an_error() {
    let mut command = script("", 2, "echo hello; exec sleep 600");
    command.stdout(File::create("/dev/full").unwrap());
    assert!(run(command).stderr.starts_with("cannot write the job's output: No space left"));
}

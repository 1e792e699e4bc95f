//! Ends what has slipped out of a job's process group, even if the launcher is killed.
//!
//! `setsid`, `timeout` and a shell with job control all put a program beyond the reach of a signal
//! to the group, and the kernel has no way for an ordinary user to kill a tree. So a process outside
//! the job waits for the launcher's end, and then kills whatever has inherited the job's variable.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::variables::LAUNCHER;

/// It looks again for those that were forked meanwhile, but not for ever: some cannot be killed.
const SCRIPT: &str = r#"read -r never
for pass in 1 2 3 4 5 6 7 8; do
    left=$(grep -lzxF -e "$1" /proc/[0-9]*/environ | cut -d / -f 3)
    [ "$left" ] || break
    kill -KILL $left
done"#;

/// Dropping it kills what is left of the job, unless it was dismissed.
pub(crate) struct Guardian(Child);

impl Guardian {
    /// `name` is the launcher's, which no other job has.
    pub fn start(name: &str) -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", SCRIPT, "guardian", &format!("{LAUNCHER}={name}")]);
        // Inside another job, this keeps that job's guardian from killing it first.
        command.env_remove(LAUNCHER).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }

    pub fn dismiss(mut self) {
        _ = self.0.kill();
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        // Waiting closes its input first.
        _ = self.0.wait();
    }
}

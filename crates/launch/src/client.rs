//! A rank's side of start-up.

use std::io::{self, BufReader, ErrorKind, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use crate::wire::{self, Reply, Request};
use crate::{Bootstrap, BootstrapError, MAX_CONTRIBUTION};

pub(crate) const RANK: &str = "MATCHWIRE_RANK";
pub(crate) const SIZE: &str = "MATCHWIRE_SIZE";
pub(crate) const LAUNCHER: &str = "MATCHWIRE_LAUNCHER";

/// The variables in which the launcher gives a process its rank, the job's size, and the name of
/// the launcher's abstract Unix socket.
pub const VARIABLES: [&str; 3] = [RANK, SIZE, LAUNCHER];

/// Whether this process was started by a [`Launch`](crate::Launch).
pub fn is_launched() -> bool {
    !variable(LAUNCHER).is_empty()
}

/// Connects to the launcher that started this process. A program started alone is a job of one.
///
/// The first round fails if some rank has not reached it within `join_timeout`. Later rounds wait
/// for as long as all ranks live, since a rank may compute for any time between them. A process may
/// drop its bootstrap and call this again.
pub fn from_environment(
    join_timeout: Duration,
) -> Result<Box<dyn Bootstrap + Send>, BootstrapError> {
    if VARIABLES.iter().all(|name| variable(name).is_empty()) {
        return Ok(Box::new(Alone));
    }
    let size = parse(SIZE, "a number of ranks", |text| text.parse().ok().filter(|&size| size > 0))?;
    let rank = parse(RANK, "a rank of this job", |text| text.parse().ok().filter(|&r| r < size))?;
    let address = parse(LAUNCHER, "the name of a launcher's socket", |name| {
        SocketAddr::from_abstract_name(name).ok().filter(|_| !name.is_empty())
    })?;
    let socket = BufReader::new(connect(&address).map_err(BootstrapError::Launcher)?);
    Ok(Box::new(Client { rank, size, join_timeout: Some(join_timeout), socket }))
}

fn variable(name: &str) -> String {
    std::env::var_os(name).unwrap_or_default().to_string_lossy().trim().to_owned()
}

fn parse<T>(
    name: &'static str,
    expected: &'static str,
    parser: impl FnOnce(&str) -> Option<T>,
) -> Result<T, BootstrapError> {
    let value = variable(name);
    parser(&value).ok_or(BootstrapError::Variable { name, value, expected })
}

fn connect(address: &SocketAddr) -> io::Result<UnixStream> {
    match UnixStream::connect_addr(address) {
        Err(error) if error.kind() == ErrorKind::Interrupted => connect(address),
        Ok(socket) if !wire::is_same_user(&socket) => {
            Err(io::Error::new(ErrorKind::PermissionDenied, "it belongs to another user"))
        }
        result => result,
    }
}

fn check_length(contribution: &[u8]) -> Result<(), BootstrapError> {
    match contribution.len() {
        ..=MAX_CONTRIBUTION => Ok(()),
        len => Err(BootstrapError::TooLong { len }),
    }
}

struct Alone;

impl Bootstrap for Alone {
    fn rank(&self) -> u32 {
        0
    }

    fn size(&self) -> u32 {
        1
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<Vec<u8>>, BootstrapError> {
        check_length(mine).map(|()| vec![mine.to_vec()])
    }
}

struct Client {
    rank: u32,
    size: u32,
    /// `None` once all ranks have joined.
    join_timeout: Option<Duration>,
    socket: BufReader<UnixStream>,
}

impl Client {
    fn ask(&mut self, request: &Request) -> io::Result<Reply> {
        self.socket.get_mut().write_all(&request.encode())?;
        Reply::read(&mut self.socket, self.size).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => io::Error::new(error.kind(), "it closed the connection"),
            _ => error,
        })
    }
}

impl Bootstrap for Client {
    fn rank(&self) -> u32 {
        self.rank
    }

    fn size(&self) -> u32 {
        self.size
    }

    fn allgather(&mut self, mine: &[u8]) -> Result<Vec<Vec<u8>>, BootstrapError> {
        check_length(mine)?;
        let request =
            Request { rank: self.rank, timeout: self.join_timeout, contribution: mine.to_vec() };
        match self.ask(&request).map_err(BootstrapError::Launcher)? {
            Reply::Gathered(all) => {
                self.join_timeout = None;
                Ok(all)
            }
            Reply::Exited(rank) => Err(BootstrapError::Exited { rank }),
            Reply::TimedOut(ranks, timeout) => Err(BootstrapError::TimedOut { ranks, timeout }),
            Reply::Duplicate(rank) => Err(BootstrapError::Duplicate { rank }),
            Reply::Refused => Err(BootstrapError::Launcher(io::Error::other(
                "it is from another version of Matchwire, or its job has no such rank",
            ))),
        }
    }
}

//! Runs a credential program so that neither it nor its children can hold a call up.

use std::io::{self, ErrorKind, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use super::bounded::{self, MAX_BYTES};
use super::error::{ApiError, Result};

const POLL_EVERY: Duration = Duration::from_millis(2);

/// The program's standard output. Messages name only the program, since its arguments and its
/// output may hold a credential.
pub fn output(command: Command, deadline: Instant) -> Result<Vec<u8>> {
    let name = format!("credential program {:?}", command.get_program());
    let failed = |problem: String| ApiError::Access(format!("{name} {problem}"));
    let mut group = bounded::wait(&name, deadline, move || Group::start(command))?
        .map_err(|error| failed(format!("cannot be run: {error}")))?;
    let mut output = Vec::new();
    loop {
        let status = group
            .poll(&mut output)
            .map_err(|error| failed(format!("cannot be read: {error}")))?;
        if output.len() > MAX_BYTES {
            return Err(failed("printed more than 1 MiB".into()));
        }
        match status {
            Some(status) if status.success() => return Ok(output),
            Some(status) => return Err(failed(format!("failed ({status})"))),
            None if Instant::now() >= deadline => return Err(bounded::too_late(&name)),
            None => thread::sleep(POLL_EVERY),
        }
    }
}

/// A program in a process group of its own, which is killed if it is dropped while still running.
struct Group {
    leader: Child,
    stdout: io::PipeReader,
}

impl Group {
    fn start(mut command: Command) -> io::Result<Group> {
        let (stdout, writer) = io::pipe()?;
        fcntl(&stdout, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        // A runtime reads our streams to their end, so it would wait for whoever inherited one.
        command
            .stdin(Stdio::null())
            .stdout(writer)
            .stderr(Stdio::null());
        let leader = command.process_group(0).spawn()?;
        Ok(Group { leader, stdout })
    }

    /// Adds what has been printed to `output`. The program's exit ends its answer; the end of the
    /// pipe may never come, if it left an agent running.
    fn poll(&mut self, output: &mut Vec<u8>) -> io::Result<Option<ExitStatus>> {
        // Asked first, so that an exit comes with all that was printed before it.
        let status = self.leader.try_wait()?;
        let room = (MAX_BYTES + 1).saturating_sub(output.len());
        match (&self.stdout).take(room as u64).read_to_end(output) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(status),
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // Only until the leader is reaped is the group's id sure to be ours.
        if let Ok(None) = self.leader.try_wait() {
            let leader = Pid::from_raw(self.leader.id().cast_signed());
            let _ = killpg(leader, Signal::SIGKILL);
            // On a thread, since a process on a hung mount may take any time to die.
            let _ = thread::Builder::new().spawn(move || waitpid(leader, None));
        }
    }
}

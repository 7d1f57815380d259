//! The command that `partix read` runs for each record.

use std::ffi::OsString;
use std::process::{ExitStatus, Stdio};

use partix::{Delivery, Nack};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

/// Dropping the future kills the command, and on Unix all that it started. Otherwise those would
/// work on beside the next attempt.
pub async fn run(
    program: &OsString,
    arguments: &[OsString],
    delivery: &Delivery,
) -> Result<ExitStatus, Nack> {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::piped()).kill_on_drop(true);
    let variables = [
        ("PARTIX_PARTITION", Some(delivery.partition().to_string())),
        ("PARTIX_OFFSET", Some(delivery.offset().to_string())),
        ("PARTIX_GAP", delivery.gap().map(|gap| (gap.end - gap.start).to_string())),
        ("PARTIX_TOMBSTONE", delivery.is_tombstone().then(|| "1".into())),
    ];
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    #[cfg(unix)]
    command.process_group(0);
    let child = command
        .spawn()
        .map_err(|error| Nack::reject(format!("cannot run {program:?}: {error}")))?;
    let mut running = Running(child);
    if let Some(mut stdin) = running.0.stdin.take() {
        // A command need not read its input; its exit status alone is the verdict.
        let _ = stdin.write_all(delivery.value()).await;
    }
    Ok(running.0.wait().await?)
}

struct Running(Child);

#[cfg(unix)]
impl Drop for Running {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};
        // A child has an id only until it is waited for, so the id is still its own.
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// SIGPIPE alone does not show that, since it may come from a pipe or socket of the command's own.
#[cfg(unix)]
pub fn died_of_closed_output(status: ExitStatus) -> bool {
    use std::os::unix::process::ExitStatusExt;

    use rustix::event::{PollFd, PollFlags, Timespec, poll};

    let sigpipe = rustix::process::Signal::PIPE.as_raw();
    // A shell reports its child's signal in this way.
    let is_sigpipe = status.signal() == Some(sigpipe) || status.code() == Some(128 + sigpipe);
    let stdout = std::io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    is_sigpipe
        && poll(&mut watched, Some(&Timespec::default())).is_ok()
        && watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP)
}

#[cfg(not(unix))]
pub fn died_of_closed_output(_: ExitStatus) -> bool {
    false
}

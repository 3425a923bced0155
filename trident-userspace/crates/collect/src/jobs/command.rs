//! Runs a COMMAND as its user would have.

use std::ffi::OsString;
use std::io;
use std::process::{self, Child, ExitStatus};

use nix::unistd::{self, Gid, Uid};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use trident_files::caller::Caller;

use crate::host::privileges::Limits;

#[derive(Debug, thiserror::Error)]
#[error("cannot run {program:?}: {cause}")]
pub struct LaunchError {
    program: OsString,
    cause: io::Error,
}

impl LaunchError {
    /// The exit status that a shell would give.
    pub fn status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommandState {
    Running,
    /// Stopped by this signal.
    Stopped(i32),
    Ended,
}

/// A started command. Its pid cannot be reused before [`Self::wait`].
pub struct Command(Child);

impl Command {
    /// Fails as [`Self::launch`] would for a mistyped program, before any file has been replaced.
    pub fn look_for(words: &[OsString]) -> Result<(), LaunchError> {
        let program = words.first().cloned().unwrap_or_default();
        let is_path = program.as_encoded_bytes().contains(&b'/');
        let folders = if is_path { Some(OsString::new()) } else { std::env::var_os("PATH") };
        if folders.is_none_or(|folders| {
            std::env::split_paths(&folders).any(|folder| folder.join(&program).exists())
        }) {
            return Ok(());
        }
        Err(LaunchError { program, cause: io::Error::from_raw_os_error(libc::ENOENT) })
    }

    /// Starts `words` with the original `limits`, and perhaps one more environment `variable`. The
    /// child calls `join` as late as its privileges allow, so that little of the collector's work
    /// is counted for the job. It calls `last` just before its exec.
    pub fn launch(
        words: &[OsString],
        variable: Option<(&str, OsString)>,
        caller: Option<Caller>,
        limits: Limits,
        join: impl Fn() -> io::Result<()> + Send + Sync + 'static,
        last: impl Fn() -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<Self, LaunchError> {
        let program = words.first().cloned().unwrap_or_default();
        let mut command = process::Command::new(&program);
        command.args(words.iter().skip(1)).envs(variable);
        if let Some(account) = caller.as_ref().and_then(|caller| caller.account.as_ref()) {
            command
                .env("HOME", &account.dir)
                .env("USER", &account.name)
                .env("LOGNAME", &account.name);
        }
        let user = caller.map(|Caller { rights, .. }| {
            let groups: Vec<_> = rights.groups.into_iter().map(Gid::from_raw).collect();
            (Uid::from_raw(rights.uid), Gid::from_raw(rights.gid), groups)
        });
        sys::before_exec(&mut command, move || {
            limits.restore()?;
            if let Some((_, gid, groups)) = &user {
                unistd::setgroups(groups)?;
                unistd::setgid(*gid)?;
            }
            join()?;
            user.as_ref().map_or(Ok(()), |(uid, ..)| unistd::setuid(*uid))?;
            last()
        });
        command.spawn().map(Self).map_err(|cause| LaunchError { program, cause })
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// The command's process group, which is 0 if its leader is outside our pid namespace.
    pub fn group(&self) -> Option<unistd::Pid> {
        unistd::getpgid(Some(unistd::Pid::from_raw(self.pid().cast_signed()))).ok()
    }

    pub fn send(&self, signal: i32, value: Option<usize>) -> io::Result<()> {
        sys::signal::send(self.pid().cast_signed(), signal, value)
    }

    /// Sends `signal` to the process group that the command leads.
    pub fn send_to_its_group(&self, signal: i32) -> io::Result<()> {
        sys::signal::send(-self.pid().cast_signed(), signal, None)
    }

    pub fn state(&self) -> io::Result<CommandState> {
        let changes = WaitIdOptions::EXITED | WaitIdOptions::STOPPED;
        let peek = changes | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let seen = waitid(WaitId::Pid(Pid::from_child(&self.0)), peek)?;
        Ok(seen.map_or(CommandState::Running, |seen| {
            seen.stopping_signal().map_or(CommandState::Ended, CommandState::Stopped)
        }))
    }

    pub fn wait(mut self) -> io::Result<ExitStatus> {
        self.0.wait()
    }
}

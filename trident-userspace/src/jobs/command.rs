//! Runs a COMMAND as its user would have.

use std::{
    ffi::OsString,
    io,
    os::unix::process::ExitStatusExt,
    process::{self, Child},
};

use nix::{
    sys::signal::{self, SigSet, Signal},
    unistd::{self, Gid, Pid, Uid},
};
use rustix::process::{WaitId, WaitIdOptions, waitid};

use crate::{
    host::{caller::Caller, privileges::Limits},
    sys,
};

#[derive(Debug, thiserror::Error)]
#[error("cannot run {program:?}: {cause}")]
pub struct LaunchError {
    program: OsString,
    cause: io::Error,
}

impl LaunchError {
    /// As a shell would give it.
    pub fn status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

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

    /// Starts `words` with the limits and signal mask that we were given. The child calls `join`
    /// as late as its privileges allow, so that little of our own work is counted as its.
    pub fn launch(
        words: &[OsString],
        caller: Option<Caller>,
        limits: Limits,
        mask: SigSet,
        join: impl Fn() -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<Self, LaunchError> {
        let program = words.first().cloned().unwrap_or_default();
        let mut command = process::Command::new(&program);
        command.args(words.iter().skip(1));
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
            mask.thread_set_mask()?;
            if let Some((_, gid, groups)) = &user {
                unistd::setgroups(groups)?;
                unistd::setgid(*gid)?;
            }
            join()?;
            Ok(user.as_ref().map_or(Ok(()), |(uid, ..)| unistd::setuid(*uid))?)
        });
        command.spawn().map(Self).map_err(|cause| LaunchError { program, cause })
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    /// Call only while [`Self::status`] is `None`: until then the id cannot be another process's.
    pub fn send(&self, signal: Signal) -> io::Result<()> {
        Ok(signal::kill(Pid::from_raw(self.pid().cast_signed()), signal)?)
    }

    /// Its exit status as a shell would give it, once it has ended.
    pub fn status(&mut self) -> io::Result<Option<u8>> {
        // While we hold it still for its probes, any wait reports that stop, whatever it asks for.
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let seen = waitid(WaitId::Pid(rustix::process::Pid::from_child(&self.0)), peek);
        if seen.is_ok_and(|seen| seen.is_none_or(|seen| seen.trapped())) {
            return Ok(None);
        }
        let number = self
            .0
            .try_wait()?
            .and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal)));
        Ok(number.map(|number| u8::try_from(number).unwrap_or(u8::MAX)))
    }
}

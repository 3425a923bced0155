//! The collector's side of the child that parses binaries.

use std::{
    fs::File,
    io,
    os::{
        fd::OwnedFd,
        unix::{fs::FileExt, net::UnixStream, process::CommandExt},
    },
    path::Path,
    process::{self, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use trident_core::model::profile::Frame;

use super::wire::{Channel, Detail, Place, Reply, Request, shorten};
use crate::{Binary, BlockingPool, Root, source::module_name};

/// More than there are places for a debug file and its supplement.
const OPENS: usize = 32;

/// A unit test's executable has tests in place of subcommands.
const ARGUMENTS: &[&str] = if cfg!(test) {
    &["--exact", "symbols::naming::serve::as_the_child_of_a_test", "--ignored"]
} else {
    &["read-symbols"]
};

pub enum Fault {
    /// The child is well, and says why the binary is not.
    Refused(String),
    Broken(String),
}

pub struct Child {
    process: process::Child,
    channel: Channel,
    errands: BlockingPool,
}

impl Child {
    pub fn start(patience: Duration) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let process = Command::new("/proc/self/exe")
            .arg0("trident-bpf")
            .args(ARGUMENTS)
            .env_clear()
            .current_dir("/")
            // Out of reach of the terminal's keys: the last samples are named after Ctrl-C.
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let channel = Channel { socket, deadline: Some(Instant::now() + patience) };
        let mut child = Self { process, channel, errands: BlockingPool::default() };
        if let Reply::Started(Err(reason)) = child.channel.receive()? {
            bail!(reason);
        }
        Ok(child)
    }

    pub fn name(
        &mut self,
        binary: &Binary,
        detail: Detail,
        offsets: &[u64],
        patience: Duration,
    ) -> Result<Vec<Vec<Frame>>, Fault> {
        self.channel.deadline = Some(Instant::now() + patience);
        match self.converse(binary, detail, offsets) {
            Ok(named) => named.map_err(Fault::Refused),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(Fault::Broken(format!(
                "reading it took more than {}",
                humantime::format_duration(patience)
            ))),
            Err(_) => Err(Fault::Broken(
                "it is corrupt, too large, or was changed while it was read".to_owned(),
            )),
        }
    }

    fn converse(
        &mut self,
        binary: &Binary,
        detail: Detail,
        offsets: &[u64],
    ) -> io::Result<Result<Vec<Vec<Frame>>, String>> {
        let path = binary.path.clone().into();
        let request = Request::Name { id: binary.id, path, detail, offsets: offsets.to_vec() };
        self.channel.send(&request, Some(&binary.file))?;
        for _ in 0..OPENS {
            match self.channel.receive()? {
                Reply::Open(place, path) => {
                    let (root, copies) = (binary.root.clone(), binary.copies.clone());
                    let open = move || {
                        Some(copies.hold(open_debug_file(&root, place, path.as_ref())?, &root))
                    };
                    let file = self.errands.run(binary.root.user.uid, open).done().flatten();
                    self.channel.send(&Request::Opened, file.as_ref())?;
                }
                Reply::Named(Ok(named)) => {
                    let named = named.unpack(offsets.len(), &module_name(&binary.path));
                    return Ok(Ok(named.ok_or(io::ErrorKind::InvalidData)?));
                }
                Reply::Named(Err(reason)) => return Ok(Err(shorten(&reason).to_owned())),
                Reply::Started(_) => break,
            }
        }
        Err(io::ErrorKind::InvalidData.into())
    }

    pub fn forget(&mut self, id: u64) -> io::Result<()> {
        self.channel.deadline = Some(Instant::now() + super::PATIENCE);
        self.channel.send(&Request::Forget(id), None)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// It is left unreaped, so that its id and its CPU time stay its own.
    pub fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(waitid(WaitId::Pid(self.pid()), options), Ok(None))
    }

    /// Waits a moment for its end, but not for a file system that hangs.
    pub fn kill(&mut self) {
        for _ in 0..500 {
            if self.has_ended() || self.process.kill().is_err() {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn cpu_time(&self) -> Duration {
        let process = procfs::process::Process::new(self.pid().as_raw_pid());
        let ticks = process.and_then(|own| own.stat()).map_or(0, |stat| stat.utime + stat.stime);
        Duration::from_millis(ticks * 1000 / procfs::ticks_per_second())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        // It fails only for one that the kernel has reaped.
        let _ = self.process.try_wait();
    }
}

/// The path comes from the binary, so it gets only ELF files that the job's user may read.
fn open_debug_file(root: &Root, place: Place, path: &Path) -> Option<File> {
    let file = match place {
        Place::Job => root.open(path),
        Place::Host => Root::of(process::id(), root.user.clone()).and_then(|host| host.open(path)),
    };
    let mut magic = [0; 4];
    file.ok().filter(|file| file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"\x7fELF")
}

#[cfg(test)]
mod tests {
    use std::{
        fs::{self, Permissions},
        os::unix::fs::PermissionsExt,
    };

    use super::*;
    use trident_files::rights::Rights;

    #[test]
    fn a_debug_file_on_the_host_is_opened_with_the_groups_of_the_jobs_user() {
        if Rights::own().uid != 0 {
            return eprintln!("skipped: only root can act as another user");
        }
        let file = tempfile::NamedTempFile::new_in("/tmp").unwrap();
        fs::write(&file, b"\x7fELF").unwrap();
        Rights::of(0, 61235).adopt(file.as_file()).unwrap();
        fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
        let opens = |groups| {
            let root = Root::of(process::id(), Rights { uid: 61234, gid: 61234, groups }).unwrap();
            open_debug_file(&root, Place::Host, file.path()).is_some()
        };
        assert_eq!([opens(vec![61235]), opens(Vec::new())], [true, false]);
    }
}

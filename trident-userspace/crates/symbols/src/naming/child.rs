//! The collector's side of the child that parses binaries.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use trident_core::model::profile::Frame;

use super::protocol::{Channel, Detail, FileSystem, Reply, Request, shorten};
use crate::binary::{Binary, module_name};
use crate::blocking_pool::BlockingPool;
use crate::root::Root;

/// The time that the child has to start, and to answer a request.
pub const TIMEOUT: Duration = Duration::from_secs(20);
/// Limits the files that the child may ask for. Finding a binary's debug files takes fewer.
const MAX_OPENS: usize = 32;

/// The executable of the unit tests has no subcommands, so an ignored test acts as the child.
const ARGUMENTS: &[&str] = if cfg!(test) {
    &["--exact", "naming::serve::as_the_child_of_a_test", "--ignored"]
} else {
    &["read-symbols"]
};

pub enum Failure {
    /// The child works, and reports why the binary cannot be read.
    BadBinary(String),
    /// The child has died, timed out or sent nonsense, and must be replaced.
    BadChild(String),
}

pub struct Child {
    process: process::Child,
    channel: Channel,
    pool: BlockingPool,
}

impl Child {
    pub fn start() -> Result<Self> {
        let (socket, child_socket) = UnixStream::pair()?;
        let process = Command::new("/proc/self/exe")
            .arg0("trident-bpf")
            .args(ARGUMENTS)
            .env_clear()
            .current_dir("/")
            // Avoids the terminal's signals, because the last samples are named after Ctrl-C.
            .process_group(0)
            .stdin(OwnedFd::from(child_socket))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let channel = Channel { socket, deadline: Some(Instant::now() + TIMEOUT) };
        let mut child = Self { process, channel, pool: BlockingPool::default() };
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
        timeout: Duration,
    ) -> Result<Vec<Vec<Frame>>, Failure> {
        self.channel.deadline = Some(Instant::now() + timeout);
        match self.exchange(binary, detail, offsets) {
            Ok(named) => named.map_err(Failure::BadBinary),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(Failure::BadChild(
                format!("reading it took more than {}", humantime::format_duration(timeout)),
            )),
            Err(_) => Err(Failure::BadChild(
                "it is corrupt, too large, or was changed while it was read".to_owned(),
            )),
        }
    }

    fn exchange(
        &mut self,
        binary: &Binary,
        detail: Detail,
        offsets: &[u64],
    ) -> io::Result<Result<Vec<Vec<Frame>>, String>> {
        let path = binary.path.clone().into();
        let request = Request::Name { id: binary.id, path, detail, offsets: offsets.to_vec() };
        self.channel.send(&request, Some(&binary.file))?;
        for _ in 0..MAX_OPENS {
            match self.channel.receive()? {
                Reply::Open(file_system, path) => {
                    let (root, copies) = (binary.root.clone(), binary.copies.clone());
                    let open = move || {
                        let file = open_debug_file(&root, file_system, path.as_ref())?;
                        Some(copies.detach(file, &root))
                    };
                    let file = self.pool.run(binary.root.user.uid, open).done().flatten();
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
        self.channel.deadline = Some(Instant::now() + TIMEOUT);
        self.channel.send(&Request::Forget(id), None)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process)
    }

    /// Does not reap the child, so its pid is not reused and its CPU time can still be read.
    pub fn has_ended(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(waitid(WaitId::Pid(self.pid()), options), Ok(None))
    }

    /// Waits briefly for the child to exit. A hung file system could delay that for ever.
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
        let ticks =
            process.and_then(|process| process.stat()).map_or(0, |stat| stat.utime + stat.stime);
        Duration::from_millis(ticks * 1000 / procfs::ticks_per_second())
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        // This fails only if the kernel has already reaped the child.
        let _ = self.process.try_wait();
    }
}

/// The path comes from the untrusted binary, so open only ELF files that the job's user may read.
fn open_debug_file(root: &Root, file_system: FileSystem, path: &Path) -> Option<File> {
    let file = match file_system {
        FileSystem::Job => root.open(path),
        FileSystem::Host => {
            Root::of(process::id(), root.user.clone()).and_then(|host| host.open(path))
        }
    };
    let mut magic = [0; 4];
    file.ok().filter(|file| file.read_exact_at(&mut magic, 0).is_ok() && magic == *b"\x7fELF")
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use trident_files::rights::Rights;

    use super::*;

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
            open_debug_file(&root, FileSystem::Host, file.path()).is_some()
        };
        assert_eq!([opens(vec![61235]), opens(Vec::new())], [true, false]);
    }
}

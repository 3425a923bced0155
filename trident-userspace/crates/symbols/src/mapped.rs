//! Opens the very file that a process has mapped, whatever has become of its name.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt},
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use procfs::process::{MMapPath, Process};
use rustix::fs::{MemfdFlags, Mode, OFlags};
use trident_files::rights::Rights;

use super::{Binary, Root, module_name};
use crate::root::open_plain;

#[derive(Clone)]
pub struct MappedFile {
    pub device: [u32; 2],
    pub inode: u64,
    /// Within the process's root.
    pub path: PathBuf,
}

impl MappedFile {
    /// `name` is as in `/proc/PID/maps`.
    pub fn new(device: [u32; 2], inode: u64, name: &[u8]) -> Self {
        let path = OsStr::from_bytes(name.strip_suffix(b" (deleted)").unwrap_or(name)).into();
        Self { device, inode, path }
    }

    pub fn name(&self) -> Arc<str> {
        module_name(&self.path)
    }

    /// By its name if that still is its own, or else through a process or thread of `ids`, which
    /// has it at `address`. It blocks for as long as the file system does.
    pub fn open(&self, root: &Root, ids: [u32; 2], address: u64) -> io::Result<File> {
        let check = |file: File| {
            // Overlays give a file another device, and may set its inode's upper bits.
            let is_same = (file.metadata()?.ino() ^ self.inode).trailing_zeros() >= 32;
            if is_same { Ok(file) } else { Err(io::Error::other("it has been replaced")) }
        };
        root.open(&self.path).and_then(check).or_else(|error| {
            let through = |id: u32| {
                // Only `CAP_SYS_ADMIN` may follow the first.
                let mapped = link_at(id, address).and_then(|link| follow(&link).ok());
                mapped
                    .or_else(|| follow(Path::new(&format!("/proc/{id}/exe"))).and_then(check).ok())
            };
            ids.into_iter().find_map(through).ok_or(error)
        })
    }
}

fn link_at(pid: u32, address: u64) -> Option<PathBuf> {
    let links = fs::read_dir(format!("/proc/{pid}/map_files")).ok()?;
    let holds = |name: &OsStr| {
        let (start, end) = name.to_str()?.split_once('-')?;
        Some(
            (u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
                .contains(&address),
        )
    };
    Some(links.map_while(Result::ok).find(|link| holds(&link.file_name()) == Some(true))?.path())
}

/// Refuses a program that some may run but not read: its user is not to learn of it from us.
fn follow(link: &Path) -> io::Result<File> {
    let place = rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    let mode = rustix::fs::fstat(&place)?.st_mode;
    if mode & 0o111 & !(mode >> 2) != 0 {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    open_plain(&place)
}

/// The vDSO, which is the same in every 64-bit process: as a file, and its bytes.
pub fn own_vdso(id: u64) -> Result<(Binary, Vec<u8>)> {
    let process = Process::myself()?;
    let map = process.maps()?.into_iter().find(|map| map.pathname == MMapPath::Vdso);
    let (start, end) = map.context("there is no vDSO")?.address;
    let mut image = vec![0; (end - start).try_into()?];
    process.mem()?.read_exact_at(&mut image, start)?;
    let mut file = File::from(rustix::fs::memfd_create("vdso", MemfdFlags::CLOEXEC)?);
    file.write_all(&image)?;
    let root = Root::of(std::process::id(), Rights::own())?.into();
    Ok((Binary { id, file, path: "[vdso]".into(), root, copies: Arc::default() }, image))
}

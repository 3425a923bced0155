//! Where summaries wait for their folder: a few in memory, and any more on this node's disk.
//!
//! The spool file has no name, so nobody else can open it, and the kernel frees it even after a crash.

use std::borrow::Cow;
use std::fs::{File, Permissions};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::{env, io};

use rustix::fs::{FallocateFlags, fallocate, fstatfs};

/// The bytes that wait in memory before a disk is tried, and the limit when no disk has room.
const USUAL_MEMORY_BYTES: u64 = 4 << 20;
const MAX_MEMORY_BYTES: u64 = 32 << 20;
/// A `tmpfs` takes the jobs' memory.
const MAX_TMPFS_BYTES: u64 = 256 << 20;
/// Only whole blocks can be given back.
const BLOCK_BYTES: u64 = 4096;

pub struct Spool {
    in_memory: Arc<AtomicU64>,
    /// In the order in which they are tried.
    places: Vec<SpoolFolder>,
}

struct SpoolFolder {
    folder: PathBuf,
    /// It is closed whenever nothing waits in it.
    file: Weak<SpoolFile>,
    end: u64,
}

pub struct SpoolFile {
    file: File,
    used_bytes: AtomicU64,
}

/// Bytes that wait. Their room is given back when this is dropped.
pub enum Spooled {
    InMemory { bytes: Vec<u8>, total: Arc<AtomicU64> },
    OnDisk { file: Arc<SpoolFile>, offset: u64, length: usize },
}

impl Spool {
    /// `/var/tmp` is on a disk more often than `/tmp` is. The service has its own of each.
    pub fn in_temporary_folders() -> Self {
        let folders = env::var_os("TMPDIR").into_iter().chain(["/var/tmp".into(), "/tmp".into()]);
        Self::new(folders.map(PathBuf::from))
    }

    pub fn new(folders: impl IntoIterator<Item = PathBuf>) -> Self {
        let place = |folder| SpoolFolder { folder, file: Weak::new(), end: 0 };
        Self { in_memory: Arc::default(), places: folders.into_iter().map(place).collect() }
    }

    /// `None` if there is no room anywhere.
    pub fn add(&mut self, bytes: &[u8]) -> Option<Spooled> {
        let in_memory = self.in_memory.load(Relaxed);
        if in_memory + bytes.len() as u64 > USUAL_MEMORY_BYTES {
            for place in &mut self.places {
                match place.add(bytes) {
                    Ok(spooled) => return Some(spooled),
                    Err(error) => log::info!("no room in {}: {error}", place.folder.display()),
                }
            }
        }
        (in_memory <= MAX_MEMORY_BYTES).then(|| {
            self.in_memory.fetch_add(bytes.len() as u64, Relaxed);
            Spooled::InMemory { bytes: bytes.to_vec(), total: self.in_memory.clone() }
        })
    }
}

impl SpoolFolder {
    fn add(&mut self, bytes: &[u8]) -> io::Result<Spooled> {
        let file = self.file.upgrade().map_or_else(|| self.open(), Ok)?;
        let (room, disk) = (blocks(bytes.len()), fstatfs(&file.file)?);
        // The spool may be as large as the space that is left, so it takes at most half of the disk.
        let mut limit = disk.f_bavail.saturating_mul(disk.f_bsize.try_into().unwrap_or(0));
        if disk.f_type == libc::TMPFS_MAGIC {
            limit = limit.min(MAX_TMPFS_BYTES);
        }
        if file.used_bytes.load(Relaxed) + room > limit {
            return Err(io::ErrorKind::StorageFull.into());
        }
        file.file.write_all_at(bytes, self.end)?;
        file.used_bytes.fetch_add(room, Relaxed);
        self.end += room;
        Ok(Spooled::OnDisk { file, offset: self.end - room, length: bytes.len() })
    }

    fn open(&mut self) -> io::Result<Arc<SpoolFile>> {
        let file = tempfile::tempfile_in(&self.folder)?;
        file.set_permissions(Permissions::from_mode(0o600))?;
        let file = Arc::new(SpoolFile { file, used_bytes: AtomicU64::new(0) });
        (self.file, self.end) = (Arc::downgrade(&file), 0);
        Ok(file)
    }
}

fn blocks(length: usize) -> u64 {
    (length as u64).next_multiple_of(BLOCK_BYTES)
}

impl Spooled {
    pub fn read(&self) -> io::Result<Cow<'_, [u8]>> {
        match self {
            Self::InMemory { bytes, .. } => Ok(bytes.into()),
            Self::OnDisk { file, offset, length } => {
                let mut bytes = vec![0; *length];
                file.file.read_exact_at(&mut bytes, *offset).map(|()| bytes.into())
            }
        }
    }
}

impl Drop for Spooled {
    fn drop(&mut self) {
        match self {
            Self::InMemory { bytes, total } => _ = total.fetch_sub(bytes.len() as u64, Relaxed),
            Self::OnDisk { file, offset, length } => {
                // Where a file cannot have holes, its room comes back when it is closed.
                let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                if fallocate(&file.file, hole, *offset, blocks(*length)).is_ok() {
                    file.used_bytes.fetch_sub(blocks(*length), Relaxed);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn more_than_memory_may_hold_waits_without_a_name_and_gives_its_room_back() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::new([folder.path().join("missing"), folder.path().into()]);
        let bytes = |number| vec![number; MIB + 1];
        let mut spooled: Vec<_> =
            (0..50).map(|number| spool.add(&bytes(number)).unwrap()).collect();
        assert!(spool.in_memory.load(Relaxed) <= 4 << 20);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
        assert!(
            (0..).zip(&spooled).all(|(number, spooled)| spooled.read().unwrap() == bytes(number))
        );

        let stays = spooled.swap_remove(25);
        drop(spooled);
        let Spooled::OnDisk { file, .. } = &stays else { panic!("it is in memory") };
        assert!(file.file.metadata().unwrap().blocks() * 512 < 2 << 20);
        assert!(stays.read().unwrap() == bytes(25));
    }

    #[test]
    fn without_a_disk_memory_is_bounded() {
        let mut spool = Spool::new([]);
        let mut spooled: Vec<_> = (0..100).map_while(|_| spool.add(&vec![0; MIB])).collect();
        assert!((30..40).contains(&spooled.len()));
        spooled.pop();
        assert!(spool.add(&vec![0; MIB]).is_some());
    }
}

//! The folder from which the wrapper is preloaded.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::Uid;
use rustix::fs::{StatVfsMountFlags, statvfs};
use tempfile::{NamedTempFile, TempDir};
use trident_mpi::protocol::COMMAND_SOCKET;
use trident_mpi::{WRAPPER_FILE, WRAPPER_PATH};

const WRAPPER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libtrident-mpi.so"));
const PREFIX: &str = "trident-bpf-mpi-";

/// The values that a loader gives `$PLATFORM`, for native programs and for 32-bit ones. musl's
/// loader does not expand it.
const PLATFORMS: [&[&str]; 2] = if cfg!(target_arch = "x86_64") {
    [&["x86_64", "haswell", "xeon_phi", "$PLATFORM"], &["i686", "i586"]]
} else {
    [&["aarch64", "$PLATFORM"], &["v8l", "v7l"]]
};

/// Returns the path for `LD_PRELOAD`. Programs that have the old files loaded keep them.
pub fn write_wrapper(folder: &Path) -> Result<PathBuf> {
    let is_special = |byte: &u8| b" :$'".contains(byte);
    ensure!(
        !folder.as_os_str().as_bytes().iter().any(is_special),
        "LD_PRELOAD cannot name a path with a space, a colon, a quote or a dollar sign"
    );
    let mount = statvfs(folder)?.f_flag;
    ensure!(!mount.contains(StatVfsMountFlags::NOEXEC), "no program may run from there (noexec)");
    let inner = folder.join(WRAPPER_PATH[0]);
    write_library(&inner, WRAPPER)?;
    let [native, narrow] = PLATFORMS;
    for platform in native.iter().map(|name| inner.join(name)).filter(|path| !path.is_symlink()) {
        symlink(".", platform)?;
    }
    for platform in narrow {
        write_library(&inner.join(platform), bytemuck::cast_slice(&empty_library()))?;
    }
    Ok(folder.join(WRAPPER_PATH.join("/")))
}

fn write_library(folder: &Path, bytes: &[u8]) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(0o755))?;
    file.persist(folder.join(WRAPPER_FILE))?;
    Ok(())
}

/// An empty library for 32-bit programs. It is written out, so that it needs no 32-bit compiler.
fn empty_library() -> Vec<u32> {
    use object::elf::{
        DT_HASH, DT_STRSZ, DT_STRTAB, DT_SYMENT, DT_SYMTAB, EF_ARM_EABI_VER5, EM_386, EM_ARM,
        ET_DYN, PF_R, PF_W, PT_DYNAMIC, PT_GNU_STACK, PT_LOAD,
    };
    let (machine, flags) =
        if cfg!(target_arch = "x86_64") { (EM_386, 0) } else { (EM_ARM, EF_ARM_EABI_VER5) };
    let halves = |low: u16, high: u16| u32::from(low) | u32::from(high) << 16;
    let [segments, dynamic, hash, symbols, names, end] = [52, 148, 196, 212, 228, 232];
    let segment = |kind, start, bytes, alignment| {
        [kind, start, start, start, bytes, bytes, PF_R | PF_W, alignment]
    };
    let tag = |tag: i64| u32::try_from(tag).unwrap_or_default();
    let parts: [&[u32]; 8] = [
        // 32 bits, little-endian, version 1.
        &[u32::from_le_bytes(*b"\x7fELF"), 0x01_0101, 0, 0],
        &[halves(ET_DYN, machine), 1, 0, segments, 0, flags, halves(52, 32), halves(3, 40), 0],
        &segment(PT_LOAD, 0, end, 1 << 16),
        &segment(PT_DYNAMIC, dynamic, hash - dynamic, 4),
        // Without this segment, the loader would make the program's stack executable.
        &segment(PT_GNU_STACK, 0, 0, 16),
        &[tag(DT_HASH), hash, tag(DT_SYMTAB), symbols, tag(DT_STRTAB), names],
        &[tag(DT_STRSZ), 1, tag(DT_SYMENT), 16, 0, 0],
        // One empty bucket and one chain, the null symbol, and the empty name.
        &[1, 1, 0, 0, 0, 0, 0, 0, 0],
    ];
    parts.concat()
}

/// A folder for one command, with the wrapper and the socket for its ranks. It is removed on drop.
pub struct Preload {
    _folder: TempDir,
    /// Tells other runs that the folder is in use.
    _lock: File,
    entry: PathBuf,
}

impl Preload {
    /// Containers usually have the node's `/tmp`, so that comes before `TMPDIR`.
    pub fn make() -> Result<(Self, UnixListener)> {
        let variables = ["TMPDIR", "HOME"].into_iter().filter(|_| !Uid::effective().is_root());
        let parents = ["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from).into_iter();
        let mut failures = Vec::new();
        for parent in parents.chain(variables.filter_map(env::var_os).map(PathBuf::from)) {
            match Self::make_in(&parent) {
                Ok(made) => return Ok(made),
                Err(error) => failures.push(format!("{}: {error:#}", parent.display())),
            }
        }
        Err(anyhow!(failures.join("; ")))
    }

    fn make_in(parent: &Path) -> Result<(Self, UnixListener)> {
        const STICKY: u32 = 0o1000;
        let (status, user) = (fs::metadata(parent)?, Uid::effective());
        let is_safe = [0, user.as_raw()].contains(&status.uid())
            && (status.mode() & 0o022 == 0 || status.mode() & STICKY != 0);
        ensure!(is_safe && parent.is_absolute(), "others could replace our files there");
        let folder = tempfile::Builder::new().prefix(PREFIX).tempdir_in(parent)?;
        // Root's command may become any user.
        let mode = if user.is_root() { 0o755 } else { 0o700 };
        fs::set_permissions(&folder, Permissions::from_mode(mode))?;
        let lock = File::open(&folder)?;
        lock.lock().context("cannot lock a folder")?;
        let socket = folder.path().join(COMMAND_SOCKET);
        let listener = UnixListener::bind(&socket)?;
        fs::set_permissions(socket, Permissions::from_mode(0o666))?;
        let entry = write_wrapper(folder.path())?;
        remove_abandoned(parent);
        Ok((Self { _folder: folder, _lock: lock, entry }, listener))
    }

    /// The wrapper goes first, and passes its calls on to the user's own.
    pub fn variable(&self) -> (&'static str, OsString) {
        const NAME: &str = "LD_PRELOAD";
        let mut value = self.entry.clone().into_os_string();
        if let Some(others) = env::var_os(NAME) {
            value.extend([":".into(), others]);
        }
        (NAME, value)
    }
}

/// Removes the folders that killed collectors of this user have left. A new folder is locked before
/// it has a socket, so it is never mistaken for one of those.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_ours = entry.file_name().as_bytes().starts_with(PREFIX.as_bytes())
            && entry
                .metadata()
                .is_ok_and(|status| status.is_dir() && status.uid() == Uid::effective().as_raw());
        let path = entry.path();
        if is_ours
            && path.join(COMMAND_SOCKET).exists()
            && File::open(&path).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use object::read::elf::ElfFile64;
    use object::{Object, ObjectSymbol};

    use super::*;

    /// The oldest glibc of arm64 is 2.17, and so is that of EL7.
    #[test]
    fn the_wrapper_needs_nothing_that_an_old_c_library_lacks() {
        let file = ElfFile64::<object::Endianness>::parse(WRAPPER).unwrap();
        let old = "__environ calloc dl_iterate_phdr environ free getauxval getpagesize";
        let imported: Vec<_> = file.dynamic_symbols().filter(ObjectSymbol::is_undefined).collect();
        assert!(!imported.is_empty());
        for name in imported.iter().map(|symbol| symbol.name().unwrap()) {
            assert!(old.split(' ').any(|known| known == name), "{name}");
        }
    }
}

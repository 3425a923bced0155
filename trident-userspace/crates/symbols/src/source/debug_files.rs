//! Finds debug information that was split from a binary, where GDB looks for it.

use std::ffi::OsStr;
use std::fmt::Write;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;
use serde::{Deserialize, Serialize};

use super::elf::Elf;

const FOLDER: &str = "/usr/lib/debug";

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum FileSystem {
    Job,
    Host,
}

pub type Open<'a> = dyn FnMut(FileSystem, &Path) -> Option<File> + 'a;

/// Returns the separate debug file of the binary at `path`, and where it was found.
pub fn separate(binary: &Elf, path: &Path, open: &mut Open) -> Option<(Elf, PathBuf)> {
    let file = binary.parse()?;
    let (id, link) = (file.build_id().ok().flatten(), file.gnu_debuglink().ok().flatten());
    let mut paths = Vec::from_iter(id.and_then(by_build_id));
    if let (Some((name, _)), Some(folder)) = (link, path.parent()) {
        let mirror = Path::new(FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        let folders = [folder.to_owned(), folder.join(".debug"), mirror];
        paths.extend(folders.map(|folder| folder.join(OsStr::from_bytes(name))));
    }
    first_match(&paths, open, |found| {
        let is_same_build = match (id, link) {
            (Some(id), _) => has_id(found, id),
            (None, link) => link.is_some_and(|(_, sum)| checksum(&found.bytes) == sum),
        };
        // The link may name the binary itself.
        is_same_build && (found.has_section(".debug_info") || found.has_section(".symtab"))
    })
}

/// Returns the file into which `dwz` moved what the debug file at `path` shares with others.
pub fn supplement(debug: &Elf, path: &Path, open: &mut Open) -> Option<Elf> {
    let (name, id) = debug.parse()?.gnu_debugaltlink().ok()??;
    let mut paths = vec![path.parent()?.join(OsStr::from_bytes(name))];
    paths.extend(by_build_id(id));
    Some(first_match(&paths, open, |found| has_id(found, id))?.0)
}

/// Returns the compressed symbols that Fedora and its kin leave in stripped binaries.
pub fn embedded(binary: &Elf) -> Option<Elf> {
    let (compressed, mut bytes) = (binary.section(".gnu_debugdata", &mut 0), Vec::new());
    lzma_rs::xz_decompress(&mut compressed.bytes(), &mut bytes).ok()?;
    Elf::new(bytes.into()).ok()
}

fn first_match(
    paths: &[PathBuf],
    open: &mut Open,
    is_match: impl Fn(&Elf) -> bool,
) -> Option<(Elf, PathBuf)> {
    [FileSystem::Job, FileSystem::Host].into_iter().find_map(|file_system| {
        paths.iter().find_map(|path| {
            Some((Elf::map(&open(file_system, path)?).ok().filter(&is_match)?, path.clone()))
        })
    })
}

fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    let mut path = format!("{FOLDER}/.build-id/{first:02x}/");
    rest.iter().try_for_each(|byte| write!(path, "{byte:02x}")).ok()?;
    Some((path + ".debug").into())
}

fn has_id(elf: &Elf, id: &[u8]) -> bool {
    elf.parse().is_some_and(|file| file.build_id() == Ok(Some(id)))
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut sum = flate2::Crc::new();
    sum.update(bytes);
    sum.sum()
}

//! Finds debug information that was split from a binary, where GDB looks for it.

use std::{
    ffi::OsStr,
    fmt::Write,
    fs::File,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use object::Object;
use serde::{Deserialize, Serialize};

use super::elf::Elf;

const FOLDER: &str = "/usr/lib/debug";

/// Whose file system a path is in.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Place {
    Job,
    Host,
}

pub type Open<'a> = dyn FnMut(Place, &Path) -> Option<File> + 'a;

/// The debug file of the binary at `path`, and its own path.
pub fn separate(binary: &Elf, path: &Path, open: &mut Open) -> Option<(Elf, PathBuf)> {
    let file = binary.parse()?;
    let (id, link) = (file.build_id().ok().flatten(), file.gnu_debuglink().ok().flatten());
    let mut paths = Vec::from_iter(id.and_then(by_build_id));
    if let (Some((name, _)), Some(folder)) = (link, path.parent()) {
        let mirror = Path::new(FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        let folders = [folder.to_owned(), folder.join(".debug"), mirror];
        paths.extend(folders.map(|folder| folder.join(OsStr::from_bytes(name))));
    }
    first(&paths, open, |found| {
        let is_same_build = match (id, link) {
            (Some(id), _) => has_id(found, id),
            (None, link) => link.is_some_and(|(_, sum)| checksum(&found.bytes) == sum),
        };
        // The link may name the binary itself.
        is_same_build && (found.has_section(".debug_info") || found.has_section(".symtab"))
    })
}

/// The file into which `dwz` has moved what the debug file at `path` shares with others.
pub fn supplement(debug: &Elf, path: &Path, open: &mut Open) -> Option<Elf> {
    let (name, id) = debug.parse()?.gnu_debugaltlink().ok()??;
    let mut paths = vec![path.parent()?.join(OsStr::from_bytes(name))];
    paths.extend(by_build_id(id));
    Some(first(&paths, open, |found| has_id(found, id))?.0)
}

/// The symbols that Fedora and its kin leave, compressed, in a stripped binary.
pub fn embedded(binary: &Elf) -> Option<Elf> {
    let (packed, mut unpacked) = (binary.section(".gnu_debugdata", &mut 0), Vec::new());
    lzma_rs::xz_decompress(&mut packed.bytes(), &mut unpacked).ok()?;
    Elf::new(unpacked.into()).ok()
}

fn first(
    paths: &[PathBuf],
    open: &mut Open,
    fits: impl Fn(&Elf) -> bool,
) -> Option<(Elf, PathBuf)> {
    [Place::Job, Place::Host].into_iter().find_map(|place| {
        paths.iter().find_map(|path| {
            Some((Elf::map(&open(place, path)?).ok().filter(&fits)?, path.clone()))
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

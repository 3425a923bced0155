//! The binaries that sampled processes run, each kept open with its unwind table.
//!
//! Files are read on another thread. If a read is slow, the walk that needs the file is marked as
//! incomplete, and can be retried.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::mpsc::TryRecvError;
use std::time::Duration;

use foldhash::HashMap;
use trident_symbols::{
    Binary, BlockingPool, Copies, MappedFile, Outcome, Pending, Root, Stamp, Table, stamp,
};

use super::tally::Origin;
use crate::sources::process::Content;
use crate::sources::process::identity::{Identity, View};

/// How long a binary stays open after its last sample, if no known process maps it and if one does.
const KEEP_UNMAPPED: Duration = Duration::from_secs(10);
const KEEP_MAPPED: Duration = Duration::from_mins(10);
const MAX_FILES: usize = 1024;
const MAX_BYTES: usize = 512 << 20;

pub struct Loaded {
    pub origin: Arc<Origin>,
    /// `None` if the file or its unwind table cannot be read.
    pub table: Option<Table>,
    /// If the binary is a copy, the stamp of the original file.
    original: Stamp,
    used: Cell<Duration>,
}

/// The content of a mapping. All processes that have inherited the mapping share one region.
pub struct Region {
    pub content: Content,
    link: RefCell<Link>,
}

impl Region {
    pub fn new(content: Content) -> Self {
        Self { content, link: Link::Shared(Weak::new()).into() }
    }
}

/// Caches which binary a region maps.
enum Link {
    Shared(Weak<Loaded>),
    /// The failure is kept only in this region, because another process may succeed.
    Unreadable(Rc<Loaded>),
}

#[derive(Default)]
struct Entry {
    loaded: Option<Rc<Loaded>>,
    /// `loaded` matched the file at this time, so it is valid for all earlier samples.
    checked: Duration,
    /// The process through which opening failed, until a lookup has reported the failure to it.
    failed_for: Option<u32>,
    pending: Option<(Request, Pending<ReadResult>)>,
}

/// When a read of the file began, and for which process.
#[derive(Clone, Copy)]
struct Request {
    time: Duration,
    pid: u32,
}

enum ReadResult {
    Read(Box<Loaded>),
    /// Our copy of the file is still current.
    Unchanged,
    Failed,
}

/// Why a lookup found no binary.
#[derive(PartialEq)]
enum Missing {
    /// The file is being read, or its user has reached a limit of the blocking pool.
    NotYet,
    Unreadable,
    /// The rights with which to open the file are not known.
    NoIdentity,
}

#[derive(Default)]
pub struct Binaries {
    /// By the process's view of the file system, and the file's device and inode.
    files: HashMap<(View, [u32; 2], u64), Entry>,
    vdso: Option<Rc<Loaded>>,
    /// The size of the tables that were read since the last sweep.
    bytes: usize,
}

/// The sample for which a binary is looked up. `ids` are its process and thread.
pub struct Lookup<'a> {
    pub identity: Option<&'a Identity>,
    pub ids: [u32; 2],
    pub address: u64,
    pub now: Duration,
    /// Whether the walk can be retried later.
    pub may_wait: bool,
}

impl Binaries {
    /// Returns `None` for generated code. Sets `is_incomplete` if a later call may find more.
    pub fn find(
        &mut self,
        region: &Region,
        lookup: &Lookup,
        pool: &mut BlockingPool,
        is_incomplete: &mut bool,
    ) -> Option<Rc<Loaded>> {
        let file = match &region.content {
            Content::File(file) => file,
            Content::Vdso => return Some(self.vdso.get_or_insert_with(|| vdso().into()).clone()),
            Content::Generated => return None,
        };
        let mut link = region.link.borrow_mut();
        let known = match &*link {
            Link::Shared(loaded) => loaded.upgrade(),
            Link::Unreadable(loaded) => Some(loaded.clone()),
        };
        let loaded = known.unwrap_or_else(|| match self.load(file, lookup, pool) {
            Ok(loaded) => {
                *link = Link::Shared(Rc::downgrade(&loaded));
                loaded
            }
            Err(missing) => {
                let loaded = Rc::new(Loaded::unreadable(&file.name()));
                *is_incomplete |= missing == Missing::NotYet;
                if missing == Missing::Unreadable {
                    *link = Link::Unreadable(loaded.clone());
                }
                loaded
            }
        });
        loaded.used.set(lookup.now.max(loaded.used.get()));
        Some(loaded)
    }

    fn load(
        &mut self,
        file: &MappedFile,
        lookup: &Lookup,
        pool: &mut BlockingPool,
    ) -> Result<Rc<Loaded>, Missing> {
        let identity = lookup.identity.ok_or(Missing::NoIdentity)?;
        if self.files.len() >= MAX_FILES || self.bytes > MAX_BYTES / 4 {
            self.sweep(lookup.now);
        }
        let entry = self.files.entry((identity.view, file.device, file.inode)).or_default();
        self.bytes += entry.take_late_result();
        if let Some(known) = entry.known(lookup) {
            return known;
        }
        let copy = entry.loaded.as_ref().and_then(|loaded| loaded.copy_of());
        let has_copy = copy.as_ref().is_some_and(|(path, _)| *path == file.path);
        if entry.pending.is_none() {
            let (file, root) = (file.clone(), identity.root.clone());
            let Lookup { ids, address, now, .. } = *lookup;
            let request = Request { time: sys::monotonic().max(now), pid: ids[0] };
            match pool.start(root.user.uid, move || read(&file, root, ids, address, copy)) {
                Outcome::Done(result) => self.bytes += entry.accept(request, result),
                Outcome::Late(result) => entry.pending = Some((request, result)),
                Outcome::Refused => {}
            }
        }
        // If the file system does not answer in time, our copy is more likely right than wrong.
        let unchecked = entry.loaded.clone().filter(|_| has_copy && !lookup.may_wait);
        entry.known(lookup).unwrap_or(unchecked.ok_or(Missing::NotYet))
    }

    pub fn sweep(&mut self, now: Duration) {
        self.bytes = 0;
        let mut candidates = Vec::new();
        self.files.retain(|key, entry| {
            entry.take_late_result();
            let (Some(loaded), None) = (&entry.loaded, &entry.pending) else {
                return entry.pending.is_some();
            };
            let idle = now.saturating_sub(loaded.used.get());
            candidates.push((idle, loaded.bytes(), *key));
            idle < if Rc::weak_count(loaded) == 0 { KEEP_UNMAPPED } else { KEEP_MAPPED }
        });
        candidates.sort_unstable();
        let mut total = 0;
        for (rank, (_, bytes, key)) in candidates.into_iter().enumerate() {
            total += bytes;
            if total > MAX_BYTES || rank >= MAX_FILES * 7 / 8 {
                self.files.remove(&key);
            }
        }
    }
}

impl Entry {
    /// Returns the result of `lookup`, or `None` if the file must be checked first.
    fn known(&mut self, lookup: &Lookup) -> Option<Result<Rc<Loaded>, Missing>> {
        if self.failed_for.take_if(|pid| *pid == lookup.ids[0]).is_some() {
            return Some(Err(Missing::Unreadable));
        }
        // `cp` and `install` may write a new program into the old file.
        let is_current = |loaded: &Rc<Loaded>| lookup.now <= self.checked || loaded.is_unchanged();
        self.loaded.clone().filter(is_current).map(Ok)
    }

    /// Returns the size of the new unwind table, or zero if there is none.
    fn take_late_result(&mut self) -> usize {
        let Some((request, pending)) = &self.pending else { return 0 };
        match pending.try_take() {
            Err(TryRecvError::Empty) => 0,
            result => self.accept(*request, result.unwrap_or(ReadResult::Failed)),
        }
    }

    /// Returns the size of the new unwind table, or zero if there is none.
    fn accept(&mut self, request: Request, result: ReadResult) -> usize {
        (self.checked, self.pending) = (request.time, None);
        match result {
            ReadResult::Read(loaded) => {
                loaded.used.set(sys::monotonic());
                return self.loaded.insert(loaded.into()).bytes();
            }
            ReadResult::Unchanged => {}
            ReadResult::Failed => (self.loaded, self.failed_for) = (None, Some(request.pid)),
        }
        0
    }
}

/// Reads `mapped`, unless it is still the file of which we have a `copy`. Can block.
fn read(
    mapped: &MappedFile,
    root: Arc<Root>,
    ids: [u32; 2],
    address: u64,
    copy: Option<(PathBuf, Stamp)>,
) -> ReadResult {
    match (mapped.open(&root, ids, address), copy) {
        (Ok(file), Some((_, old_stamp))) if stamp(&file) == old_stamp => ReadResult::Unchanged,
        (Ok(file), _) => ReadResult::Read(Loaded::read(file, mapped.path.clone(), root).into()),
        // The file was deleted. A different path would mean that another file reuses its inode.
        (Err(_), Some((path, _))) if path == mapped.path => ReadResult::Unchanged,
        (Err(error), _) => {
            log::info!("{}: {error}", mapped.path.display());
            ReadResult::Failed
        }
    }
}

impl Loaded {
    fn new(origin: Origin, table: Option<Table>) -> Self {
        Self { origin: origin.into(), table, original: None, used: Cell::default() }
    }

    fn opened(binary: Binary, table: anyhow::Result<Table>) -> Self {
        let table = table.inspect_err(|error| log::info!("{}: {error:#}", binary.path.display()));
        Self::new(Origin::File(binary), table.ok())
    }

    fn unreadable(name: &str) -> Self {
        Self::new(Origin::Unreadable(name.into()), None)
    }

    /// Can block.
    fn read(file: File, path: PathBuf, root: Arc<Root>) -> Self {
        let (original, copies) = (stamp(&file), Copies::default());
        let file = copies.detach(file, &root);
        let original = original.filter(|_| stamp(&file) != original);
        let table = Table::read(&file);
        Self { original, ..Self::opened(Binary::new(file, path, root, copies), table) }
    }

    /// Whether this is the file itself rather than a copy, and has not been overwritten.
    fn is_unchanged(&self) -> bool {
        let Origin::File(binary) = &*self.origin else { return false };
        self.original.is_none() && !binary.is_overwritten()
    }

    /// If this is a copy, returns the path and the stamp of the original.
    fn copy_of(&self) -> Option<(PathBuf, Stamp)> {
        let Origin::File(binary) = &*self.origin else { return None };
        self.original.is_some().then(|| (binary.path.clone(), self.original))
    }

    fn bytes(&self) -> usize {
        self.table.as_ref().map_or(0, Table::bytes)
    }
}

fn vdso() -> Loaded {
    match Binary::vdso() {
        Ok((binary, image)) => Loaded::opened(binary, Table::of_vdso(&image)),
        Err(_) => Loaded::unreadable("[vdso]"),
    }
}

//! The binaries that sampled processes run, each held open with its unwind table.
//!
//! A file is read on another thread. If that takes more than a moment, the walk that needs it is
//! told so, and can be tried again.

use std::{
    cell::Cell,
    fs::File,
    path::PathBuf,
    rc::{Rc, Weak},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc::TryRecvError,
    },
    time::Duration,
};

use foldhash::HashMap;
use rustix::fs::{AtFlags, StatxFlags};
use trident_symbols::{Binary, BlockingPool, Copies, Late, MappedFile, Outcome, Root, Table};

use super::{processes::Identity, space::Region, tally::Origin};
use crate::sources::process::{Content, identity::View};

/// A binary is closed so long after its last sample if no process that we know has it, and in any
/// case.
const KEPT_UNUSED: Duration = Duration::from_secs(10);
const KEPT: Duration = Duration::from_mins(10);
const MAX_FILES: usize = 1024;
const MAX_BYTES: usize = 512 << 20;

/// A file's size, and the time of its last change.
pub type Stamp = Option<(u64, i64, u32)>;

pub struct Loaded {
    pub origin: Arc<Origin>,
    /// `None` if the file, or its table, cannot be read.
    pub table: Option<Table>,
    /// Of the file that it is a copy of, if it is one.
    original: Stamp,
    used: Cell<Duration>,
}

/// What a region has been found to be.
pub enum Link {
    Shared(Weak<Loaded>),
    /// Another process may have better luck.
    Unread(Rc<Loaded>),
}

impl Default for Link {
    fn default() -> Self {
        Self::Shared(Weak::new())
    }
}

/// What is known of a file.
#[derive(Default)]
struct Entry {
    loaded: Option<Rc<Loaded>>,
    /// `loaded` was the file's content at this time, so it serves all earlier samples.
    checked: Duration,
    /// The process through which it could not be opened, until that has been told.
    failed_for: Option<u32>,
    pending: Option<(Request, Late<Answer>)>,
}

/// When a file was asked for, and for which process.
#[derive(Clone, Copy)]
struct Request {
    time: Duration,
    pid: u32,
}

enum Answer {
    Read(Box<Loaded>),
    /// The copy that we have is still good.
    Unchanged,
    Failed,
}

/// Why there is no binary.
#[derive(PartialEq)]
enum Missing {
    /// It is being read, or its user must wait for a turn.
    NotYet,
    Unreadable,
    /// Nobody knows with whose rights to open it.
    NoIdentity,
}

#[derive(Default)]
pub struct Binaries {
    /// By who sees it, and its device and inode.
    files: HashMap<(View, [u32; 2], u64), Entry>,
    vdso: Option<Rc<Loaded>>,
    /// Of the tables that were read since the last sweep.
    bytes: usize,
}

/// Where a region was met.
pub struct Visit<'a> {
    pub identity: Option<&'a Identity>,
    pub ids: [u32; 2],
    pub address: u64,
    pub now: Duration,
    /// The walk can be tried again.
    pub may_wait: bool,
}

impl Binaries {
    /// `None` for generated code. It sets `is_early` if a later call may find more.
    pub fn find(
        &mut self,
        region: &Region,
        visit: &Visit,
        errands: &mut BlockingPool,
        is_early: &mut bool,
    ) -> Option<Rc<Loaded>> {
        let file = match &region.content {
            Content::File(file) => file,
            Content::Vdso => return Some(self.vdso.get_or_insert_with(|| vdso().into()).clone()),
            Content::Generated => return None,
        };
        let mut link = region.link.borrow_mut();
        let known = match &*link {
            Link::Shared(loaded) => loaded.upgrade(),
            Link::Unread(loaded) => Some(loaded.clone()),
        };
        let loaded = known.unwrap_or_else(|| match self.load(file, visit, errands) {
            Ok(loaded) => {
                *link = Link::Shared(Rc::downgrade(&loaded));
                loaded
            }
            Err(missing) => {
                let loaded = Rc::new(Loaded::unread(&file.name()));
                *is_early |= missing == Missing::NotYet;
                if missing == Missing::Unreadable {
                    *link = Link::Unread(loaded.clone());
                }
                loaded
            }
        });
        loaded.used.set(visit.now.max(loaded.used.get()));
        Some(loaded)
    }

    fn load(
        &mut self,
        file: &MappedFile,
        visit: &Visit,
        errands: &mut BlockingPool,
    ) -> Result<Rc<Loaded>, Missing> {
        let identity = visit.identity.ok_or(Missing::NoIdentity)?;
        if self.files.len() >= MAX_FILES || self.bytes > MAX_BYTES / 4 {
            self.sweep(visit.now);
        }
        let entry = self.files.entry((identity.view, file.device, file.inode)).or_default();
        self.bytes += entry.take_late_answer();
        if let Some(known) = entry.known(visit) {
            return known;
        }
        let copy = entry.loaded.as_ref().and_then(|loaded| loaded.copy_of());
        let has_copy = copy.as_ref().is_some_and(|(path, _)| *path == file.path);
        if entry.pending.is_none() {
            let (file, root) = (file.clone(), identity.root.clone());
            let Visit { ids, address, now, .. } = *visit;
            let request = Request { time: sys::monotonic().max(now), pid: ids[0] };
            match errands.start(root.user.uid, move || read(&file, root, ids, address, copy)) {
                Outcome::Done(answer) => self.bytes += entry.accept(request, answer),
                Outcome::Late(answer) => entry.pending = Some((request, answer)),
                Outcome::Refused => {}
            }
        }
        // If its file system does not answer, a copy is more likely right than wrong.
        let unchecked = entry.loaded.clone().filter(|_| has_copy && !visit.may_wait);
        entry.known(visit).unwrap_or(unchecked.ok_or(Missing::NotYet))
    }

    pub fn sweep(&mut self, now: Duration) {
        self.bytes = 0;
        let mut ready = Vec::new();
        self.files.retain(|key, entry| {
            entry.take_late_answer();
            let (Some(loaded), None) = (&entry.loaded, &entry.pending) else {
                return entry.pending.is_some();
            };
            let idle = now.saturating_sub(loaded.used.get());
            ready.push((idle, loaded.bytes(), *key));
            idle < if Rc::weak_count(loaded) == 0 { KEPT_UNUSED } else { KEPT }
        });
        ready.sort_unstable();
        let mut total = 0;
        for (rank, (_, bytes, key)) in ready.into_iter().enumerate() {
            total += bytes;
            if total > MAX_BYTES || rank >= MAX_FILES * 7 / 8 {
                self.files.remove(&key);
            }
        }
    }
}

impl Entry {
    /// What `visit` finds, unless the file must be looked at for that.
    fn known(&mut self, visit: &Visit) -> Option<Result<Rc<Loaded>, Missing>> {
        if self.failed_for.take_if(|pid| *pid == visit.ids[0]).is_some() {
            return Some(Err(Missing::Unreadable));
        }
        // `cp` and `install` may write a new program into the old file.
        self.loaded.clone().filter(|own| visit.now <= self.checked || own.is_unchanged()).map(Ok)
    }

    /// Returns the size of the table that it brought.
    fn take_late_answer(&mut self) -> usize {
        let Some((request, late)) = &self.pending else { return 0 };
        match late.try_take() {
            Err(TryRecvError::Empty) => 0,
            answer => self.accept(*request, answer.unwrap_or(Answer::Failed)),
        }
    }

    /// Likewise.
    fn accept(&mut self, request: Request, answer: Answer) -> usize {
        (self.checked, self.pending) = (request.time, None);
        match answer {
            Answer::Read(loaded) => {
                loaded.used.set(sys::monotonic());
                return self.loaded.insert(loaded.into()).bytes();
            }
            Answer::Unchanged => {}
            Answer::Failed => (self.loaded, self.failed_for) = (None, Some(request.pid)),
        }
        0
    }
}

/// Reads `mapped`, unless it still is the file of which we have a `copy`. It can block.
fn read(
    mapped: &MappedFile,
    root: Arc<Root>,
    ids: [u32; 2],
    address: u64,
    copy: Option<(PathBuf, Stamp)>,
) -> Answer {
    match (mapped.open(&root, ids, address), copy) {
        (Ok(file), Some((_, then))) if stamp(&file) == then => Answer::Unchanged,
        (Ok(file), _) => Answer::Read(Loaded::read(file, mapped.path.clone(), root).into()),
        // It has gone. Under another name, its inode has been given to another file.
        (Err(_), Some((path, _))) if path == mapped.path => Answer::Unchanged,
        (Err(error), _) => {
            log::info!("{}: {error}", mapped.path.display());
            Answer::Failed
        }
    }
}

impl Loaded {
    fn new(binary: Binary, table: anyhow::Result<Table>) -> Self {
        let table = table.inspect_err(|error| log::info!("{}: {error:#}", binary.path.display()));
        let stamp = stamp(&binary.file);
        Self {
            origin: Origin::File(binary, stamp).into(),
            table: table.ok(),
            original: None,
            used: Cell::default(),
        }
    }

    fn unread(name: &str) -> Self {
        Self {
            origin: Origin::Unread(name.into()).into(),
            table: None,
            original: None,
            used: Cell::default(),
        }
    }

    /// It can block.
    fn read(file: File, path: PathBuf, root: Arc<Root>) -> Self {
        let (original, copies) = (stamp(&file), Arc::<Copies>::default());
        let file = copies.hold(file, &root);
        let original = original.filter(|_| stamp(&file) != original);
        let table = Table::read(&file);
        let binary = Binary { id: new_id(), file, path, root, copies };
        Self { original, ..Self::new(binary, table) }
    }

    /// Whether it is the file itself, with the content that was read.
    fn is_unchanged(&self) -> bool {
        let Origin::File(binary, then) = &*self.origin else { return false };
        self.original.is_none() && stamp(&binary.file) == *then
    }

    /// The name and the stamp of the file that it is a copy of, if it is one.
    fn copy_of(&self) -> Option<(PathBuf, Stamp)> {
        let Origin::File(binary, _) = &*self.origin else { return None };
        self.original.is_some().then(|| (binary.path.clone(), self.original))
    }

    fn bytes(&self) -> usize {
        self.table.as_ref().map_or(0, Table::bytes)
    }
}

fn vdso() -> Loaded {
    match trident_symbols::own_vdso(new_id()) {
        Ok((binary, image)) => Loaded::new(binary, Table::of_vdso(&image)),
        Err(_) => Loaded::unread("[vdso]"),
    }
}

fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// It asks no server.
pub fn stamp(file: &File) -> Stamp {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
    let status = rustix::fs::statx(file, "", flags, StatxFlags::SIZE | StatxFlags::MTIME).ok()?;
    Some((status.stx_size, status.stx_mtime.tv_sec, status.stx_mtime.tv_nsec))
}

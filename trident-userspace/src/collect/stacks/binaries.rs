//! The binaries that sampled processes run, each held open with its unwind table.

use std::{
    cell::Cell,
    fs::File,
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

use super::{processes::Identity, space::Region, tally::Origin};
use crate::{
    collect::process::{Content, identity::View},
    symbols::{self, Binary, Copies, Errands, Late, MappedFile, Outcome, Root, Table},
};

/// A binary is closed so long after its last sample if no process that we know has it, and in any
/// case.
const KEPT_UNUSED: Duration = Duration::from_secs(10);
const KEPT: Duration = Duration::from_mins(10);
const MOST_FILES: usize = 1024;
const MOST_BYTES: usize = 512 << 20;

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

enum Entry {
    Ready(Rc<Loaded>),
    Late(Late<Option<Loaded>>),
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
}

impl Binaries {
    /// `None` for generated code.
    pub fn find(
        &mut self,
        region: &Region,
        visit: &Visit,
        errands: &mut Errands,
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
            Outcome::Done(Some(loaded)) => {
                *link = Link::Shared(Rc::downgrade(&loaded));
                loaded
            }
            outcome => {
                let loaded = Rc::new(Loaded::unread(&file.name()));
                if matches!(outcome, Outcome::Done(None)) {
                    *link = Link::Unread(loaded.clone());
                }
                loaded
            }
        });
        loaded.used.set(visit.now);
        Some(loaded)
    }

    fn load(
        &mut self,
        file: &MappedFile,
        visit: &Visit,
        errands: &mut Errands,
    ) -> Outcome<Option<Rc<Loaded>>> {
        let Some(identity) = visit.identity else { return Outcome::Refused };
        let key = (identity.view, file.device, file.inode);
        let outcome = match self.files.get(&key) {
            // `cp` and `install` may write a new program into the old file.
            Some(Entry::Ready(loaded)) if loaded.is_current(file, visit, errands) => {
                return Outcome::Done(Some(loaded.clone()));
            }
            Some(Entry::Late(answer)) => match answer.try_take() {
                Err(TryRecvError::Empty) => return Outcome::Refused,
                answer => Outcome::Done(answer.ok().flatten()),
            },
            _ => {
                let (file, root, Visit { ids, address, .. }) =
                    (file.clone(), identity.root.clone(), visit);
                let (ids, address) = (*ids, *address);
                errands.run(root.user.uid, move || Loaded::read(&file, root, ids, address))
            }
        };
        self.files.remove(&key);
        match outcome {
            Outcome::Done(Some(loaded)) => {
                self.bytes += loaded.bytes();
                if self.files.len() >= MOST_FILES || self.bytes > MOST_BYTES / 4 {
                    self.sweep(visit.now);
                }
                let loaded = Rc::new(loaded);
                self.files.insert(key, Entry::Ready(loaded.clone()));
                Outcome::Done(Some(loaded))
            }
            Outcome::Done(None) => Outcome::Done(None),
            Outcome::Late(answer) => {
                self.files.insert(key, Entry::Late(answer));
                Outcome::Refused
            }
            Outcome::Refused => Outcome::Refused,
        }
    }

    pub fn sweep(&mut self, now: Duration) {
        self.bytes = 0;
        let mut ready = Vec::new();
        self.files.retain(|key, entry| {
            if let Entry::Late(answer) = entry {
                match answer.try_take() {
                    Ok(Some(loaded)) => {
                        *entry = Entry::Ready(Loaded { used: now.into(), ..loaded }.into());
                    }
                    answer => return matches!(answer, Err(TryRecvError::Empty)),
                }
            }
            let Entry::Ready(loaded) = entry else { return true };
            let idle = now.saturating_sub(loaded.used.get());
            ready.push((idle, loaded.bytes(), *key));
            idle < if Rc::weak_count(loaded) == 0 { KEPT_UNUSED } else { KEPT }
        });
        ready.sort_unstable();
        let mut total = 0;
        for (rank, (_, bytes, key)) in ready.into_iter().enumerate() {
            total += bytes;
            if total > MOST_BYTES || rank >= MOST_FILES * 7 / 8 {
                self.files.remove(&key);
            }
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
    fn read(mapped: &MappedFile, root: Arc<Root>, ids: [u32; 2], address: u64) -> Option<Self> {
        let file = mapped.open(&root, ids, address);
        let file =
            file.inspect_err(|error| log::info!("{}: {error}", mapped.path.display())).ok()?;
        let (original, copies) = (stamp(&file), Arc::<Copies>::default());
        let file = copies.hold(file, &root);
        let original = original.filter(|_| stamp(&file) != original);
        let table = Table::read(&file);
        let binary = Binary { id: new_id(), file, path: mapped.path.clone(), root, copies };
        Some(Self { original, ..Self::new(binary, table) })
    }

    /// Whether it is what `mapped` has in it now.
    fn is_current(&self, mapped: &MappedFile, visit: &Visit, errands: &mut Errands) -> bool {
        let Origin::File(binary, then) = &*self.origin else { return false };
        if self.original.is_none() {
            return stamp(&binary.file) == *then;
        }
        let (file, root, ids, address) =
            (mapped.clone(), binary.root.clone(), visit.ids, visit.address);
        let look = move || stamp(&file.open(&root, ids, address).ok()?);
        match errands.run(binary.root.user.uid, look).done().flatten() {
            // It has gone, and its inode may have been given to another file.
            None => binary.path == mapped.path,
            now => now == self.original,
        }
    }

    fn bytes(&self) -> usize {
        self.table.as_ref().map_or(0, Table::bytes)
    }
}

fn vdso() -> Loaded {
    match symbols::own_vdso(new_id()) {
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

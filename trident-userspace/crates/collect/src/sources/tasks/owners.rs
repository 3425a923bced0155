//! Tracks which cgroup holds each owner while jobs are discovered, and frees owners for reuse.
//!
//! The kernel programs give every new cgroup an owner. A job's or a part's cgroup keeps it until
//! the cgroup has been removed and its last thread has exited. Any other cgroup loses it at once,
//! and its tasks are charged to the cgroup above. An owner is free again when neither a slot nor
//! the programs' cache of cgroups can name it.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData, RingBuf, Stack};
use trident_ebpf::{CgroupEvent, OTHER, OWNER_CACHE_ENTRIES, Owner, UNCACHE_BATCH, cgroup_key};
use walkdir::WalkDir;

use super::programs::Programs;
use super::slots::SlotScan;
use crate::host::cgroup::Hierarchy;
use crate::jobs::{Cgroup, JobRef, JobRegistry};

/// A removed cgroup's threads have exited, and are about to make their last switch. A thread that
/// is left after this long was moved to another cgroup while it slept.
const LAST_SWITCH_WAIT: Duration = Duration::from_secs(1);

struct Holder {
    key: u64,
    path: PathBuf,
    charged: Option<JobRef>,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Kept,
    Removed(Duration),
    /// No longer in `TARGETS`.
    Withdrawn,
    /// The cache has been cleared twice since, so even an entry that was being written is gone.
    Forgotten,
}

pub struct Owners {
    hierarchies: Vec<Hierarchy>,
    targets: HashMap<MapData, u64, Owner>,
    free: Stack<MapData, Owner>,
    events: RingBuf<MapData>,
    forget: OwnedFd,
    /// By owner.
    holders: Vec<Option<Holder>>,
    capacity: u32,
    held: u32,
    /// How many owners were still needed at the end of the last interval.
    kept: u32,
    /// `TARGETS` has changed since the programs' cache was last cleared.
    changed: bool,
    /// A new cgroup found no free owner.
    pub ran_out: bool,
}

impl Owners {
    /// Call this before the programs are attached.
    pub fn new(programs: &mut Programs, hierarchies: &[Hierarchy], capacity: u32) -> Result<Self> {
        let forget = programs.unattached("trident_uncache")?;
        let mut free: Stack<_, Owner> = programs.take("FREE_OWNERS")?;
        (OTHER + 1..=capacity).rev().try_for_each(|owner| free.push(owner, 0))?;
        Ok(Self {
            hierarchies: hierarchies.to_vec(),
            targets: programs.take("TARGETS")?,
            free,
            events: programs.take("CGROUP_EVENTS")?,
            forget,
            holders: Vec::new(),
            capacity,
            held: OTHER,
            kept: 0,
            changed: false,
            ran_out: false,
        })
    }

    /// What `owner` was first charged to. [`JobRegistry::resolve`] brings that up to date.
    pub fn charged_to(&self, owner: Owner) -> Option<JobRef> {
        self.holders.get(owner as usize)?.as_ref()?.charged
    }

    /// Every owner that may have counts.
    pub fn all(&self) -> impl Iterator<Item = Owner> {
        let held = (0..).zip(&self.holders).filter(|(_, holder)| holder.is_some());
        [OTHER].into_iter().chain(held.map(|(owner, _)| owner))
    }

    /// Whether half of the spare owners have been taken, so that the interval should end early.
    pub fn is_nearly_full(&self) -> bool {
        self.held > self.kept.midpoint(self.capacity) && self.held > self.kept + self.capacity / 8
    }

    fn has_room(&self) -> bool {
        self.held <= self.capacity / 2
    }

    /// Gives owners to the jobs and parts that exist and have none.
    pub fn search(&mut self, registry: &mut JobRegistry) -> Result<()> {
        self.ran_out = false;
        for (index, hierarchy) in self.hierarchies.clone().iter().enumerate() {
            let mut walk = WalkDir::new(&hierarchy.mount).min_depth(1).into_iter();
            while let Some(entry) = walk.next() {
                let Some(folder) = entry.ok().filter(|entry| entry.file_type().is_dir()) else {
                    continue;
                };
                let folder = folder.into_path();
                // A job's user may own the job's cgroup, so the creator is the owner of the parent.
                let found = || Some((folder.metadata().ok()?, folder.parent()?.metadata().ok()?));
                let Some(((metadata, above), path)) = found().zip(hierarchy.cgroup(&folder)) else {
                    continue;
                };
                let key = cgroup_key(index, metadata.ino());
                if let Ok(owner) = self.targets.get(&key, 0) {
                    // The events for this cgroup and those below it are still unread.
                    if self.holders.get(owner as usize).is_none_or(Option::is_none) {
                        walk.skip_current_dir();
                    }
                } else {
                    let cgroup = Cgroup { path, folder, creator: above.uid(), made: None };
                    self.adopt(key, &cgroup, registry)?;
                }
            }
        }
        self.read_cgroup_events(registry)
    }

    fn adopt(&mut self, key: u64, cgroup: &Cgroup, registry: &mut JobRegistry) -> Result<()> {
        let Ok(owner) = self.free.pop(0) else {
            self.ran_out = true;
            return Ok(());
        };
        let (charged, true) = registry.admit(cgroup, self.has_room()) else {
            return Ok(self.free.push(owner, 0)?);
        };
        self.targets.insert(key, owner, 0).context("cannot watch a cgroup")?;
        self.changed = true;
        self.hold(owner, Holder { key, path: cgroup.path.clone(), charged, stage: Stage::Kept });
        // The kernel programs report a removal only from now on.
        if !cgroup.folder.metadata().is_ok_and(|now| key % cgroup_key(1, 0) == now.ino()) {
            self.removed(owner, key, sys::monotonic(), registry);
        }
        Ok(())
    }

    fn hold(&mut self, owner: Owner, holder: Holder) {
        if self.holders.len() <= owner as usize {
            self.holders.resize_with(owner as usize + 1, || None);
        }
        self.holders[owner as usize] = Some(holder);
        self.held += 1;
    }

    /// Reads the creations and removals of cgroups. After this, every owner in a slot is known.
    pub fn read_cgroup_events(&mut self, registry: &mut JobRegistry) -> Result<()> {
        while let Some(item) = self.events.next().map(|item| item.to_vec()) {
            let (head, path) = item.split_at(size_of::<CgroupEvent>());
            let CgroupEvent { time_ns, key, owner, creator } = bytemuck::pod_read_unaligned(head);
            let time = Duration::from_nanos(time_ns);
            let Some((_, path)) = path.split_last() else {
                self.removed(owner, key, time, registry);
                continue;
            };
            let path = Path::new(OsStr::from_bytes(path)).to_owned();
            let Hierarchy { mount, root, .. } =
                &self.hierarchies[usize::try_from(key / cgroup_key(1, 0))?];
            let folder = path.strip_prefix(root).map(|below| mount.join(below)).unwrap_or_default();
            let cgroup = Cgroup { path, folder, creator, made: Some(time) };
            let (charged, is_admitted) = registry.admit(&cgroup, self.has_room());
            self.hold(owner, Holder { key, path: cgroup.path, charged, stage: Stage::Kept });
            if !is_admitted {
                self.withdraw(owner)?;
            }
        }
        if self.changed { self.clear_cache() } else { Ok(()) }
    }

    fn removed(&mut self, owner: Owner, key: u64, time: Duration, registry: &mut JobRegistry) {
        if let Some(Some(holder)) = self.holders.get_mut(owner as usize)
            && (holder.key, holder.stage) == (key, Stage::Kept)
        {
            holder.stage = Stage::Removed(time);
            registry.cgroup_removed(&holder.path, time);
        }
    }

    fn withdraw(&mut self, owner: Owner) -> Result<()> {
        let Some(holder) = &mut self.holders[owner as usize] else { return Ok(()) };
        (holder.stage, self.changed) = (Stage::Withdrawn, true);
        self.targets.remove(&holder.key).context("cannot stop watching a cgroup")
    }

    fn clear_cache(&mut self) -> Result<()> {
        self.changed = false;
        for first in (0..OWNER_CACHE_ENTRIES).step_by(UNCACHE_BATCH as usize) {
            sys::run_program(self.forget.as_fd(), None, [first.into(), 0, 0])?;
        }
        Ok(())
    }

    /// Call this before the flush that ends an interval.
    pub fn prepare(&mut self) -> Result<()> {
        let withdrawn = self.holders.iter_mut().flatten().filter(|at| at.stage == Stage::Withdrawn);
        if withdrawn.map(|holder| holder.stage = Stage::Forgotten).count() > 0 {
            self.clear_cache()?;
        }
        Ok(())
    }

    /// Releases the removed cgroups that had had their last count by the flush at `flushed`.
    /// Returns the owners whose counts must be read now, before [`Self::recycle`].
    pub fn settle(
        &mut self,
        scan: &SlotScan,
        flushed: Duration,
        last: bool,
        registry: &mut JobRegistry,
    ) -> Result<Vec<Owner>> {
        let (mut closing, mut removed) = (Vec::new(), Vec::new());
        for (owner, holder) in (0..).zip(&self.holders) {
            let Some(Holder { stage, charged, .. }) = *holder else { continue };
            let is_empty = scan.threads(owner) == 0;
            let has_settled =
                |time| time < flushed && (is_empty || time + LAST_SWITCH_WAIT < flushed);
            match (stage, charged) {
                (Stage::Removed(time), Some(charged)) if last || has_settled(time) => {
                    removed.push((time, owner, charged));
                }
                (Stage::Forgotten, _) if is_empty => closing.push(owner),
                _ => {}
            }
        }
        removed.sort_unstable_by_key(|(time, ..)| *time);
        for (time, owner, charged) in removed {
            registry.release(charged, time);
            self.withdraw(owner)?;
            closing.push(owner);
        }
        closing.sort_unstable();
        Ok(closing)
    }

    /// Frees the `closing` owners that nothing names any more.
    pub fn recycle(&mut self, closing: &[Owner], registry: &mut JobRegistry) -> Result<()> {
        for &owner in closing {
            if self.holders[owner as usize].take_if(|at| at.stage == Stage::Forgotten).is_some() {
                self.free.push(owner, 0).context("cannot free a cgroup's owner")?;
                self.held -= 1;
            }
        }
        let stays = |holder: &&Holder| holder.stage != Stage::Withdrawn;
        self.kept = self.holders.iter().flatten().filter(stays).count().try_into()?;
        if self.ran_out && self.held < self.capacity {
            self.search(registry)?;
        }
        if self.changed { self.clear_cache() } else { Ok(()) }
    }
}

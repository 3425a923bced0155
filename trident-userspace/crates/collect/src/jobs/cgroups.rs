//! Finds the cgroups that the user named, and notices their removal.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{AtFlags, inotify, statat};
use trident_core::model::{Job, JobId, Note, NoteCode};

use crate::host::cgroup::{Hierarchy, Version, folders, processes};

/// Each target needs an owner number, which has 16 bits in the kernel, and a few slots.
const MAX_TARGETS: usize = 4096;
/// How many candidates an error lists.
const MAX_LISTED: usize = 10;

#[derive(Debug, thiserror::Error)]
#[error(
    "cgroup {inner:?} is, or lies within, cgroup {outer:?}, and a task can belong to one job only; give just one of them"
)]
pub struct NestedTargets {
    outer: PathBuf,
    inner: PathBuf,
}

/// Cgroups of one hierarchy, none within another.
pub struct Cgroups {
    pub hierarchy: Hierarchy,
    /// Set if the cgroup is empty in several hierarchies, so that one had to be guessed.
    pub guess: Option<Note>,
    watched: Vec<Watched>,
    /// An inotify descriptor on the cgroups' parents.
    pub(super) removals: OwnedFd,
}

struct Watched {
    path: PathBuf,
    id: u64,
    folder: File,
}

/// A cgroup as the user means it: a batch system makes the same path in several hierarchies.
struct Named<'a> {
    path: PathBuf,
    hierarchies: Vec<&'a Hierarchy>,
}

impl Cgroups {
    pub fn find(wanted: &[PathBuf]) -> Result<Self> {
        ensure!(
            wanted.len() <= MAX_TARGETS,
            "at most {MAX_TARGETS} cgroups can be watched at once"
        );
        let mounted = Hierarchy::mounted()?;
        ensure!(
            !mounted.is_empty(),
            "no cgroup file system is mounted; mount one, or use --pid or --all"
        );
        let named: Vec<Named> =
            wanted.iter().map(|name| resolve(name, &mounted)).collect::<Result<_>>()?;
        let mut paths: Vec<&PathBuf> = named.iter().map(|named| &named.path).collect();
        paths.sort();
        if let Some(pair) = paths.windows(2).find(|pair| pair[1].starts_with(pair[0])) {
            return Err(NestedTargets { outer: pair[0].clone(), inner: pair[1].clone() }.into());
        }

        let (hierarchy, unsure) = choose(&named)?;
        let guess = unsure.then(|| {
            let mount = hierarchy.mount.display();
            let text = format!("The cgroup is empty in several hierarchies. Watching the one under {mount}; give its folder to choose another.");
            Note::new(NoteCode::HierarchyGuessed, text)
        });
        let removals = inotify::init(
            inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK,
        )
        .context("cannot watch for the cgroup's removal; raise fs.inotify.max_user_instances")?;
        let open = |path: &Path| -> Result<Watched> {
            let place = hierarchy.folder(path).context("it has just been removed")?;
            inotify::add_watch(&removals, place.join(".."), inotify::WatchFlags::DELETE)?;
            let folder = File::open(place)?;
            Ok(Watched { path: path.to_owned(), id: folder.metadata()?.ino(), folder })
        };
        let watch = |Named { path, .. }: &Named| {
            open(path).with_context(|| format!("cannot open cgroup {}", quoted(path)))
        };
        let watched = named.iter().map(watch).collect::<Result<_>>()?;
        Ok(Self { hierarchy: hierarchy.clone(), guess, watched, removals })
    }

    /// The kernel's ids, in the order of [`Self::jobs`].
    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.watched.iter().map(|watched| watched.id)
    }

    /// The paths within the hierarchy, in the order of [`Self::jobs`].
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.watched.iter().map(|watched| &*watched.path)
    }

    /// The level of the deepest cgroup, as far as can be seen from this cgroup namespace.
    pub fn depth(&self) -> usize {
        self.watched.iter().map(|watched| watched.path.components().count() - 1).max().unwrap_or(0)
    }

    /// A job is named by its path's last component, or by the whole path if that is not unique.
    pub fn jobs(&self) -> Vec<Job> {
        let job = |(id, Watched { path, .. }): (u64, &Watched)| {
            let namesakes = self.paths().filter(|other| other.file_name() == path.file_name());
            let unique = namesakes.count() == 1;
            let name = path.file_name().filter(|_| unique).unwrap_or(path.as_os_str());
            Job {
                id: JobId(id),
                name: name.to_string_lossy().into(),
                cgroup: Some(path.to_string_lossy().into()),
                ..Job::default()
            }
        };
        (1..).zip(&self.watched).map(job).collect()
    }

    /// Checks the open folders, so that a new cgroup of the same name is not taken for the old.
    pub fn are_removed(&self) -> bool {
        while rustix::io::read(&self.removals, &mut [0; 4096]).is_ok() {}
        let is_gone = |at: &Watched| statat(&at.folder, "cgroup.procs", AtFlags::empty()).is_err();
        self.watched.iter().all(is_gone)
    }
}

/// Takes `name` as a folder, then as a path from the root, then as the end of a path.
fn resolve<'a>(name: &Path, mounted: &'a [Hierarchy]) -> Result<Named<'a>> {
    let explicit = name.is_absolute() || name.starts_with(".") || name.starts_with("..");
    if explicit && let Some(folder) = name.canonicalize().ok().filter(|folder| folder.is_dir()) {
        let inside =
            mounted.iter().filter_map(|hierarchy| Some((hierarchy, hierarchy.cgroup(&folder)?)));
        if let Some((hierarchy, path)) =
            inside.max_by_key(|(hierarchy, _)| hierarchy.mount.as_os_str().len())
        {
            return Ok(Named { path, hierarchies: vec![hierarchy] });
        }
    }
    let locate = |path: PathBuf| Named {
        hierarchies: mounted.iter().filter(|hierarchy| hierarchy.folder(&path).is_some()).collect(),
        path,
    };
    let direct = locate(name.components().collect());
    if !direct.hierarchies.is_empty() && !name.iter().any(|part| part == "..") {
        return Ok(direct);
    }

    let all: BTreeSet<PathBuf> = mounted
        .iter()
        .flat_map(|hierarchy| {
            folders(&hierarchy.mount).filter_map(|folder| hierarchy.cgroup(&folder))
        })
        .collect();
    let matches: Vec<&PathBuf> =
        all.iter().filter(|path| name.file_name().is_some() && path.ends_with(name)).collect();
    let (shown, count) = (quoted(name), matches.len());
    match matches[..] {
        [only] => Ok(locate(only.clone())),
        [] => bail!("cgroup {shown} not found (--wait waits for it); {}", suggest(name, &all)),
        _ => bail!("{count} cgroups are named {shown}; give the path of one:{}", list(&matches)),
    }
}

fn suggest(name: &Path, all: &BTreeSet<PathBuf>) -> String {
    let last = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let wanted = last(name);
    let likeness = |path: &Path| {
        let candidate = last(path);
        let containing = if candidate.contains(&wanted) { 0.7 } else { 0.0 };
        strsim::normalized_damerau_levenshtein(&candidate, &wanted).max(containing)
    };
    let scored = all.iter().map(|path| (likeness(path), path));
    let mut near: Vec<_> = scored.filter(|(likeness, _)| *likeness >= 0.6).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    let near: Vec<&PathBuf> = near.into_iter().map(|(_, path)| path).collect();
    match near[..] {
        [] => format!(
            "/proc/PID/cgroup names a process's cgroup. These exist:{}",
            list(&all.iter().collect::<Vec<_>>())
        ),
        [only] => format!("did you mean {}?", quoted(only)),
        _ => format!("did you mean one of these?{}", list(&near)),
    }
}

/// Picks a hierarchy that has all the cgroups, and says whether that is a guess: on a host with
/// both v1 and v2, the tasks may be in only some of the hierarchies that have the path.
fn choose<'a>(named: &[Named<'a>]) -> Result<(&'a Hierarchy, bool)> {
    let mut shared = named.first().map(|first| first.hierarchies.clone()).unwrap_or_default();
    shared.retain(|hierarchy| named.iter().all(|named| named.hierarchies.contains(hierarchy)));
    ensure!(
        !shared.is_empty(),
        "these cgroups lie in different hierarchies; run one collector for each"
    );
    shared.retain(|hierarchy| hierarchy.version != Version::Bare);
    let populated = |hierarchy: &&&Hierarchy| {
        let mut folders = named.iter().filter_map(|named| hierarchy.folder(&named.path));
        folders.any(|folder| processes(&folder).next().is_some())
    };
    let sure = shared.iter().find(populated).map(|hierarchy| (*hierarchy, false));
    sure.or(shared.first().map(|first| (*first, shared.len() > 1))).context(
        "that cgroup is in a v1 hierarchy without a controller, which cannot be watched; \
         name it in another hierarchy, or use --pid",
    )
}

/// Quotes a path and escapes its control characters, since users name their own cgroups.
fn quoted(path: &Path) -> String {
    format!("{:?}", path.to_string_lossy())
}

fn list(paths: &[&PathBuf]) -> String {
    let mut lines: Vec<String> = paths.iter().take(MAX_LISTED).map(|path| quoted(path)).collect();
    if paths.len() > MAX_LISTED {
        lines.push(format!("and {} more", paths.len() - MAX_LISTED));
    }
    format!("\n  {}", lines.join("\n  "))
}

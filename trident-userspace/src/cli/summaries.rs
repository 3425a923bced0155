//! Finds a job's files in the folder of summaries.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::unistd::Uid;
use trident_collect::jobs::is_named;
use trident_core::catalog::Declaration;

use super::config;
use crate::monitor::summary_names::{self as name, Name};

const CONFIG: &str = "/etc/trident-bpf/config.toml";
const SUMMARIES: &str = "/var/lib/trident-bpf/summaries";
const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[group(id = "summaries", conflicts_with = "files")]
#[command(next_help_heading = "Without FILE")]
pub struct Arguments {
    /// Look for --job here [default: as in the configuration, or /var/lib/trident-bpf/summaries]
    #[arg(long, value_name = "DIR")]
    summary_dir: Option<PathBuf>,

    /// The configuration that names that folder [default: /etc/trident-bpf/config.toml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Wait up to this long for the job's end to be written
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    #[arg(num_args = 0..=1, default_missing_value = "10s")]
    wait: Option<Duration>,
}

/// A job's files. The collector writes one set of them for each host and start time.
#[derive(Default)]
pub struct JobFiles {
    /// The recordings of the sets that are finished.
    pub recordings: Vec<PathBuf>,
    /// The JSON summaries of the unfinished sets, the oldest first.
    pub running: Vec<PathBuf>,
}

impl Arguments {
    /// Fails unless each of `jobs` has a file.
    pub fn find(&self, jobs: &[String]) -> Result<JobFiles> {
        let (top, began, mut all) = (self.folder()?, Instant::now(), JobFiles::default());
        for job in jobs {
            let found = loop {
                let found = find_job(&top, job)?;
                let is_finished = !found.recordings.is_empty() && found.running.is_empty();
                if is_finished || began.elapsed() >= self.wait.unwrap_or_default() {
                    break found;
                }
                thread::sleep(POLL_INTERVAL);
            };
            let uid = Uid::effective();
            let folder = if uid.is_root() { top.clone() } else { top.join(uid.to_string()) };
            ensure!(
                !(found.recordings.is_empty() && found.running.is_empty()),
                "no summary of the job {job:?} in {}\nOnly its owner and root can read one, and \
                 only where the collector's --summary-dir can be reached: name that with \
                 --summary-dir. For a job that has just ended, give --wait.",
                folder.display()
            );
            all.recordings.extend(found.recordings);
            all.running.extend(found.running);
        }
        Ok(all)
    }

    fn folder(&self) -> Result<PathBuf> {
        if let Some(folder) = &self.summary_dir {
            return Ok(folder.clone());
        }
        let path = self.config.as_deref().unwrap_or(CONFIG.as_ref());
        if self.config.is_none() && path.try_exists().is_ok_and(|exists| !exists) {
            return Ok(SUMMARIES.into());
        }
        let folder = config::value_of(&Declaration::read(path)?, "summary-dir")?;
        Ok(folder.as_deref().unwrap_or(SUMMARIES).into())
    }
}

/// Looks for the job's files in the user's folder below `top`. Root looks in every user's folder.
fn find_job(top: &Path, job: &str) -> Result<JobFiles> {
    let cannot_read = |path: &Path| format!("cannot read {}", path.display());
    let user = Uid::effective();
    let mut folders = BTreeSet::from([(user.as_raw(), top.join(user.to_string()))]);
    match fs::read_dir(top) {
        Ok(entries) => folders.extend(entries.flatten().filter_map(|entry| {
            let uid = name::owner(entry.file_name().to_str()?)?;
            (user.is_root() || uid == user.as_raw()).then(|| (uid, entry.path()))
        })),
        Err(error) if user.is_root() && error.kind() != ErrorKind::NotFound => {
            return Err(error).with_context(|| cannot_read(top));
        }
        // A user who may not list `top` can still reach the folder that is named after their uid.
        Err(_) => {}
    }
    let (wanted, mut owners) = (name::id(job), BTreeSet::new());
    // For each set of files, the best one, and whether that is the recording.
    let mut sets = BTreeMap::new();
    for (uid, folder) in folders {
        // Anybody may have made a folder of that name. Root may be unable to read one (root_squash).
        let owned = fs::symlink_metadata(&folder).map(|dir| dir.is_dir() && dir.uid() == uid);
        let entries = match owned.and_then(|ok| ok.then(|| fs::read_dir(&folder)).transpose()) {
            Ok(Some(entries)) => entries,
            Err(error) if uid == user.as_raw() && error.kind() != ErrorKind::NotFound => {
                return Err(error).with_context(|| cannot_read(&folder));
            }
            _ => continue,
        };
        for entry in entries {
            let entry = entry.with_context(|| cannot_read(&folder))?;
            let file = entry.file_name();
            let Some(Name { id, host, start, kind }) = file.to_str().and_then(Name::parse) else {
                continue;
            };
            if kind != name::TEXT
                && is_named(id, &wanted)
                && entry.file_type().is_ok_and(|kind| kind.is_file())
            {
                let (key, is_finished) = (format!("{start}.{host}.{id}"), kind == name::RECORDING);
                if is_finished || !sets.contains_key(&key) {
                    sets.insert(key, (entry.path(), is_finished));
                }
                owners.extend((uid != 0).then_some(uid));
            }
        }
    }
    if let [one, other, ..] = Vec::from_iter(owners)[..] {
        bail!(
            "the users {one} and {other} both have a job {job:?}; run this as the one that you \
             mean, or name their folder: trident-bpf report {} --job {job}",
            top.join(one.to_string()).display()
        );
    }
    let mut found = JobFiles::default();
    for (path, is_finished) in sets.into_values() {
        if is_finished { &mut found.recordings } else { &mut found.running }.push(path);
    }
    Ok(found)
}

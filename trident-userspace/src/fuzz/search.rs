//! Tries one input after another, each under a cap on memory and CPU time.

use std::{
    cell::RefCell,
    collections::BTreeSet,
    fs,
    os::unix::fs::FileExt,
    panic,
    path::{Path, PathBuf},
};

use rustix::{
    process::{Resource, Rlimit, getrlimit, setrlimit},
    time::{ClockId, clock_gettime},
};

use super::mutate::mutate;

const MAX_BYTES: u64 = 1 << 30;
/// For one input.
const MAX_SECONDS: u64 = 10;
/// Accepted inputs are damaged further, which leads deeper than one step from a seed.
const ACCEPTED_KEPT: usize = 64;

pub struct Target {
    /// An error is a refusal, which is as good as a result.
    pub read: fn(&Input) -> anyhow::Result<()>,
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub struct Input<'a> {
    pub bytes: &'a [u8],
    /// Holds the bytes. The target may put other files beside it.
    pub path: &'a Path,
    /// Slow checks are due: for each seed, and now and then.
    pub is_thorough: bool,
}

impl Input<'_> {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes).into_owned()
    }

    pub fn beside(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.with_file_name(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        overwrite(&path, contents.as_ref());
        path
    }
}

#[derive(Clone, Copy)]
pub enum Effort {
    Inputs(usize),
    /// Of CPU time.
    Seconds(u64),
}

thread_local! {
    /// The place and the message of the last panic.
    static PANIC: RefCell<(String, String)> = RefCell::default();
}

pub fn search(target: &Target, effort: Effort, seed: u64, folder: &Path) {
    cap(Resource::As, MAX_BYTES);
    cap(Resource::Core, 0);
    let (mut pool, path) = ((target.seeds)(), folder.join("input"));
    let (seeds, mut random) = (pool.len(), fastrand::Rng::with_seed(seed));
    let (mut tried, mut accepted, mut places) = (0, 0, BTreeSet::new());
    let usual = panic::take_hook();
    panic::set_hook(Box::new(|info| {
        PANIC.set((info.location().unwrap().to_string(), info.to_string()));
    }));
    while match effort {
        Effort::Inputs(count) => tried < seeds + count,
        Effort::Seconds(seconds) => cpu_seconds() < seconds,
    } {
        let bytes = if tried < seeds {
            pool[tried].clone()
        } else {
            let among = if random.bool() { seeds } else { pool.len() };
            mutate(&pool[random.usize(..among)], &pool[random.usize(..seeds)], &mut random)
        };
        overwrite(&path, &bytes);
        cap(Resource::Cpu, cpu_seconds() + MAX_SECONDS);
        let is_thorough = tried < seeds || tried % 16 == 0;
        let input = Input { bytes: &bytes, path: &path, is_thorough };
        tried += 1;
        match panic::catch_unwind(|| (target.read)(&input).is_ok()) {
            Ok(true) => {
                accepted += 1;
                if pool.len() == seeds + ACCEPTED_KEPT {
                    pool.swap_remove(random.usize(seeds..pool.len()));
                }
                pool.push(bytes);
            }
            Ok(false) => {}
            Err(_) => {
                let (place, message) = PANIC.take();
                if places.insert(place) {
                    fs::write(folder.join(format!("crash-{}", places.len())), bytes).unwrap();
                    eprintln!("crash-{}: {message:.600}", places.len());
                }
            }
        }
    }
    panic::set_hook(usual);
    eprintln!("{tried} inputs, {accepted} accepted, with seed {seed}");
    assert!(places.is_empty(), "it panicked at {places:?}");
    assert!(accepted > seeds, "no damaged input got past the parser");
}

/// Emptying the file first would have ext4 write it out each time (`auto_da_alloc`).
fn overwrite(path: &Path, bytes: &[u8]) {
    let file = fs::File::options().write(true).create(true).truncate(false).open(path).unwrap();
    file.write_all_at(bytes, 0).unwrap();
    file.set_len(bytes.len() as u64).unwrap();
}

fn cap(resource: Resource, most: u64) {
    setrlimit(resource, Rlimit { current: Some(most), ..getrlimit(resource) }).unwrap();
}

fn cpu_seconds() -> u64 {
    clock_gettime(ClockId::ProcessCPUTime).tv_sec.unsigned_abs()
}

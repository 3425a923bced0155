//! Examines what one process has mapped, and puts probes on its MPI. All of this can block.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use trident_core::model::{Note, NoteCode};
use trident_ebpf::mpi::{Rank, UNKNOWN, Watched, shape};
use trident_mpi::WRAPPER_FILE;
use trident_symbols::MappedFile;

use super::library::{Finding, Library};
use super::ranks::LinkKind;
use super::{Common, links};
use crate::sources::process::identity::{self, Found};
use crate::sources::process::{Content, Mapping, open_process, thread_ids};

/// The most notes that one job gets in an interval.
const MAX_OBSTACLES: usize = 1024;

pub enum Trigger {
    /// The process has just started this program, or loaded this library.
    Program(Mapping),
    Library(Mapping),
    /// The process was found already running, so all its mappings are examined.
    Running,
    /// The process has the wrapper loaded, but the wrapper has not contacted the collector.
    NotAdopted,
}

pub enum Outcome {
    NoMpi,
    HasMpi,
    /// The process could be probed, but is left to its wrapper for now.
    Wrapped,
}

pub fn is_wrapper(file: &MappedFile) -> bool {
    file.name().starts_with(WRAPPER_FILE)
}

/// Only a library with such a name is opened.
pub fn may_be_mpi(file: &MappedFile) -> bool {
    file.name().contains("mpi") && !is_wrapper(file)
}

fn is_file(mapping: &Mapping, test: fn(&MappedFile) -> bool) -> bool {
    matches!(&mapping.content, Content::File(file) if test(file))
}

pub fn run(common: &Common, process: Watched, trigger: Trigger) -> Outcome {
    let may_wait = !matches!(trigger, Trigger::NotAdopted);
    let (program, libraries) = match trigger {
        Trigger::Program(mapping) => (Some(mapping), Vec::new()),
        Trigger::Library(mapping) => (None, vec![mapping]),
        Trigger::Running | Trigger::NotAdopted => {
            let mut all = Mapping::all_of(process.pid).into_iter();
            (all.next(), all.filter(|mapping| is_file(mapping, may_be_mpi)).collect())
        }
    };
    let mut outcome = Outcome::NoMpi;
    let Some(found) = identify(process) else { return outcome };
    let program = program.iter().map(|mapping| (mapping, true));
    for (mapping, is_program) in program.chain(libraries.iter().map(|mapping| (mapping, false))) {
        let Content::File(mapped) = &mapping.content else { continue };
        let opened = mapped.open(&found.root, [process.pid; 2], mapping.addresses.start);
        let is_rank = is_program && found.rank.is_some();
        let examined = opened
            .and_then(|file| Ok((common.findings.of(&file, process.user[0], is_rank)?, file)));
        let name = mapped.name();
        let obstacle = match examined.as_ref().map(|(finding, file)| (&**finding, file)) {
            Ok((Finding::Nothing, _)) => continue,
            Err(_) if is_program || !name.starts_with("libmpi") => continue,
            // The process has already ended, as one under `ldd` does.
            Err(_) if Mapping::all_of(process.pid).is_empty() => continue,
            Err(error) => Some(unavailable(&name, error)),
            Ok(_) if is_program => {
                let text = format!(
                    "{name} has its MPI linked in statically, so its calls are not measured. Link it to a shared Open MPI or MPICH."
                );
                Some(Note::new(NoteCode::MpiStatic, text))
            }
            Ok((Finding::Unknown, _)) => {
                let text = format!(
                    "{name} is neither Open MPI, nor of MPICH's family, nor of the standard ABI, so its calls are not measured."
                );
                Some(Note::new(NoteCode::MpiUnknown, text))
            }
            Ok((Finding::Known(library), file)) => {
                let has_wrapper = |mapping: &Mapping| is_file(mapping, is_wrapper);
                if may_wait && Mapping::all_of(process.pid).iter().any(has_wrapper) {
                    return Outcome::Wrapped;
                }
                let first = initial_state(common, library, mapping, &found);
                let failure = attach(common, process, (library, file, name.clone()), &first).err();
                let is_gone = |error: &io::Error| error.raw_os_error() == Some(libc::ESRCH);
                failure.filter(|error| !is_gone(error)).map(|error| unavailable(&name, &error))
            }
        };
        let is_failure =
            matches!(&examined, Ok((finding, _)) if matches!(**finding, Finding::Known(_)));
        let mut ranks = common.ranks();
        // A profiler has an `MPI_Init` too, and passes its calls on to the library.
        let matters =
            if is_failure { !ranks.is_wrapped(process.pid) } else { !ranks.has(process.pid) };
        let waiting =
            ranks.obstacles.iter().filter(|(other, _)| other.owner == process.owner).count();
        if matters && waiting < MAX_OBSTACLES {
            ranks.obstacles.extend(obstacle.map(|note| (process, note)));
        }
        outcome = Outcome::HasMpi;
    }
    outcome
}

/// `execve` maps the program before it has set up the environment.
fn identify(process: Watched) -> Option<Found> {
    for _ in 0..10 {
        match identity::find([process.pid; 3], process.user, None)? {
            found if found.is_sure => return Some(found),
            _ => thread::sleep(Duration::from_millis(1)),
        }
    }
    identity::find([process.pid; 3], process.user, None)
}

fn unavailable(name: &str, error: &io::Error) -> Note {
    let text =
        format!("Probes could not be put on {name} ({error}), so some ranks are not measured.");
    Note::new(NoteCode::MpiUnavailable, text)
}

fn initial_state(common: &Common, library: &Library, mapping: &Mapping, found: &Found) -> Rank {
    // A process that no launcher has started is the only rank of its world.
    let size = found.world.or(found.rank.is_none().then_some(1));
    Rank {
        family: library.family,
        no_process: library.interface.no_process,
        root: library.interface.root,
        in_place: library.interface.in_place,
        world_slot: library.world_slot(mapping.addresses.start, mapping.offset),
        world_rank: found.rank.unwrap_or(0).into(),
        world_size: size.map_or(UNKNOWN, u64::from),
        ..common.template
    }
}

fn attach(
    common: &Common,
    process: Watched,
    (library, file, name): (&Library, &File, Arc<str>),
    first: &Rank,
) -> io::Result<()> {
    let pidfd = open_process(process.pid)?;
    let mut ranks = common.ranks();
    if ranks.has(process.pid) {
        return Ok(());
    }
    let number = ranks.admit(process, pidfd, (library.interface.name, name), first);
    drop(ranks);
    let number = number.ok_or_else(|| io::Error::other("there are too many ranks at once"))?;

    // From here on, the finder passes on the process's new mappings and threads.
    let mappings = Mapping::all_of(process.pid);
    common.ranks().add_mappings(process.pid, &mappings);
    for tid in thread_ids(process.pid) {
        common.ranks().sample_unless_wrapped(process.pid, tid);
    }
    for (kind, is_poll) in [(LinkKind::Permanent, false), (LinkKind::Polls, true)] {
        let probes = library.probes.iter().copied();
        let probes = probes.filter(|(_, signature)| (signature.shape() == shape::POLL) == is_poll);
        let link = links::attach(&common.at_call, (file, process.pid), number, probes)?;
        let unwanted = common.ranks().store_link((process.pid, number), kind, link);
        drop(unwanted);
    }
    Ok(())
}

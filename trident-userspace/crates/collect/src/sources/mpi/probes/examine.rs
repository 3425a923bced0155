//! Looks at what one process has mapped, and puts probes on its MPI. All of it can block.

use std::{
    fs::{self, File},
    io,
    sync::Arc,
    thread,
    time::Duration,
};

use trident_core::model::{Note, NoteCode};
use trident_ebpf::mpi::{Rank, UNKNOWN, Watched, shape};
use trident_mpi::WRAPPER_FILE;
use trident_symbols::MappedFile;

use super::{
    Common,
    library::{Finding, Library},
    links,
    ranks::Set,
};
use crate::sources::{
    mpi::events::open_process,
    process::{
        Content, Mapping,
        identity::{self, Found},
    },
};

/// Of one job in an interval.
const MAX_OBSTACLES: usize = 1024;

pub enum Errand {
    /// It has just started this program, or loaded this library.
    Program(Mapping),
    Library(Mapping),
    /// It was found running.
    Whole,
    /// It has the wrapper, which has not called on us.
    NotAdopted,
}

pub enum Outcome {
    NoMpi,
    HasMpi,
    /// It could be probed, but is left to its wrapper for now.
    Wrapped,
}

pub fn is_wrapper(file: &MappedFile) -> bool {
    file.name().starts_with(WRAPPER_FILE)
}

/// Only a library of such a name is opened.
pub fn may_be_mpi(file: &MappedFile) -> bool {
    file.name().contains("mpi") && !is_wrapper(file)
}

fn is_file(mapping: &Mapping, test: fn(&MappedFile) -> bool) -> bool {
    matches!(&mapping.content, Content::File(file) if test(file))
}

pub fn run(common: &Common, who: Watched, errand: Errand) -> Outcome {
    let may_wait = !matches!(errand, Errand::NotAdopted);
    let (program, libraries) = match errand {
        Errand::Program(mapping) => (Some(mapping), Vec::new()),
        Errand::Library(mapping) => (None, vec![mapping]),
        Errand::Whole | Errand::NotAdopted => {
            let mut all = Mapping::all_of(who.pid).into_iter();
            (all.next(), all.filter(|own| is_file(own, may_be_mpi)).collect())
        }
    };
    let mut outcome = Outcome::NoMpi;
    let Some(found) = identify(who) else { return outcome };
    let program = program.iter().map(|own| (own, true));
    for (mapping, is_program) in program.chain(libraries.iter().map(|own| (own, false))) {
        let Content::File(mapped) = &mapping.content else { continue };
        let opened = mapped.open(&found.root, [who.pid; 2], mapping.addresses.start);
        let is_rank = is_program && found.rank.is_some();
        let examined =
            opened.and_then(|file| Ok((common.findings.of(&file, who.user[0], is_rank)?, file)));
        let name = mapped.name();
        let obstacle = match examined.as_ref().map(|(finding, file)| (&**finding, file)) {
            Ok((Finding::Nothing, _)) => continue,
            Err(_) if is_program || !name.starts_with("libmpi") => continue,
            // It has ended already, as `ldd` does.
            Err(_) if Mapping::all_of(who.pid).is_empty() => continue,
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
                if may_wait && Mapping::all_of(who.pid).iter().any(|own| is_file(own, is_wrapper)) {
                    return Outcome::Wrapped;
                }
                let first = first_state(common, library, mapping, &found);
                let failure = attach(common, who, (library, file, name.clone()), &first).err();
                let is_gone = |error: &io::Error| error.raw_os_error() == Some(libc::ESRCH);
                failure.filter(|error| !is_gone(error)).map(|error| unavailable(&name, &error))
            }
        };
        let is_failure =
            matches!(&examined, Ok((finding, _)) if matches!(**finding, Finding::Known(_)));
        let mut ranks = common.ranks();
        // A profiler has an `MPI_Init` too, and passes its calls on to the library.
        let matters = if is_failure { !ranks.is_wrapped(who.pid) } else { !ranks.has(who.pid) };
        let waiting = ranks.obstacles.iter().filter(|(own, _)| own.owner == who.owner).count();
        if matters && waiting < MAX_OBSTACLES {
            ranks.obstacles.extend(obstacle.map(|note| (who, note)));
        }
        outcome = Outcome::HasMpi;
    }
    outcome
}

/// `execve` maps the program before it has set up the environment.
fn identify(who: Watched) -> Option<Found> {
    for _ in 0..10 {
        match identity::find([who.pid; 3], who.user)? {
            found if found.is_sure => return Some(found),
            _ => thread::sleep(Duration::from_millis(1)),
        }
    }
    identity::find([who.pid; 3], who.user)
}

fn unavailable(name: &str, error: &io::Error) -> Note {
    let text =
        format!("Probes could not be put on {name} ({error}), so some ranks are not measured.");
    Note::new(NoteCode::MpiUnavailable, text)
}

fn first_state(common: &Common, library: &Library, mapping: &Mapping, found: &Found) -> Rank {
    // A process that no launcher has started is a world of its own.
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
    who: Watched,
    (library, file, name): (&Library, &File, Arc<str>),
    first: &Rank,
) -> io::Result<()> {
    let pidfd = open_process(who.pid)?;
    let mut ranks = common.ranks();
    if ranks.has(who.pid) {
        return Ok(());
    }
    let number = ranks.admit(who, pidfd, (library.interface.name, name), first);
    drop(ranks);
    let number = number.ok_or_else(|| io::Error::other("there are too many ranks at once"))?;

    // From here on, the finder hears of its new mappings and threads.
    let mappings = Mapping::all_of(who.pid);
    common.ranks().enter_code(who.pid, &mappings);
    for thread in fs::read_dir(format!("/proc/{}/task", who.pid)).into_iter().flatten().flatten() {
        let tid = thread.file_name().to_str().and_then(|name| name.parse().ok());
        let mut ranks = common.ranks();
        if let Some(tid) = tid.filter(|_| !ranks.is_wrapped(who.pid)) {
            ranks.enlist(who.pid, tid);
        }
    }
    for (set, is_poll) in [(Set::Steady, false), (Set::Polls, true)] {
        let probes = library.probes.iter().copied();
        let probes = probes.filter(|(_, own)| (own.shape() == shape::POLL) == is_poll);
        let link = links::attach(&common.at_call, (file, who.pid), number, probes)?;
        let unwanted = common.ranks().keep((who.pid, number), set, link);
        drop(unwanted);
    }
    Ok(())
}

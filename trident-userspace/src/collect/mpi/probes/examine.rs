//! Looks at what one process has mapped, and puts probes on its MPI. All of it can block.

use std::{
    fs::{self, File},
    io, thread,
    time::Duration,
};

use rustix::process::{PidfdFlags, pidfd_open};
use trident_ebpf::mpi::{Handle, Rank, UNKNOWN, Watched, among, family};

use super::{
    Common,
    functions::Set,
    library::{Finding, Library},
    links::Links,
    polls,
};
use crate::{
    collect::process::{
        Content, Mapping,
        identity::{self, Found},
    },
    model::Note,
    symbols::MappedFile,
};

/// Of one job in an interval.
const MOST_OBSTACLES: usize = 1024;

pub enum Errand {
    /// It has just started this program, or loaded this library.
    Program(Mapping),
    Library(Mapping),
    /// It was found running.
    Whole,
    SamplePolls,
}

/// Only a library of such a name is opened.
pub fn may_be_mpi(file: &MappedFile) -> bool {
    file.name().contains("mpi")
}

/// Returns whether it found any MPI.
pub fn run(common: &Common, who: Watched, errand: Errand) -> bool {
    let (program, libraries) = match errand {
        Errand::Program(mapping) => (Some(mapping), Vec::new()),
        Errand::Library(mapping) => (Mapping::all_of(who.pid).into_iter().next(), vec![mapping]),
        Errand::Whole => {
            let mut all = Mapping::all_of(who.pid).into_iter();
            let is_candidate =
                |own: &Mapping| matches!(&own.content, Content::File(file) if may_be_mpi(file));
            (all.next(), all.filter(is_candidate).collect())
        }
        Errand::SamplePolls => {
            let code = polls::code(&Mapping::all_of(who.pid));
            common.ranks().sample_polls(who.pid, &code);
            return true;
        }
    };
    let Some(found) = identify(who) else { return false };
    let (mut has_mpi, mut thrower) = (false, None);
    let program = program.iter().map(|own| (own, true));
    for (mapping, is_program) in program.chain(libraries.iter().map(|own| (own, false))) {
        let Content::File(mapped) = &mapping.content else { continue };
        let opened = mapped.open(&found.root, [who.pid; 2], mapping.addresses.start);
        let is_rank = is_program && found.rank.is_some();
        let examined =
            opened.and_then(|file| Ok((common.findings.of(&file, who.user[0], is_rank)?, file)));
        let name = mapped.name();
        let obstacle = match examined.as_ref().map(|(finding, file)| (&**finding, file)) {
            Ok((Finding::Throws, _)) if is_program && !common.is_exact => {
                thrower = Some(name);
                continue;
            }
            Ok((Finding::Nothing | Finding::Throws, _)) => continue,
            Err(_) if is_program || !name.starts_with("libmpi") => continue,
            Err(error) => Some(unavailable(&name, error)),
            Ok(_) if is_program => {
                let text = format!(
                    "{name} has its MPI linked in statically, so its calls are not measured. Link it to a shared Open MPI or MPICH."
                );
                Some(Note::new("mpi_static", text))
            }
            Ok((Finding::Unknown, _)) => {
                let text = format!(
                    "{name} is neither Open MPI nor of MPICH's family, so its calls are not measured."
                );
                Some(Note::new("mpi_unknown", text))
            }
            Ok((Finding::Known(_), _)) if let Some(program) = &thrower => {
                let text = format!(
                    "{program} may throw exceptions from a handler of MPI's errors, which a probe would make fatal, so its calls are not measured. --mpi-exact takes that risk."
                );
                Some(Note::new("mpi_throws", text))
            }
            Ok((Finding::Known(library), file)) => {
                let first = first_state(common, library, mapping, &found);
                let failure = attach(common, who, (library, file), &first).err();
                let is_gone = |error: &io::Error| error.raw_os_error() == Some(libc::ESRCH);
                failure.filter(|error| !is_gone(error)).map(|error| unavailable(&name, &error))
            }
        };
        let is_failure =
            matches!(&examined, Ok((finding, _)) if matches!(**finding, Finding::Known(_)));
        let mut ranks = common.ranks();
        // A wrapper has an `MPI_Init` too, and passes its calls on to the library.
        let obstacle = obstacle.filter(|_| is_failure || !ranks.has(who.pid));
        let waiting = ranks.obstacles.iter().filter(|(own, _)| own.owner == who.owner).count();
        ranks
            .obstacles
            .extend(obstacle.filter(|_| waiting < MOST_OBSTACLES).map(|note| (who, note)));
        has_mpi = true;
    }
    has_mpi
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
    Note::new("mpi_unavailable", text)
}

fn first_state(common: &Common, library: &Library, mapping: &Mapping, found: &Found) -> Rank {
    // A process that no launcher has started is a world of its own.
    let size = found.world.or(found.rank.is_none().then_some(1)).map_or(UNKNOWN, u64::from);
    let rank = found.rank.unwrap_or(0).into();
    Rank {
        family: library.family,
        world_slot: library.world_slot(mapping.addresses.start, mapping.offset),
        // So two worlds of one job differ in the names of their communicators, if in their size.
        world: Handle { among: among::WORLD, rank, size, name: size << 32, children: 0, grid: 0 },
        ..common.template
    }
}

fn attach(
    common: &Common,
    who: Watched,
    (library, file): (&Library, &File),
    first: &Rank,
) -> io::Result<()> {
    let pid =
        rustix::process::Pid::from_raw(who.pid.cast_signed()).ok_or(io::ErrorKind::NotFound)?;
    let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
    let mut ranks = common.ranks();
    if ranks.has(who.pid) {
        drop(ranks);
        // Another errand is at it, and ours may be the one that holds the process.
        while matches!(common.ranks(), ranks if ranks.has(who.pid) && !ranks.is_ready(who.pid)) {
            thread::sleep(Duration::from_millis(5));
        }
        return Ok(());
    }
    let number = ranks.admit(who, pidfd, library.name(), first);
    drop(ranks);
    let number = number.ok_or_else(|| io::Error::other("there are too many ranks at once"))?;
    let outcome = probe(common, (who, number), library, file);
    common.ranks().set_ready(who.pid);
    outcome
}

fn probe(
    common: &Common,
    (who, number): (Watched, u16),
    library: &Library,
    file: &File,
) -> io::Result<()> {
    for thread in fs::read_dir(format!("/proc/{}/task", who.pid)).into_iter().flatten().flatten() {
        if let Some(tid) = thread.file_name().to_str().and_then(|name| name.parse().ok()) {
            common.ranks().enlist(who.pid, tid);
        }
    }
    for set in Set::ALL {
        if set == Set::Questions && library.family != family::MPICH {
            continue;
        }
        let probes = library.probes.iter().copied().filter(|(_, probe)| Set::of(*probe) == set);
        let links = Links::attach(&common.probes, (file, who.pid), number, probes)?;
        let unwanted = common.ranks().keep(who.pid, set, links);
        drop(unwanted);
    }
    Ok(())
}

//! What limits a job's MPI figures, in plain words.

use std::collections::BTreeSet;

use super::{MpiReport, rank::positions};
use crate::{
    analysis::{Amount, units},
    model::{
        Note, NoteCode,
        mpi::{Fate, Rank},
    },
};

const MAX_NAMED: usize = 4;

pub(super) fn of(mpi: &MpiReport, obstacles: &BTreeSet<Note>) -> Vec<Note> {
    let mut notes = Vec::new();
    for note in obstacles {
        note.add_to(&mut notes);
    }
    if mpi.ranks.is_empty() && notes.is_empty() {
        let text = "No process of this job was seen to call MPI. An MPI that is linked statically \
                    is not seen.";
        return vec![Note::new(NoteCode::NoMpi, text)];
    }
    let all = [
        (NoteCode::MpiCrashed, crashed(mpi)),
        (NoteCode::MpiMissingRanks, missing(mpi)),
        (NoteCode::MpiLate, late(mpi)),
        (NoteCode::MpiSeveralRuns, several_runs(mpi)),
        (NoteCode::MpiProbed, probed(mpi)),
        (NoteCode::MpiPollsSampled, untimed_polls(mpi)),
        (NoteCode::MpiPollsSampled, uncounted_polls(mpi)),
        (NoteCode::MpiLost, lost(mpi)),
        (NoteCode::MpiLost, untraced(mpi)),
        (NoteCode::MpiUnknownPeers, unknown_peers(mpi)),
        (NoteCode::MpiUnknownSizes, unknown_sizes(mpi)),
        (NoteCode::MpiNoInstructions, no_instructions(mpi)),
    ];
    notes.extend(all.into_iter().filter_map(|(code, text)| Some(Note::new(code, text?))));
    notes
}

fn crashed(mpi: &MpiReport) -> Option<String> {
    let who = who(mpi, |rank| rank.fate == Fate::Crashed)?;
    Some(format!(
        "{who} ended without calling MPI_Finalize, as after a crash, an abort or a kill. The calls \
         until then are counted."
    ))
}

fn missing(mpi: &MpiReport) -> Option<String> {
    let missing = count(mpi.missing_ranks(), "rank")?;
    Some(format!(
        "The figures leave out {missing} of the job. If it ran on several nodes, give `report` the \
         recordings of them all."
    ))
}

fn late(mpi: &MpiReport) -> Option<String> {
    let who = who(mpi, |rank| rank.since.is_some())?;
    let since = mpi.ranks.iter().filter_map(|rank| rank.totals.since).max()?;
    Some(format!(
        "{who} had started before counting began, so calls before {} are missing.",
        since.strftime("%F %T UTC")
    ))
}

fn several_runs(mpi: &MpiReport) -> Option<String> {
    let positions = positions(&mpi.ranks);
    let sizes: BTreeSet<_> = positions.keys().filter_map(|(size, _)| *size).collect();
    (sizes.len() > 1 || positions.len() < mpi.ranks.len()).then(|| {
        "The job started MPI more than once. The figures add up the runs, rank by rank.".to_owned()
    })
}

fn probed(mpi: &MpiReport) -> Option<String> {
    let who = who(mpi, |rank| rank.is_probed)?;
    Some(format!(
        "{who} had probes attached, so times are estimates from samples, and instructions are not \
         counted. To measure them, launch the job under `trident-bpf --mpi --`, or have the site \
         preload the wrapper."
    ))
}

fn untimed_polls(mpi: &MpiReport) -> Option<String> {
    let who = who(mpi, |rank| rank.polls_sampled && !rank.has_uncounted_polls())?;
    Some(format!(
        "{who} polled too often to time each MPI_Test or MPI_Iprobe. Every poll is counted and a \
         sample is timed, so times and instructions are estimates. --mpi-exact times every poll."
    ))
}

fn uncounted_polls(mpi: &MpiReport) -> Option<String> {
    let who = who(mpi, Rank::has_uncounted_polls)?;
    Some(format!(
        "{who} polled too often to probe each MPI_Test or MPI_Iprobe. Polls are not all counted, \
         and what they took is an estimate; no other call is missed for that. --mpi-exact probes \
         every poll."
    ))
}

fn lost(mpi: &MpiReport) -> Option<String> {
    let who = who(mpi, |rank| rank.lost_entries > 0)?;
    Some(format!("{who} overflowed the tables of counts, so some sizes and peers are missing."))
}

fn untraced(mpi: &MpiReport) -> Option<String> {
    let calls = mpi.ranks.iter().map(|rank| rank.totals.untraced_calls);
    let calls = count(calls.fold(0, u64::saturating_add), "call")?;
    Some(format!("The trace lacks {calls}, which the totals include."))
}

fn unknown_peers(mpi: &MpiReport) -> Option<String> {
    let messages = count(mpi.unaddressed, "message")?;
    Some(format!(
        "The destination of {messages} is not known. It is outside MPI_COMM_WORLD, or in a \
         communicator whose members could not be found."
    ))
}

fn unknown_sizes(mpi: &MpiReport) -> Option<String> {
    let messages = count(mpi.unknown_sizes(), "message")?;
    Some(format!("The bytes leave out {messages} of unknown size."))
}

fn no_instructions(mpi: &MpiReport) -> Option<String> {
    let who = who(mpi, |rank| !rank.is_probed && rank.application_instructions.is_none())?;
    Some(format!(
        "{who} ran without a hardware counter for instructions, so the work for each byte and \
         the network needed are not known. For those, run it where `trident-bpf doctor` finds a \
         PMU; any machine with this instruction set will do."
    ))
}

/// Names the ranks for which `applies` is true, as the subject of a sentence.
fn who(mpi: &MpiReport, applies: impl Fn(&Rank) -> bool) -> Option<String> {
    let chosen = mpi.ranks.iter().filter(|rank| applies(rank.totals));
    let mut names: Vec<_> = chosen.map(|rank| rank.process.rank.to_string()).collect();
    if names.len() > 1 && names.len() == mpi.ranks.len() {
        return Some("All ranks".to_owned());
    }
    names.dedup();
    if names.len() > MAX_NAMED {
        let others = format!("{} others", names.len() - (MAX_NAMED - 1));
        names.splice(MAX_NAMED - 1.., [others]);
    }
    Some(match names.split_last()? {
        (only, []) => format!("Rank {only}"),
        (last, others) => format!("Ranks {} and {last}", others.join(", ")),
    })
}

/// `None` if `number` is zero.
fn count(number: u64, noun: &str) -> Option<String> {
    (number > 0).then(|| units::counted(Amount::Whole(number.into()), noun))
}

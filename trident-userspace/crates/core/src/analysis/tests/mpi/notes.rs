use super::{codes, live};
use crate::analysis::example::JOB;
use crate::analysis::mpi::example::{operation, probe, rank, ring};
use crate::model::mpi::{Fate, Kind, Peer, Rank, Size, Traffic};
use crate::model::{MpiCalls, Note, NoteCode};

#[test]
fn a_job_without_ranks_says_why_and_has_no_figures() {
    let none = MpiCalls { job: JOB, ..MpiCalls::default() };
    let obstacles = [Note::new(NoteCode::MpiStatic, "Linked statically.")].into();
    for (calls, code) in [(none.clone(), "no_mpi"), (MpiCalls { obstacles, ..none }, "mpi_static")]
    {
        live(calls, |mpi| {
            assert_eq!(codes(mpi), [code]);
            assert_eq!(mpi.figures().map(|(_, amount)| amount), [None; 10]);
            assert_eq!(mpi.network(), None);
        });
    }
}

#[test]
fn each_trouble_has_its_note() {
    let check = |code: &str, words: &str, trouble: fn(&mut Rank)| {
        let mut calls = ring("a", 0..4);
        trouble(rank(&mut calls, 2));
        let notes = live(calls, |mpi| mpi.notes.clone());
        let [note] = &notes[..] else { panic!("{code}: {notes:?}") };
        assert!(note.code.as_ref() == code && note.text.contains(words), "{note:?}");
    };
    check("mpi_crashed", "Rank 2 ended without", |rank| rank.fate = Fate::Crashed);
    check("mpi_late", "2026-12-25 10:00:03 UTC", |rank| {
        rank.since = "2026-12-25T10:00:03Z".parse().ok();
    });
    check("mpi_polls_sampled", "Every poll is counted", |rank| rank.polls_sampled = true);
    check("mpi_polls_sampled", "Polls are not all counted", |rank| {
        rank.polls_sampled = true;
        rank.operations.insert(Rank::SAMPLED_POLLS.into(), operation(Kind::Poll, 0, 0, None));
    });
    check("mpi_probed", "Rank 2 had probes attached", |rank| {
        (rank.is_probed, rank.application_instructions) = (true, None);
    });
    check("mpi_lost", "Rank 2 overflowed", |rank| rank.lost_entries = 1);
    check("mpi_lost", "lacks 1,200 calls", |rank| rank.untraced_calls = 1200);
    check("mpi_no_instructions", "Rank 2 ran without a", |rank| {
        rank.application_instructions = None;
    });
    check("mpi_unknown_peers", "of 1 message is", |rank| {
        let stray = operation(Kind::Send, 1, 8, Some(Peer::Unknown));
        rank.operations.insert("MPI_Isend".into(), stray);
    });
    check("mpi_unknown_sizes", "7 messages", |rank| {
        let sizes = &mut rank.operations.get_mut("MPI_Send").unwrap().sizes;
        sizes.insert(Size::Unknown, Traffic { messages: 7, bytes: 0 });
    });
}

#[test]
fn a_probed_rank_that_polls_too_often_is_not_said_to_count_them_all() {
    let mut calls = ring("a", 0..4);
    probe(rank(&mut calls, 1));
    rank(&mut calls, 1).polls_sampled = true;
    live(calls, |mpi| {
        assert_eq!(codes(mpi), ["mpi_probed", "mpi_polls_sampled", "mpi_unknown_sizes"]);
        assert!(mpi.notes[1].text.contains("Polls are not all counted"));
    });
}

#[test]
fn sampled_polls_make_only_the_time_of_polls_an_estimate() {
    let mut calls = ring("a", 0..4);
    let polling = rank(&mut calls, 2);
    polling.polls_sampled = true;
    polling.operations.insert("MPI_Test".into(), operation(Kind::Poll, 9000, 0, None));
    live(calls, |mpi| {
        assert_eq!(["MPI_Test", "MPI_Send"].map(|name| mpi.estimates(name)), [true, false]);
    });
}

#[test]
fn no_network_is_worked_out_from_unknown_sizes_alone() {
    let mut calls = ring("a", 0..4);
    for rank in calls.ranks.values_mut() {
        probe(rank);
        (rank.is_probed, rank.application_instructions) = (false, Some(1000));
    }
    live(calls, |mpi| assert_eq!((mpi.network(), mpi.instructions_per_byte()), (None, None)));
}

#[test]
fn a_note_names_only_a_few_ranks() {
    let subjects =
        [(2, "Ranks 0 and 1 e"), (7, "Ranks 0, 1, 2 and 4 others e"), (8, "All ranks e")];
    for (crashed, subject) in subjects {
        let mut calls = ring("a", 0..8);
        calls.ranks.values_mut().take(crashed).for_each(|rank| rank.fate = Fate::Crashed);
        live(calls, |mpi| assert!(mpi.notes[0].text.starts_with(subject), "{:?}", mpi.notes));
    }
}

#[test]
fn one_rank_without_a_counter_leaves_the_job_its_bytes_and_times() {
    let mut calls = ring("a", 0..4);
    rank(&mut calls, 3).application_instructions = None;
    live(calls, |mpi| {
        assert_eq!((mpi.application_instructions(), mpi.instructions_per_byte()), (None, None));
        assert_eq!(mpi.network(), None);
        assert_eq!(mpi.volume(Kind::Send).unwrap().bytes, 4_000_000_000);
        assert!(mpi.efficiency.is_some());
    });
}

#[test]
fn what_a_rank_received_is_not_known_while_others_are_missing() {
    live(ring("a", 0..3), |mpi| {
        assert_eq!(codes(mpi), ["mpi_missing_ranks"]);
        assert!(mpi.notes[0].text.contains("leave out 1 rank of"));
        assert_eq!(mpi.ranks[1].received, None);
    });
}

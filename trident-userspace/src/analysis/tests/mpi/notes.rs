use super::{codes, live};
use crate::{
    analysis::{
        example::JOB,
        mpi::example::{operation, rank, ring},
    },
    model::{
        MpiCalls, Note,
        mpi::{Fate, Kind, Peer, Rank, Size, Traffic},
    },
};

#[test]
fn a_job_without_ranks_says_why_and_has_no_figures() {
    let none = MpiCalls { job: JOB, ..MpiCalls::default() };
    let obstacles = [Note::new("mpi_static", "Linked statically.")].into();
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
    type Trouble = fn(&mut Rank);
    let troubles: [(Trouble, _, _); 8] = [
        (|it| it.fate = Fate::Crashed, "mpi_crashed", "Rank 2 ended without"),
        (
            |it| it.since = "2026-12-25T10:00:03Z".parse().ok(),
            "mpi_late",
            "2026-12-25 10:00:03 UTC",
        ),
        (|it| it.polls_sampled = true, "mpi_polls_sampled", "Rank 2 polled"),
        (|it| it.lost_entries = 1, "mpi_lost", "Rank 2 overflowed"),
        (|it| it.untraced_calls = 1200, "mpi_lost", "lacks 1,200 calls"),
        (|it| it.application_instructions = None, "mpi_no_instructions", "Rank 2 ran without a"),
        (
            |it| {
                let stray = operation(Kind::Send, 1, 8, Some(Peer::Unknown));
                it.operations.insert("MPI_Isend".into(), stray);
            },
            "mpi_unknown_peers",
            "of 1 message is",
        ),
        (
            |it| {
                let sizes = &mut it.operations.get_mut("MPI_Send").unwrap().sizes;
                sizes.insert(Size::Unknown, Traffic { messages: 7, bytes: 0 });
            },
            "mpi_unknown_sizes",
            "7 messages",
        ),
    ];
    for (trouble, code, words) in troubles {
        let mut calls = ring("a", 0..4);
        trouble(rank(&mut calls, 2));
        let notes = live(calls, |mpi| mpi.notes.clone());
        assert!(
            matches!(&notes[..], [it] if it.code == code && it.text.contains(words)),
            "{notes:?}"
        );
    }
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

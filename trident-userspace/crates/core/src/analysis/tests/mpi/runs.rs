use super::{codes, live};
use crate::analysis::example::{JOB, job};
use crate::analysis::mpi::example::{rank, ring, run};
use crate::analysis::tests::merge::near;
use crate::analysis::tests::{accumulator, after, merged};
use crate::analysis::{Merge, Per, Report};
use crate::model::mpi::{Communicator, Fate, Kind, Membership, Process, add, condense};
use crate::model::{Job, JobId, MpiCalls, NoteCode, Record};

fn bytes_sent(merge: &Merge) -> u64 {
    merge.report().jobs[0].mpi.as_ref().unwrap().volume(Kind::Send).unwrap().bytes
}

/// The same calls, by other processes.
fn again(calls: MpiCalls, time: u32) -> MpiCalls {
    let renamed = |(old, rank): (Process, _)| (Process { pid: old.pid + 10 * time, ..old }, rank);
    MpiCalls { ranks: calls.ranks.into_iter().map(renamed).collect(), ..calls }
}

#[test]
fn the_recordings_of_two_nodes_give_the_figures_of_the_whole_job() {
    let merge = merged([run("b", 0, ring("b", 2..4)), run("a", 0, ring("a", 0..2))]);
    let report = merge.report();
    let mpi = report.jobs[0].mpi.as_ref().unwrap();
    live(ring("a", 0..4), |whole| assert_eq!(mpi.figures(), whole.figures()));
    assert_eq!(mpi.notes, []);
    let second = &mpi.ranks[2];
    assert_eq!((&*second.process.host, second.received.unwrap().bytes), ("b", 1_000_000_000));
}

#[test]
fn successive_runs_add_up_and_simultaneous_ones_count_a_process_once() {
    let two =
        |start, ranks| merged([run("a", 0, ring("a", 0..2)), run("a", start, ring("a", ranks))]);
    assert_eq!(bytes_sent(&two(10, 0..2)), 4_000_000_000);
    assert_eq!(bytes_sent(&two(1, 0..2)), 2_000_000_000);
    assert_eq!(bytes_sent(&two(1, 1..3)), 3_000_000_000);
}

#[test]
fn records_add_up_in_the_summary_and_are_in_no_interval() {
    let mut records = run("a", 0, ring("a", 0..4));
    let mut earlier = ring("a", 0..4);
    rank(&mut earlier, 0).fate = Fate::Running;
    records.insert(3, Record::MpiCalls(earlier.into()));
    let run = after(Per::Job, &records);
    let report = Report::from(run.summary());
    let first = &report.jobs[0].mpi.as_ref().unwrap().ranks[0];
    assert_eq!((first.sent.messages, first.totals.fate), (2000, Fate::Finalized));
    assert!(Report::from(run.interval()).jobs[0].mpi.is_none());
}

#[test]
fn a_jobs_own_records_hold_its_calls() {
    let mut node = accumulator(Per::Job).with_timelines();
    for record in run("a", 0, ring("a", 0..4)) {
        node.push(&record);
    }
    assert!(node.job_records(JOB).contains(&Record::MpiCalls(ring("a", 0..4).into())));
    assert_eq!(node.job_report(JOB).unwrap().jobs[0].mpi.as_ref().unwrap().ranks.len(), 4);
}

#[test]
fn two_runs_of_mpirun_are_not_taken_for_one_of_twice_the_ranks() {
    // The second has two ranks, which compute for 4 s of their 10.
    let (mut calls, mut second) = (ring("a", 0..4), again(ring("a", 0..2), 1));
    *rank(&mut second, 0) = rank(&mut second, 1).clone();
    second.ranks.values_mut().for_each(|rank| rank.world = Some(2));
    add(&mut calls, &second);
    live(calls, |mpi| {
        assert_eq!(codes(mpi), ["mpi_several_runs"]);
        near(mpi.efficiency.map(|found| found.load_balance), (20.0 + 8.0) / (32.0 + 8.0));
        near(mpi.efficiency.map(|found| found.communication), (32.0 + 8.0) / 60.0);
    });

    let mut twice = ring("a", 0..4);
    add(&mut twice, &again(ring("a", 0..4), 1));
    live(twice, |mpi| {
        assert_eq!((mpi.ranks.len(), mpi.ranks[0].received), (8, None));
        near(mpi.efficiency.map(|found| found.load_balance), 5.0 / 8.0);
        near(mpi.network().map(|found| found.messages_per_second), 550.0);
    });
}

#[test]
fn only_ended_processes_of_the_same_rank_and_memberships_are_condensed() {
    let (mut calls, mut last) = (ring("a", 0..4), again(ring("a", 0..4), 2));
    rank(&mut last, 0).fate = Fate::Running;
    rank(&mut last, 1).memberships.insert(Communicator(7), Membership::At(0));
    add(&mut calls, &again(ring("a", 0..4), 1));
    add(&mut calls, &last);
    assert!(!condense(&mut calls, 12) && condense(&mut calls, 11));
    let sent =
        calls.ranks.iter().map(|(process, rank)| (process.pid, rank.operations["MPI_Send"].calls));
    let expected = [(100, 2000), (120, 1000), (101, 2000), (121, 1000), (102, 3000), (103, 3000)];
    assert_eq!(sent.collect::<Vec<_>>(), expected);
}

#[test]
fn the_calls_of_jobs_that_ended_long_ago_are_dropped() {
    let records = run("a", 0, MpiCalls::default());
    let mut node = after(Per::Job, &records);
    for id in (2..102).map(JobId) {
        let Record::Job(step) = job(id, "step") else { panic!("no job") };
        node.push(&Record::Job(step.clone()));
        node.push(&Record::MpiCalls(MpiCalls { job: id, ..ring("a", 0..4) }.into()));
        node.push(&Record::Job(Job { end: Some(node.summary().end()), ..step }));
        node.push(&records[2]);
    }
    assert_eq!(node.totals.mpi.len(), 64);
    assert!(node.notes().iter().any(|note| note.code == NoteCode::DroppedMpiCalls));
}

use super::live;
use crate::analysis::example::SECOND;
use crate::analysis::mpi::byte_range;
use crate::analysis::mpi::example::{counted, operation, rank, ring, run};
use crate::analysis::tests::after;
use crate::analysis::tests::merge::near;
use crate::analysis::verdict::Confidence;
use crate::analysis::{Bottleneck, Per, Report, Verdict};
use crate::model::mpi::{Kind, Peer, Size, Traffic};
use crate::model::{MpiCalls, Record, Value};

#[test]
fn work_is_divided_by_point_to_point_traffic_alone() {
    live(ring("a", 0..4), |mpi| {
        assert_eq!(mpi.application_instructions(), Some(20_000_000_000));
        near(mpi.instructions_per_byte(), 5.0);
        near(mpi.instructions_per_message(), 5e6);
        near(mpi.ranks[0].instructions_per_byte(), 8.0);
        assert_eq!(mpi.ranks[0].mpi_instructions(), Some(6_000_000_000));
        near(mpi.perturbation(), 0.005);
        assert_eq!(mpi.notes, []);
    });
}

#[test]
fn the_efficiencies_follow_pops_definitions() {
    let efficiency = live(ring("a", 0..4), |mpi| mpi.efficiency.unwrap());
    near(Some(efficiency.load_balance), 5.0 / 8.0);
    near(Some(efficiency.communication), 8.0 / 10.0);
    near(Some(efficiency.parallel()), 0.5);
    near(Some(efficiency.lost_to_imbalance()), 0.3);
    // The run lasts as long as its longest rank, whichever that is.
    let mut calls = ring("a", 0..4);
    rank(&mut calls, 1).mpi_ns += 6 * SECOND;
    near(live(calls, |mpi| mpi.efficiency.map(|shares| shares.communication)), 8.0 / 16.0);
}

#[test]
fn the_network_carries_a_ranks_traffic_while_the_busiest_computes() {
    // Rank 0 takes 2 s.
    let network = live(ring("a", 0..4), |mpi| mpi.network().unwrap());
    near(Some(network.bytes_per_second), 500_000_400.0);
    near(Some(network.messages_per_second), 550.0);
}

#[test]
fn a_rank_that_all_others_send_to_sets_the_bandwidth() {
    let mut calls = ring("a", 0..4);
    for worker in 1..4 {
        let send = operation(Kind::Send, 10, 200_000_000, Some(Peer::World(0)));
        rank(&mut calls, worker).operations = [("MPI_Send".into(), send)].into();
    }
    rank(&mut calls, 0).operations.clear();
    live(calls, |mpi| {
        assert_eq!(mpi.ranks[0].received, Some(Traffic { messages: 30, bytes: 6_000_000_000 }));
        assert_eq!(mpi.ranks[1].received, Some(Traffic::default()));
        assert_eq!(mpi.ranks[0].instructions_per_byte(), None);
        near(mpi.network().map(|needed| needed.bytes_per_second), 3e9);
        near(mpi.network().map(|needed| needed.messages_per_second), 15.0);
    });
}

#[test]
fn top_down_outside_mpi_is_an_estimate_from_the_ranks_own_readings() {
    let mut calls = ring("a", 0..4);
    rank(&mut calls, 0).readings = vec![counted(8, 2)];
    live(calls, |mpi| {
        let (first, all) = (mpi.metrics(&mpi.ranks[..1]), mpi.metrics(&mpi.ranks));
        near(first["retiring"].number(), 0.5);
        near(all["ipc"].number(), (16.0 + 12.0) / 20.0);
        near(all["backend_bound"].number(), 0.65);
        assert!(matches!(all["ipc"], Value::Estimated(..)));
    });
}

#[test]
fn a_size_class_spans_a_doubling() {
    let ranges = [0, 1, 11, 64].map(|bits| byte_range(Size::Bits(bits)).unwrap());
    assert_eq!(ranges, [0..=0, 1..=1, 1024..=2047, 1 << 63..=u64::MAX]);
}

fn verdict(records: &[Record]) -> Verdict {
    Report::from(after(Per::Job, records).summary()).jobs.remove(0).verdict
}

/// Each rank computes, and is inside MPI, for so many milliseconds.
fn even(computing: u64, inside: u64) -> MpiCalls {
    let mut calls = ring("a", 0..4);
    for rank in calls.ranks.values_mut() {
        (rank.application_ns, rank.mpi_ns) = (computing * 1_000_000, inside * 1_000_000);
    }
    calls
}

#[test]
fn a_busy_wait_in_mpi_is_not_passed_off_as_efficient_work() {
    let plain = verdict(&run("a", 0, MpiCalls::default()));
    assert_eq!(plain.bottleneck, Bottleneck::Efficient);
    assert_eq!(verdict(&run("a", 0, even(9000, 1000))), plain);
    assert_eq!(verdict(&run("a", 0, even(100, 500))), plain);

    let uneven = verdict(&run("a", 0, ring("a", 0..4)));
    let told = "Its ranks spent 50% of their time inside MPI, where a busy wait looks like work; \
                outside it, 25% of the core's capacity did useful work.";
    assert_eq!(uneven.evidence[0], told);
    assert!(uneven.advice.starts_with("Share the work") && uneven.text.contains(told));
    assert!(uneven.text.starts_with("Waiting in MPI. Its ranks"), "{}", uneven.text);
    assert!(uneven.evidence[1].starts_with("With that wait counted as work, "));
    assert_eq!((plain.headline(), uneven.bottleneck), ("Running efficiently", plain.bottleneck));

    let talkative = verdict(&run("a", 0, even(2000, 8000)));
    assert!(talkative.advice.starts_with("Send fewer"), "{}", talkative.advice);
    assert_eq!(talkative.confidence, Confidence::Low);
}

#[test]
fn a_spin_in_a_fifth_of_the_job_is_told_but_is_not_the_headline() {
    let verdict = verdict(&run("a", 0, even(1000, 2000)));
    assert_eq!(verdict.headline(), "Running efficiently");
    assert!(verdict.evidence[0].starts_with("Its ranks spent 67% of their time inside MPI"));
}

#[test]
fn no_phase_of_a_job_that_spins_is_called_efficient() {
    let run = after(Per::Job, &run("a", 0, even(2000, 8000)));
    let report = Report::from(run.summary());
    let [phase] = &report.jobs[0].phases[..] else { panic!("not one phase") };
    assert!(phase.verdict.text.starts_with("Busy, or waiting in MPI."), "{phase:?}");
}

#[test]
fn ranks_that_sleep_in_mpi_are_not_said_to_spin() {
    let mut records = run("a", 0, ring("a", 0..4));
    let Record::Sample(sample) = &mut records[2] else { panic!("no sample") };
    sample.jobs[0].1[0].values[0] = 21_000_000_000;
    let evidence = verdict(&records).evidence;
    assert_eq!(evidence.last().unwrap(), "Its ranks spent 50% of their time inside MPI.");
}

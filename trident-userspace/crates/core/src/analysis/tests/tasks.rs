use proptest::collection::vec;
use proptest::prelude::*;

use super::{accumulator, after, count};
use crate::analysis::Amount::Whole;
use crate::analysis::example::{JOB, header, job, ran, reading, sample, scheduler, seeded, thread};
use crate::analysis::{Accumulator, Per};
use crate::model::sched::SWITCHES;
use crate::model::{JobId, Record, Sample, Task, TaskKind, TaskSample};

fn start(per: Per) -> Accumulator {
    after(per, &[Record::Header(header(&[&scheduler()]).into()), job(JOB, "job")])
}

/// A task that ran for as many nanoseconds as it made switches.
fn switched(id: u64, switches: i64, exited: bool) -> TaskSample {
    ran(id, vec![reading(&scheduler(), 1, 1, &[switches, 0, 0, switches, 0])], exited)
}

fn step(run: &mut Accumulator, announced: &[Task], tasks: Vec<TaskSample>) {
    for task in announced {
        run.push(&Record::Task(task.clone()));
    }
    run.push(&Record::Sample(sample(tasks)));
}

fn switches(figures: &crate::analysis::Figures) -> i128 {
    let (Some(Whole(count)), _) = count(figures, SWITCHES) else { panic!("{figures:?}") };
    count
}

/// Each row's tid, name, switches, and whether it has exited.
fn rows(run: &Accumulator) -> Vec<(u32, &str, i128, bool)> {
    let summary = run.summary();
    let tasks = summary.tasks(JOB).into_iter();
    tasks.map(|t| (t.tid, &*t.comm, switches(&summary.task(t)), t.exited())).collect()
}

#[test]
fn a_process_has_its_main_threads_last_name_and_exits_with_its_last_thread() {
    let mut run = start(Per::Process);
    let threads = [thread(1, 7, 7, "sh"), thread(2, 7, 8, "worker")];
    step(&mut run, &threads, vec![switched(1, 1, false), switched(2, 10, false)]);
    step(&mut run, &[thread(1, 7, 7, "athena")], vec![switched(1, 100, true)]);
    assert_eq!(rows(&run), [(7, "athena", 111, false)]);
    step(&mut run, &[thread(2, 7, 8, "renamed")], vec![switched(2, 1000, true)]);
    assert_eq!(rows(&run), [(7, "athena", 1111, true)]);
}

#[test]
fn a_process_whose_main_thread_sleeps_stays_one_row_as_its_workers_come_and_go() {
    let mut run = start(Per::Process);
    step(&mut run, &[thread(1, 7, 8, "w")], vec![switched(1, 1, true)]);
    step(&mut run, &[thread(2, 7, 9, "w")], vec![switched(2, 2, false)]);
    assert_eq!(rows(&run), [(7, "parent of w", 3, false)]);
}

#[test]
fn a_reused_pid_is_another_process() {
    let mut run = start(Per::Process);
    let both = [thread(1, 7, 7, "old"), Task { process_start: 5, ..thread(2, 7, 7, "new") }];
    step(&mut run, &both, vec![switched(1, 1, true), switched(2, 2, false)]);
    assert_eq!(rows(&run), [(7, "new", 2, false), (7, "old", 1, true)]);
}

#[test]
fn a_thread_that_execs_takes_over_the_pid_and_names_the_process() {
    let by_process = vec![(7, "new", 7, false)];
    let by_thread = vec![(7, "new", 5, false), (7, "leader", 2, true)];
    for (per, expected) in [(Per::Process, by_process), (Per::Thread, by_thread)] {
        let mut run = start(per);
        step(&mut run, &[thread(1, 7, 8, "worker")], vec![switched(1, 1, false)]);
        let both = [thread(1, 7, 7, "new"), thread(2, 7, 7, "leader")];
        step(&mut run, &both, vec![switched(2, 2, true), switched(1, 4, false)]);
        assert_eq!(rows(&run), expected);
    }
}

#[test]
fn past_20_000_exited_tasks_the_smallest_are_folded_and_a_note_says_so() {
    let mut run = start(Per::Process);
    step(&mut run, &[thread(0, 99_999, 99_999, "live")], vec![switched(0, 0, false)]);
    let exit = |run: &mut Accumulator, pids: std::ops::RangeInclusive<u32>| {
        let tasks: Vec<_> = pids.clone().map(|pid| thread(pid.into(), pid, pid, "t")).collect();
        step(run, &tasks, pids.map(|pid| switched(pid.into(), pid.into(), true)).collect());
    };
    exit(&mut run, 1..=20_000);
    assert_eq!((run.summary().folded, run.notes().len()), (0, 0));
    exit(&mut run, 20_001..=20_001);
    assert_eq!((run.summary().folded, run.notes()[0].code.as_ref()), (2001, "folded_tasks"));

    let summary = run.summary();
    let tasks = summary.tasks(JOB);
    assert_eq!(tasks.len(), 18_000 + 2);
    assert!(tasks[0].bucket);
    assert_eq!(switches(&summary.task(tasks[0])), 2001 * 2002 / 2);
    assert_eq!((tasks[18_000].pid, &*tasks[18_001].comm), (2002, "live"));
}

proptest! {
    #![proptest_config(seeded())]

    /// Forty slots, in two jobs and ten processes, each hold one thread after another.
    #[test]
    fn tasks_add_up_to_their_job_in_every_interval_and_past_the_folding_limit(
        intervals in vec(vec((0..40_u32, any::<i64>(), any::<bool>()), 0..20), 1..12),
    ) {
        const LIMIT: usize = 3;
        let jobs = [JobId(0), JobId(1)];
        for per in [Per::Job, Per::Process, Per::Thread] {
            let mut run = accumulator(per); run.limit_exited(LIMIT);
            run.push(&Record::Header(header(&[&scheduler()]).into()));
            for id in jobs {
                run.push(&job(id, "job"));
            }
            let (mut exits, mut whole) = ([0; 40], [0; 2]);
            for interval in &intervals {
                let mut next = Sample { jobs: jobs.map(|id| (id, vec![])).into(), ..sample(vec![]) };
                let mut latest = [0; 2];
                for &(slot, value, exited) in interval {
                    let (index, owner) = (slot as usize, slot as usize % 2);
                    let id = exits[index] * 40 + u64::from(slot);
                    let kind = if slot < 3 { TaskKind::Bucket } else { TaskKind::Thread };
                    let task = Task { job: jobs[owner], kind, ..thread(id, slot % 10, slot, "t") };
                    run.push(&Record::Task(task));
                    let task = switched(id, value, exited);
                    next.jobs[owner].1.extend(task.readings.clone());
                    next.tasks.push(task);
                    exits[index] += u64::from(exited);
                    latest[owner] += i128::from(value);
                    whole[owner] += i128::from(value);
                }
                run.push(&Record::Sample(next));
                for (view, sums) in [(run.interval(), latest), (run.summary(), whole)] {
                    prop_assert_eq!(view.jobs().count(), 2);
                    for ((job, figures), sum) in view.jobs().zip(sums) {
                        prop_assert_eq!(switches(&figures), sum);
                        let tasks = view.tasks(job.id).into_iter().map(|t| switches(&view.task(t)));
                        prop_assert_eq!(tasks.sum::<i128>(), if per == Per::Job { 0 } else { sum });
                    }
                }
                let rows = jobs.iter().flat_map(|id| run.summary().tasks(*id));
                prop_assert!(rows.filter(|row| row.exited() && !row.bucket).count() <= LIMIT);
            }
        }
    }
}

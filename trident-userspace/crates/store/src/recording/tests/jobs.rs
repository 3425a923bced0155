//! Jobs that come and go.

use super::*;
use trident_core::model::Scheduler;

fn job(id: u64, part_of: Option<u64>, end: Option<i64>) -> Record {
    let batch = Batch {
        scheduler: Scheduler::Slurm,
        id: Some(format!("4{id}")),
        user: Some("ada".into()),
        cpus: Some(0.5),
        ..Batch::default()
    };
    Record::Job(Job {
        part_of: part_of.map(JobId),
        start: Some(at(0)),
        end: end.map(|second| at(second * 1000)),
        batch: part_of.is_none().then(|| batch.into()),
        ..named_job(id)
    })
}

/// Each job and part counts 1 and `n`. Each job has one running task, whose id is the job's.
fn sample(n: i64, jobs: &[u64], parts: &[u64]) -> Record {
    let readings = second(n).jobs.remove(0).1;
    let rows = |ids: &[u64]| ids.iter().map(|id| (JobId(*id), readings.clone())).collect();
    let tasks = jobs.iter().map(|id| ran(*id, readings.clone(), false)).collect();
    Record::Sample(Sample { jobs: rows(jobs), parts: rows(parts), tasks, ..second(n) })
}

fn task_of(id: u64) -> Record {
    Record::Task(Task { job: JobId(id), ..task(id) })
}

/// Writes each batch in a transaction, after an attempt that fails. The run is left unfinished.
fn record(path: &Path, batches: impl IntoIterator<Item = Vec<Record>>) {
    let (mut database, mut writer) = empty_recording(path);
    for batch in batches {
        write_after_a_failure(&mut writer, &mut database, &batch);
    }
}

fn query(path: &Path, select: &str) -> String {
    let sql = format!("WITH rows(text) AS ({select}) SELECT group_concat(text, ', ') FROM rows");
    select_one(path, &sql)
}

#[test]
fn a_jobs_end_closes_its_parts_blocks_and_tasks_and_parts_are_no_jobs() {
    let (_folder, path) = scratch();
    let first = vec![job(1, None, None), job(2, Some(1), None), task_of(1), sample(1, &[1], &[2])];
    record(&path, [opening(0), first, vec![sample(2, &[1], &[2]), job(1, None, Some(2))]]);

    let who = "SELECT concat_ws(' ', scheduler, id, user, requested_cpus, job_end_time - job_start_time) \
               FROM jobs WHERE id = 41";
    assert_eq!(query(&path, who), "slurm 41 ada 0.5 2.0");
    let parts = "SELECT concat_ws(' ', job, part, end_time - start_time) FROM parts";
    assert_eq!(query(&path, parts), "job1 job2 2.0");
    for view in ["job_counters", "part_counters", "task_counters"] {
        assert_eq!(query(&path, &format!("SELECT sum(value) FROM {view}")), "5", "{view}");
    }
    assert_eq!(query(&path, "SELECT exited FROM tasks"), "1");
    assert_eq!(query(&path, "SELECT totals NOT NULL FROM blocks WHERE job_id"), "1, 1");
    let records = read(&path, Selection::default());
    assert_eq!(records[1..3], [job(1, None, Some(2)), job(2, Some(1), Some(2))]);
    let rows = |sample: &Sample| (sample.jobs.len(), sample.parts.len());
    assert_eq!(samples(&records).take(2).map(rows).collect::<Vec<_>>(), [(1, 1); 2]);
}

#[test]
fn a_job_that_lives_through_a_step_back_of_the_clock_loses_nothing() {
    let (_folder, path) = scratch();
    let times = [1, 2, 9, -3600, 2, 9, -7200];
    let start = [opening(0), vec![job(1, None, None), task_of(1)]];
    let seconds = times.map(|n| vec![sample(n, &[1], &[])]);
    record(&path, start.into_iter().chain(seconds).chain([vec![job(1, None, Some(0))]]));
    for detail in [Detail::Intervals, Detail::Totals] {
        let records = read(&path, Selection { detail, ..Selection::default() });
        let sums: Vec<_> = sums(samples(&records)).into_values().map(|sum| sum[2]).collect();
        assert_eq!(sums, [7, times.iter().sum::<i64>().into()]);
        assert_eq!(samples(&records).map(|sample| sample.length).sum::<Duration>().as_secs(), 7);
    }
}

#[test]
fn jobs_may_begin_and_end_within_a_gap() {
    let (mut queue, most) = (Queue::default(), i64::try_from(queue::MAX_SAMPLES).unwrap());
    queue.push(opening(0));
    queue.push(vec![job(1, None, None), job(2, Some(1), None), task_of(1), sample(1, &[1], &[2])]);
    assert!((2..=most).all(|n| queue.push(vec![sample(n, &[], &[])])));
    let before = queue.take();
    let late = [job(3, Some(1), None), Record::Task(task(3)), sample(most + 1, &[1], &[2, 3])];
    assert!(!queue.push([&late[..], &[job(1, None, Some(most + 1))]].concat()));
    let begins = |id, n| {
        vec![
            job(id, None, None),
            job(id + 1, Some(id), None),
            task_of(id),
            sample(n, &[id], &[id + 1]),
        ]
    };
    for id in (4..2004).step_by(2) {
        queue.push([begins(id, most + 2), vec![job(id, None, Some(most + 2))]].concat());
    }
    queue.push(begins(3000, most + 3));
    queue.written();
    assert!(queue.push(vec![sample(most + 4, &[3000], &[3001])]));
    let after = queue.take();
    assert!(after.len() < 10, "{after:?}");

    let (_folder, path) = scratch();
    record(&path, [before, after]);
    let ended = "SELECT name || ' ' || (job_end_time NOT NULL) FROM jobs";
    assert_eq!(query(&path, ended), "job1 1, job3000 0");
    assert_eq!(query(&path, "SELECT part FROM parts"), "job2, job3001");
    assert_eq!(query(&path, "SELECT job || ' ' || exited FROM tasks"), "job1 1, job3000 0");
    assert_eq!(query(&path, "SELECT end_time - start_time FROM gaps"), "3.0");
    assert!(query(&path, "SELECT text FROM notes WHERE code = 'jobs_in_gap'").contains("1000"));
}

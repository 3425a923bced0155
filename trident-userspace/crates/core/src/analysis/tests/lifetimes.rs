//! Jobs that come and go.

use super::batch::{Node, faults};
use super::merge::near;
use super::{CATALOG, count, merged};
use crate::analysis::{Amount, Bottleneck, Curves, JobReport, Report};
use crate::model::{Gap, Job, JobId, Note, NoteCode, Record};

fn parts<'a>(job: &'a JobReport) -> Vec<(&'a str, f64, f64)> {
    job.parts.iter().map(|part| (&*part.part.name, part.seconds, faults(&part.figures))).collect()
}

/// The name, seconds and faults of each job.
fn jobs<'a>(report: &'a Report) -> Vec<(&'a str, f64, f64)> {
    report.jobs.iter().map(|job| (&*job.job.name, job.seconds, faults(&job.figures))).collect()
}

#[test]
fn a_jobs_rates_refer_to_the_time_that_it_lived() {
    let mut node = Node::new("a", 0);
    node.second(&[], &[]);
    node.start(1, 41);
    node.second(&[(1, 250, 500)], &[]);
    for report in [Report::from(node.run.interval()), node.run.summary().into()] {
        let job = &report.jobs[0];
        assert_eq!((job.seconds, job.figures.number("cpus_busy")), (0.25, Some(2.0)));
        assert!(job.figures.counters.iter().all(|counter| counter.name != "elapsed-time"));
        let (summary, task) = job.tasks()[0];
        assert_eq!(summary.task(task).number("cpus_busy"), Some(2.0));
    }
    let mut curves = Curves::new(jiff::SignedDuration::ZERO, CATALOG.clone());
    // A recording announces its jobs first.
    for at in [0, 2, 1, 4] {
        curves.push(node.records[at].clone());
    }
    assert_eq!(curves.job["cpus_busy"], [Some(2.0)]);
    assert_eq!(jobs(&merged([node.records]).report()), [("job_41", 0.25, 500.0)]);
}

#[test]
fn parts_add_up_to_their_job_and_each_has_its_verdict() {
    let mut node = Node::new("a", 0);
    let [job, exact] = [(1, 41), (4, 42)].map(|(id, number)| node.start(id, number));
    node.part(2, &job, "busy");
    node.part(3, &job, "asleep");
    node.part(5, &exact, "all");
    let steps = [(2, 1000, 1000), (3, 500, 0), (5, 1000, 7)];
    (0..10).for_each(|_| node.second(&[(1, 1000, 1030), (4, 1000, 7)], &steps));
    let report = Report::from(node.run.summary());
    let expected = [("busy", 10.0, 10_000.0), ("asleep", 5.0, 0.0), ("[rest]", 10.0, 300.0)];
    assert_eq!(parts(&report.jobs[0]), expected);
    assert_eq!(parts(&report.jobs[1]), [("all", 10.0, 70.0)]);
    let verdicts: Vec<_> =
        report.jobs[0].parts.iter().map(|part| part.verdict.bottleneck).collect();
    assert_eq!(verdicts[..2], [Bottleneck::Unknown, Bottleneck::Idle]);
}

#[test]
fn ended_jobs_are_forgotten_and_still_add_up() {
    let mut node = Node::new("a", 0);
    for id in (1..=3000).step_by(2) {
        let job = node.start(id, id);
        node.part(id + 1, &job, "step");
        node.second(&[(id, 10, 3)], &[(id + 1, 10, 3)]);
        node.end(&job);
    }
    node.second(&[], &[]);
    let run = &node.run;
    assert_eq!((run.table.jobs.len(), run.table.tasks.rows.len()), (1001, 1001));
    assert_eq!((run.table.parts.len(), run.totals.parts.len()), (64, 64));
    assert_eq!((run.live_count(), run.job_records(JobId(2999)).len()), (0, 0));
    let report = Report::from(run.summary());
    assert_eq!(jobs(&report)[0], ("job_1001", 0.01, 3.0));
    assert_eq!(jobs(&report)[1000], ("[earlier jobs]", 5.0, 1500.0));
    for job in &report.jobs {
        let [(summary, task)] = job.tasks()[..] else { panic!("not one task") };
        assert_eq!((faults(&summary.task(task)), task.exited()), (faults(&job.figures), true));
    }
}

#[test]
fn a_job_of_endless_steps_keeps_the_largest_and_still_adds_up() {
    let mut node = Node::new("a", 0);
    let job = node.start(1, 41);
    for id in 2..=1001 {
        let (name, cpu) = (format!("step_{id}"), if id == 7 { 900 } else { 3 });
        node.part(id, &job, &name);
        node.second(&[(1, 1000, cpu)], &[(id, 1000, cpu)]);
        node.end(&Job { id: JobId(id), name, part_of: Some(job.id), ..Job::default() });
    }
    node.end(&job);
    assert!(node.run.table.parts.len() <= 202);
    let merged = merged([node.run.job_records(job.id)]);
    for report in [node.run.job_report(job.id).unwrap(), merged.report()] {
        let parts = parts(&report.jobs[0]);
        assert!(parts.len() <= 202 && parts.contains(&("step_7", 1.0, 900.0)));
        assert!(parts.iter().all(|(name, ..)| *name != "[rest]"));
        let sum = parts.iter().map(|(.., faults)| *faults).reduce(|a, b| a + b);
        assert_eq!(sum, Some(900.0 + 999.0 * 3.0));
    }
}

#[test]
fn one_id_is_one_job_within_a_run_and_across_runs_and_hosts() {
    let runs = [("a", 0, 41), ("a", 4, 41), ("b", 0, 41), ("b", 4, 42)];
    let merged = merged(runs.map(|(host, second, number)| {
        let mut node = Node::new(host, second);
        for id in [1, 3] {
            let job = node.start(id, number);
            node.part(id + 1, &job, "step_0");
            node.second(&[(id, 1000, 30)], &[(id + 1, 1000, 20)]);
            node.end(&job);
        }
        node.records
    }));
    let report = merged.report();
    assert_eq!(jobs(&report), [("job_41", 4.0, 180.0), ("job_42", 2.0, 60.0)]);
    assert_eq!(parts(&report.jobs[0]), [("step_0", 4.0, 120.0), ("[rest]", 4.0, 60.0)]);
    let [Some(start), Some(end)] = report.jobs[0].life else { panic!("no start or end") };
    assert_eq!(end.duration_since(start).as_secs(), 6);
}

#[test]
fn only_a_job_without_a_start_began_before_the_run() {
    let mut node = Node::new("a", 0);
    let old = node.start(1, 41);
    node.push(Record::Job(Job { start: None, ..old }));
    node.start(2, 42);
    node.second(&[(1, 1000, 1), (2, 1000, 1)], &[]);
    let earlier =
        |report: Report| report.jobs.iter().map(|job| job.began_earlier).collect::<Vec<_>>();
    assert_eq!(earlier(node.run.summary().into()), [true, false]);
    assert_eq!(earlier(merged([node.records]).report()), [true, false]);
}

#[test]
fn a_single_jobs_report_has_the_node_over_its_lifetime_and_its_records_agree() {
    let mut node = Node::new("a", 0);
    node.start(1, 41);
    let gap = |node: &Node| Gap { start: node.now, end: node.now, reason: "paused".into() };
    node.push(Record::Gap(gap(&node)));
    node.push(Record::Note(Note::new(NoteCode::Overflow, "Before it.")));
    (0..10).for_each(|_| node.second(&[(1, 1000, 900)], &[]));
    let job = node.start(2, 42);
    node.part(3, &job, "step_0");
    // It is quiet for 2,700 s, and busy for 300.
    for second in 1..=3000 {
        match second {
            1 | 2701.. => node.second(&[(1, 1000, 900), (2, 1000, 1000)], &[(3, 1000, 900)]),
            30 => node.second(&[(2, 29_000, 0)], &[(3, 29_000, 0)]),
            _ if second % 30 == 0 => node.second(&[(2, 30_000, 0)], &[(3, 30_000, 0)]),
            _ => node.second(&[(1, 1000, 900)], &[]),
        }
        if second == 5 {
            node.push(Record::Gap(gap(&node)));
            node.push(Record::Note(Note::new(NoteCode::RecordingGap, "The site's own file.")));
        }
    }
    node.end(&job);

    let records = node.run.job_records(job.id);
    assert!((100..300).contains(&records.len()), "{}", records.len());
    assert!(!format!("{records:?}").contains("job_41"));
    let merged = merged([records]);

    for report in [node.run.job_report(job.id).unwrap(), merged.report()] {
        assert_eq!(jobs(&report), [("job_42", 3000.0, 301_000.0)]);
        let only = &report.jobs[0];
        assert_eq!(parts(only), [("step_0", 3000.0, 270_900.0), ("[rest]", 3000.0, 30_100.0)]);
        assert_eq!(count(&report.node, "ticks").0, Some(Amount::Whole((11..=3010).sum())));
        assert_eq!((report.timeline.gap_count, report.notes.len()), (1, 0));
        assert_eq!((only.life, only.began_earlier), ([job.start, Some(node.now)], false));
        let [(summary, task)] = only.tasks()[..] else { panic!("not one task") };
        assert_eq!((faults(&summary.task(task)), task.exited()), (301_000.0, true));
        let [_, busy] = &only.phases[..] else { panic!("not two phases: {:?}", only.phases) };
        assert!((busy.seconds - 300.0).abs() <= 32.0, "{}", busy.seconds);
    }
}

#[test]
fn other_jobs_cpu_time_counts_only_during_a_quiet_jobs_lifetime() {
    let mut node = Node::new("a", 0);
    node.start(1, 41);
    node.second(&[(1, 1000, 7000)], &[]);
    node.start(2, 42);
    node.second(&[(1, 1000, 1000), (2, 1000, 0)], &[]);
    node.second(&[(1, 1000, 1000)], &[]);
    node.second(&[(1, 1000, 1000), (2, 2000, 0)], &[]);
    near(Some(node.run.summary().others_cpu_seconds(JobId(2))), 3.0);
}

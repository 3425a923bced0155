//! Tasks add up to jobs, and to the kernel's counts, under any order of switches, moves, exits and
//! flushes. A seed fixes what each process does; the scheduler supplies the order.

use std::collections::BTreeMap;
use std::fs;

use trident_tests::{Cgroup, Collector, Workload, check, figure, require_root, workload};

#[test]
fn no_order_of_forks_moves_exits_and_flushes_loses_or_misplaces_a_count() {
    require_root!();
    for seed in 1..=3 {
        shuffle(seed, "--exact", true);
    }
    // Here the last cgroup is a job too, so the jobs' sum is known even if tasks' shares are
    // estimates.
    shuffle(4, "", false);
}

fn shuffle(seed: u64, options: &str, has_outside: bool) {
    let [first, second, last] = [(); 3].map(|()| Cgroup::unique());
    let step = first.child("step");
    let places = [&first, &step, &second, &last];
    let job_of = [0, 0, 1, 2];
    let jobs = &[&first, &second, &last][..if has_outside { 2 } else { 3 }];

    let log = tempfile::NamedTempFile::new().unwrap();
    let mut command = workload(&format!("shuffle --seed {seed} --log"));
    let held = Workload::hold_in(&first, command.arg(log.path()).args(places.map(Cgroup::dir)));
    let targets: Vec<_> = jobs.iter().map(|job| format!("--cgroup {}", job.dir())).collect();
    let collector = Collector::start(&format!("-I 10ms {options} {}", targets.join(" ")));
    let (run, outcome) = collector.stop_after(held);
    check::adds_up(&run);

    // The faults that the kernel counted between moves, by pid and job.
    let mut stays = BTreeMap::from([((outcome.own.id, 0), outcome.own.faults)]);
    for line in fs::read_to_string(log.path()).unwrap().lines() {
        let words: Vec<u32> = line.split(' ').map(|word| word.parse().unwrap()).collect();
        *stays.entry((words[0], job_of[words[1] as usize])).or_default() += i64::from(words[2]);
    }
    let jobs: Vec<_> = jobs.iter().map(|job| run.summary.job(job.name())).collect();
    for (index, job) in jobs.iter().enumerate() {
        let known: i64 = stays.iter().filter(|((_, job), _)| *job == index).map(|(_, n)| n).sum();
        assert!(known > 0 && job.faults() >= known, "seed {seed}: {} < {known}", job.faults());
    }
    figure!(
        "seed {seed}: {} processes, {} stays, {} intervals",
        outcome.processes().count(),
        stays.len(),
        run.intervals.len()
    );
    if !has_outside {
        return assert_eq!(jobs.iter().map(|job| job.faults()).sum::<i64>(), outcome.faults());
    }
    for truth in outcome.processes() {
        let stay = |job| stays.get(&(truth.id, job)).copied();
        let counted = [0, 1].map(|job| {
            let tasks = jobs[job].tasks.iter().filter(|task| task.pid == Some(truth.id));
            tasks.map(|task| task.faults()).sum::<i64>()
        });
        let inside: i64 = counted.iter().sum();
        let is_right = (0..2).all(|job| stay(job).map_or(counted[job] == 0, |n| counted[job] >= n))
            && stay(2).map_or(inside == truth.faults, |outside| inside + outside <= truth.faults);
        assert!(
            is_right,
            "seed {seed}: {counted:?} against {:?} of {truth:?}",
            [0, 1, 2].map(stay)
        );
    }
}

//! Invented records for the tests of the analysis and the outputs.

use std::sync::Arc;
use std::time::Duration;

use proptest::test_runner::{Config, RngSeed};

use crate::model::{
    Cost, Group, Header, Host, Job, JobId, Note, NoteCode, Place, Reading, Record, Sample, Series,
    Task, TaskId, TaskKind, TaskSample, sched,
};

pub const JOB: JobId = JobId(1);
pub const SECOND: u64 = 1_000_000_000;

pub fn seeded() -> Config {
    Config { cases: 64, rng_seed: RngSeed::Fixed(2), ..crate::testing::seeded() }
}

pub fn group(pmu: &str, number: u32, events: &[&str]) -> Arc<Group> {
    let series = events.iter().copied().map(Series::counter).collect();
    Arc::new(Group { pmu: pmu.to_owned(), number, series })
}

/// The four events of a Skylake's Top-Down.
const SLOTS: [&str; 4] = [
    "IDQ_UOPS_NOT_DELIVERED.CORE",
    "UOPS_ISSUED.ANY",
    "UOPS_RETIRED.RETIRE_SLOTS",
    "INT_MISC.RECOVERY_CYCLES",
];

pub fn skylake_core() -> Arc<Group> {
    group("cpu", 0, &[&["cycles", "instructions"][..], &SLOTS].concat())
}

pub fn scheduler() -> Arc<Group> {
    use sched::{CPU_TIME, IO_WAIT_TIME, MIGRATIONS, PMU, RUN_QUEUE_TIME, SWITCHES};
    group(PMU, 0, &[CPU_TIME, RUN_QUEUE_TIME, IO_WAIT_TIME, SWITCHES, MIGRATIONS])
}

pub fn reading(group: &Arc<Group>, span_ns: u64, counted_ns: u64, values: &[i64]) -> Reading {
    Reading { group: group.clone(), span_ns, counted_ns, values: values.to_vec() }
}

pub fn header(job_groups: &[&Arc<Group>]) -> Header {
    Header {
        source: Header::OWN_SOURCE.to_owned(),
        host: Host { name: "node17".into(), cpu: "Some CPU".into(), cpus: 8, ..Host::default() },
        start: "2026-12-25T10:00:00Z".parse().unwrap(),
        interval: Duration::from_secs(1),
        job_groups: job_groups.iter().copied().cloned().collect(),
        node_groups: Vec::new(),
        absent: [].into(),
        notes: Vec::new(),
    }
}

pub fn job(id: JobId, name: &str) -> Record {
    let cgroup = Some(format!("/{name}"));
    Record::Job(Job { id, name: name.to_owned(), cgroup, ..Job::default() })
}

pub fn thread(id: u64, pid: u32, tid: u32, comm: &str) -> Task {
    Task {
        id: TaskId(id),
        job: JOB,
        kind: TaskKind::Thread,
        pid,
        tid,
        process_start: 0,
        comm: comm.to_owned(),
        process_comm: format!("parent of {comm}"),
    }
}

pub fn ran(id: u64, readings: Vec<Reading>, exited: bool) -> TaskSample {
    TaskSample { task: TaskId(id), readings, estimated: false, exited }
}

/// One second in which [`JOB`] has the readings of all of `tasks`.
pub fn sample(tasks: Vec<TaskSample>) -> Sample {
    let cost =
        Cost { cpu: Duration::from_micros(500), resident_bytes: 6 << 20, map_bytes: 2 << 20 };
    Sample {
        end: "2026-12-25T10:00:01Z".parse().unwrap(),
        length: Duration::from_secs(1),
        jobs: vec![(JOB, tasks.iter().flat_map(|task| task.readings.clone()).collect())],
        tasks,
        cost: Some(cost),
        ..Sample::default()
    }
}

/// A run of one sample, in which the job `job42` has these readings.
pub fn one_sample(header: Header, seconds: u64, readings: Vec<Reading>) -> Vec<Record> {
    let (length, jobs) = (Duration::from_secs(seconds), vec![(JOB, readings)]);
    let sample = Sample { end: header.start + length, length, jobs, ..Sample::default() };
    vec![Record::Header(header.into()), job(JOB, "job42"), Record::Sample(sample)]
}

/// Two seconds of one process on a machine without a PMU. The process exits in the last sample.
pub fn virtual_machine(name: &str) -> Vec<Record> {
    let (times, faults) = (scheduler(), group("software", 0, &["page-faults"]));
    let mut header = header(&[&times, &faults]);
    header.absent.insert("cycles".into(), "no PMU".into());
    header.notes.push(Note::new(NoteCode::NoPmu, "Software events only: no PMU."));
    let second = |count, exited| {
        let times = reading(&times, SECOND / 2, SECOND / 2, &[500_000_000, 20_000_000, 0, 12, 1]);
        let faults = reading(&faults, SECOND / 2, SECOND / 2, &[count]);
        Record::Sample(sample(vec![ran(1, vec![times, faults], exited)]))
    };
    let task = Record::Task(thread(1, 7, 7, name));
    let header = Record::Header(header.into());
    vec![header, job(JOB, name), task, second(1000, false), second(234, true)]
}

/// A second of one process for each name on a two-socket Skylake, with Top-Down counted half the
/// time. Each runs at IPC 1.5, with 40 % retiring, 5 % bad speculation and 15 % front end.
pub fn server(names: &[&str]) -> Vec<Record> {
    let (times, always) = (scheduler(), group("cpu", 0, &["cycles", "instructions"]));
    let slots = group("cpu", 1, &SLOTS);
    let memory = group("uncore_imc", 0, &["UNC_M_CAS_COUNT.RD", "UNC_M_CAS_COUNT.WR"]);
    let parts = ["READ", "WRITE"]
        .map(|way| [0, 1, 2, 3].map(|n| format!("UNC_IIO_DATA_REQ_OF_CPU.MEM_{way}.PART{n}")));
    let parts: Vec<_> = parts.iter().flatten().map(String::as_str).collect();
    let pcie = group("uncore_iio", 0, &parts);

    let mut header = header(&[&times, &always, &slots]);
    (header.host.model, header.host.sockets) = (Some("skylakex".into()), 2);
    header.node_groups = vec![memory.clone(), pcie.clone()];
    let mut records = vec![Record::Header(header.into()), job(JOB, "job42")];
    let mut tasks = Vec::new();
    for (pid, name) in (4001..).zip(names) {
        records.push(Record::Task(thread(pid.into(), pid, pid, name)));
        let tick = 10_000_000 >> (pid - 4001);
        let (span, ticks) = (100 * i64::unsigned_abs(tick), |count: i64| count * tick);
        let readings = vec![
            reading(&times, span, span, &[ticks(100), ticks(2), ticks(1), 40, 3]),
            reading(&always, span, span, &[200, 300].map(ticks)),
            reading(&slots, span, span / 2, &[60, 176, 160, 1].map(ticks)),
        ];
        tasks.push(ran(pid.into(), readings, false));
    }
    let whole = |group, values: &[i64]| vec![reading(group, SECOND, SECOND, values)];
    let busy_stack = whole(&pcie, &[500_000, 0, 0, 0, 25_000_000, 0, 0, 0]);
    let node = vec![
        (Place::Socket(0), whole(&memory, &[150_000_000, 50_000_000])),
        (Place::Socket(1), whole(&memory, &[50_000_000, 0])),
        (Place::PcieStack { socket: 0, stack: 1 }, whole(&pcie, &[0; 8])),
        (Place::PcieStack { socket: 1, stack: 2 }, busy_stack),
    ];
    records.push(Record::Sample(Sample { node, ..sample(tasks) }));
    records
}

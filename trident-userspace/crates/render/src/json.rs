//! JSON Lines. Tasks are serialised one by one, so a long line is never held in memory.

use std::cell::RefCell;
use std::io::{self, Write};

use indexmap::IndexSet;
use jiff::Timestamp;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::json;
use trident_core::analysis::{
    Figures, Imbalance, JobReport, PartReport, Per, Phase, Quality, Report, SCHEDULER_TIMES,
    Verdict,
};
use trident_core::model::{Group, Header, Place, SeriesKind, usage};

use super::json_line::{Array, Object, write_line};
use super::mpi::MpiObject;
use super::paths;

/// The version rises only if a key changes its meaning, not if keys are added.
const SCHEMA: u32 = 1;

pub fn header(header: &Header, out: &mut impl Write) -> io::Result<()> {
    let jobs = header.job_groups.iter().map(|group| ("job", group));
    let groups = jobs.chain(header.node_groups.iter().map(|group| ("node", group)));
    let events: IndexSet<_> = (groups.clone().flat_map(|(_, group)| &group.series))
        .filter(|series| {
            series.kind != SeriesKind::Reference
                && !SCHEDULER_TIMES.contains(&&*series.event)
                && series.event != usage::ELAPSED
        })
        .map(ToString::to_string)
        .collect();
    let line = json!({
        "type": "header",
        "schema": SCHEMA,
        "version": env!("CARGO_PKG_VERSION"),
        "time": header.start,
        "interval_seconds": header.interval.as_secs_f64(),
        "host": header.host,
        "events": events,
        "groups": groups.map(|(scope, group)| describe(scope, group)).collect::<Vec<_>>(),
        "absent": header.absent,
        "notes": header.notes,
    });
    write_line(&line, out)
}

fn describe(scope: &str, group: &Group) -> serde_json::Value {
    let events: Vec<_> = (group.series.iter())
        .map(|series| json!({"name": series.to_string(), "kind": series.kind, "scale": series.scale, "unit": series.unit}))
        .collect();
    json!({"scope": scope, "pmu": group.pmu, "group": group.number, "events": events})
}

pub fn interval(report: &Report, out: &mut impl Write) -> io::Result<()> {
    write_report("interval", report, out)
}

pub fn summary(report: &Report, out: &mut impl Write) -> io::Result<()> {
    write_report("summary", report, out)
}

#[derive(Serialize)]
struct Line<'a, 'run, Jobs> {
    r#type: &'a str,
    time: Timestamp,
    seconds: f64,
    jobs: Jobs,
    node: NodeObject<'a>,
    /// This field is last, because it is filled while the jobs are written.
    quality: &'a RefCell<Quality<'run>>,
}

#[derive(Serialize)]
struct JobObject<'a, Tasks> {
    name: &'a str,
    cgroup: Option<&'a str>,
    #[serde(flatten)]
    batch: BatchFields<'a>,
    #[serde(flatten, serialize_with = "times_and_values")]
    figures: &'a Figures<'a>,
    verdict: &'a Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    phases: Option<&'a [Phase<'a>]>,
    /// Only for a batch job, for several hosts, or if the job's time differs from the line's.
    #[serde(skip_serializing_if = "Option::is_none")]
    seconds: Option<f64>,
    parts: Vec<PartObject<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    hosts: Vec<HostObject<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    imbalance: Option<Imbalance<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    profile: Option<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mpi: Option<MpiObject<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tasks: Option<Tasks>,
}

#[derive(Serialize)]
struct BatchFields<'a> {
    id: Option<&'a str>,
    scheduler: Option<trident_core::model::Scheduler>,
    title: Option<&'a str>,
    user: Option<&'a str>,
    uid: Option<u32>,
    account: Option<&'a str>,
    requests: Requests,
    start: Option<Timestamp>,
    end: Option<Timestamp>,
}

#[derive(Serialize)]
struct Requests {
    cpus: Option<f64>,
    memory_bytes: Option<u64>,
}

impl<'a> BatchFields<'a> {
    fn of(job: &'a JobReport) -> Self {
        let batch = job.job.batch.as_deref();
        Self {
            id: batch.and_then(|batch| batch.id.as_deref()),
            scheduler: batch.map(|batch| batch.scheduler),
            title: batch.and_then(|batch| batch.title.as_deref()),
            user: batch.and_then(|batch| batch.user.as_deref()),
            uid: batch.and_then(|batch| batch.uid),
            account: batch.and_then(|batch| batch.account.as_deref()),
            requests: Requests {
                cpus: batch.and_then(|batch| batch.cpus),
                memory_bytes: batch.and_then(|batch| batch.memory_bytes),
            },
            start: job.life[0],
            end: job.life[1],
        }
    }
}

#[derive(Serialize)]
struct PartObject<'a> {
    name: &'a str,
    cgroup: Option<&'a str>,
    start: Option<Timestamp>,
    end: Option<Timestamp>,
    seconds: f64,
    #[serde(flatten, serialize_with = "times_and_values")]
    figures: &'a Figures<'a>,
    verdict: &'a Verdict,
}

impl<'a> PartObject<'a> {
    fn of(PartReport { part, seconds, figures, verdict }: &'a PartReport) -> Self {
        let (name, cgroup) = (&part.name, part.cgroup.as_deref());
        Self { name, cgroup, start: part.start, end: part.end, seconds: *seconds, figures, verdict }
    }
}

#[derive(Serialize)]
struct HostObject<'a> {
    host: &'a str,
    seconds: f64,
    #[serde(flatten, serialize_with = "times_and_values")]
    figures: &'a Figures<'a>,
}

#[derive(Serialize)]
struct TaskObject<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a str>,
    pid: u32,
    tid: u32,
    comm: &'a str,
    exited: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    bucket: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    estimated: bool,
    #[serde(flatten, serialize_with = "times_and_values")]
    figures: Figures<'a>,
}

#[derive(Serialize)]
struct NodeObject<'a> {
    #[serde(flatten, serialize_with = "values")]
    figures: &'a Figures<'a>,
    sockets: Vec<PlaceObject<'a>>,
    #[serde(rename = "stacks")]
    pcie_stacks: Vec<PlaceObject<'a>>,
    devices: Vec<PlaceObject<'a>>,
}

#[derive(Serialize)]
struct PlaceObject<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a str>,
    #[serde(flatten)]
    place: serde_json::Value,
    #[serde(flatten, serialize_with = "values")]
    figures: &'a Figures<'a>,
}

fn write_report(kind: &str, report: &Report, out: &mut impl Write) -> io::Result<()> {
    let quality = &RefCell::new(Quality::new(report));
    let many_hosts = report.has_many_hosts();
    // Jobs are added before any task, so that a job's reason takes precedence over a task's.
    for job in &report.jobs {
        quality.borrow_mut().add_job(job.job, &job.figures);
    }
    let jobs = report.jobs.iter().map(|job| {
        let tasks = job.tasks().into_iter().map(move |(summary, task)| {
            let figures = summary.task(task);
            quality.borrow_mut().add_task(job.job, task, &figures);
            TaskObject {
                host: many_hosts.then_some(&summary.host().name),
                pid: task.pid,
                tid: task.tid,
                comm: &task.comm,
                exited: task.exited(),
                bucket: task.bucket,
                estimated: task.estimated,
                figures,
            }
        });
        let tasks = (report.per != Per::Job).then(|| Array(RefCell::new(tasks)));
        let hosts = job.hosts.iter().map(|host| HostObject {
            host: host.name,
            seconds: host.seconds,
            figures: &host.figures,
        });
        JobObject {
            name: &job.job.name,
            cgroup: job.job.cgroup.as_deref(),
            batch: BatchFields::of(job),
            parts: job.parts.iter().map(PartObject::of).collect(),
            figures: &job.figures,
            verdict: &job.verdict,
            phases: (kind == "summary").then_some(&job.phases),
            seconds: (many_hosts
                || job.job.batch.is_some()
                || job.seconds.total_cmp(&report.seconds).is_ne())
            .then_some(job.seconds),
            hosts: hosts.collect(),
            imbalance: Imbalance::of(&job.hosts),
            profile: job.overview.as_ref().map(paths::overview),
            mpi: job.mpi.as_ref().map(MpiObject),
            tasks,
        }
    });
    let mut node =
        NodeObject { figures: &report.node, sockets: vec![], pcie_stacks: vec![], devices: vec![] };
    quality.borrow_mut().add_node(node.figures);
    for (host, place, figures) in &report.places {
        let (list, place) = match place {
            Place::Socket(socket) => (&mut node.sockets, json!({"socket": socket})),
            Place::PcieStack { socket, stack } => {
                let machine = report.hosts.iter().find(|machine| machine.name == *host);
                let devices = machine.map(|machine| machine.devices_behind(place));
                let fields = json!({"socket": socket, "stack": stack, "devices": devices});
                (&mut node.pcie_stacks, fields)
            }
            Place::Device { kind, name } => {
                (&mut node.devices, json!({"kind": kind, "name": name}))
            }
            Place::Node => continue,
        };
        quality.borrow_mut().add_reasons(figures);
        list.push(PlaceObject { host: many_hosts.then_some(host), place, figures });
    }
    let (time, seconds, jobs) = (report.end, report.seconds, Array(RefCell::new(jobs)));
    write_line(&Line { r#type: kind, time, seconds, jobs, node, quality }, out)
}

fn times_and_values<S: Serializer>(figures: &Figures, serializer: S) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    map.serialize_entry("cpu_seconds", &figures.cpu_seconds)?;
    map.serialize_entry("run_queue_seconds", &figures.run_queue_seconds)?;
    map.serialize_entry("io_wait_seconds", &figures.io_wait_seconds)?;
    end_with_values(figures, map)
}

fn values<S: Serializer>(figures: &Figures, serializer: S) -> Result<S::Ok, S::Error> {
    end_with_values(figures, serializer.serialize_map(None)?)
}

fn end_with_values<M: SerializeMap>(figures: &Figures, mut map: M) -> Result<M::Ok, M::Error> {
    let counters = figures.counters.iter();
    map.serialize_entry("counters", &Object(counters.clone().map(|c| (c.name, c.counted.ok()))))?;
    let estimates = counters.filter_map(|counter| Some((counter.name, counter.estimate?)));
    if estimates.clone().next().is_some() {
        map.serialize_entry("estimates", &Object(estimates))?;
    }
    if !figures.gauges.is_empty() {
        map.serialize_entry("gauges", &Object(figures.gauges.iter().map(|g| (g.name, g.level))))?;
    }
    let metrics = figures.metrics.iter().map(|(name, value)| (&**name, value.number()));
    map.serialize_entry("metrics", &Object(metrics))?;
    map.end()
}

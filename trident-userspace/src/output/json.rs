//! JSON Lines. Tasks are written one by one, so a line needs no memory of its own.

use std::{
    cell::RefCell,
    io::{self, Write},
};

use indexmap::IndexSet;
use jiff::Timestamp;
use serde::{Serialize, Serializer, ser::SerializeMap};
use serde_json::{json, ser::Formatter};

use super::text::is_unprintable;
use crate::{
    analysis::{Figures, Per, Quality, SCHEDULER_TIMES, Summary},
    model::{Group, Header, Place, SeriesKind},
};

/// Rises only if a key changes its meaning; keys may be added without it.
const SCHEMA: u32 = 1;

pub fn header(header: &Header, out: &mut impl Write) -> io::Result<()> {
    let jobs = header.job_groups.iter().map(|group| ("job", group));
    let groups = jobs.chain(header.node_groups.iter().map(|group| ("node", group)));
    let events: IndexSet<_> = (groups.clone().flat_map(|(_, group)| &group.series))
        .filter(|series| {
            series.kind != SeriesKind::Reference && !SCHEDULER_TIMES.contains(&&*series.event)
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

pub fn interval(summary: Summary, out: &mut impl Write) -> io::Result<()> {
    sums("interval", summary, out)
}

pub fn summary(summary: Summary, out: &mut impl Write) -> io::Result<()> {
    sums("summary", summary, out)
}

#[derive(Serialize)]
struct Line<'a, 'run, Jobs> {
    r#type: &'a str,
    time: Timestamp,
    seconds: f64,
    jobs: Jobs,
    node: NodeObject<'a>,
    /// Last, because it fills as the jobs are written.
    quality: &'a RefCell<Quality<'run>>,
}

#[derive(Serialize)]
struct JobObject<'a, Tasks> {
    name: &'a str,
    cgroup: Option<&'a str>,
    #[serde(flatten, serialize_with = "times_and_values")]
    figures: Figures<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tasks: Option<Tasks>,
}

#[derive(Serialize)]
struct TaskObject<'a> {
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
    figures: Figures<'a>,
    sockets: Vec<PlaceObject<'a>>,
    stacks: Vec<PlaceObject<'a>>,
    devices: Vec<PlaceObject<'a>>,
}

#[derive(Serialize)]
struct PlaceObject<'a> {
    #[serde(flatten)]
    place: serde_json::Value,
    #[serde(flatten, serialize_with = "values")]
    figures: Figures<'a>,
}

fn sums(kind: &str, summary: Summary, out: &mut impl Write) -> io::Result<()> {
    let quality = &RefCell::new(Quality::new(summary));
    // All jobs before any task, so that where both have a reason the job's is the one given.
    let jobs: Vec<_> = summary.jobs().collect();
    for (job, figures) in &jobs {
        quality.borrow_mut().add_job(job, figures);
    }
    let jobs = jobs.into_iter().map(|(job, figures)| {
        let tasks = summary.tasks(job.id).into_iter().map(move |task| {
            let figures = summary.task(task);
            quality.borrow_mut().add_task(job, task, &figures);
            TaskObject {
                pid: task.pid,
                tid: task.tid,
                comm: &task.comm,
                exited: task.exited(),
                bucket: task.bucket,
                estimated: task.estimated,
                figures,
            }
        });
        let tasks = (summary.per() != Per::Job).then(|| Array(RefCell::new(tasks)));
        JobObject { name: &job.name, cgroup: job.cgroup.as_deref(), figures, tasks }
    });
    let mut node =
        NodeObject { figures: summary.node(), sockets: vec![], stacks: vec![], devices: vec![] };
    quality.borrow_mut().add_node(&node.figures);
    for (place, figures) in summary.places() {
        let (list, place) = match place {
            Place::Socket(socket) => (&mut node.sockets, json!({"socket": socket})),
            Place::Stack { socket, stack } => {
                (&mut node.stacks, json!({"socket": socket, "stack": stack}))
            }
            Place::Device { kind, name } => {
                (&mut node.devices, json!({"kind": kind, "name": name}))
            }
            Place::Node => continue,
        };
        quality.borrow_mut().add_reasons(&figures);
        list.push(PlaceObject { place, figures });
    }
    let (time, seconds, jobs) = (summary.end(), summary.seconds(), Array(RefCell::new(jobs)));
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

/// An array whose items are made as they are written.
struct Array<I>(RefCell<I>);

impl<I: Iterator<Item: Serialize>> Serialize for Array<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(&mut *self.0.borrow_mut())
    }
}

struct Object<I>(I);

impl<K: Serialize, V: Serialize, I: Iterator<Item = (K, V)> + Clone> Serialize for Object<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.clone())
    }
}

fn write_line(line: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    line.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, TerminalSafe))?;
    out.write_all(b"\n")
}

/// JSON requires only the C0 controls to be escaped, and a terminal acts on more than those.
struct TerminalSafe;

impl Formatter for TerminalSafe {
    fn write_string_fragment<W>(&mut self, out: &mut W, fragment: &str) -> io::Result<()>
    where
        W: ?Sized + Write,
    {
        let mut written = 0;
        for (at, unprintable) in fragment.match_indices(is_unprintable) {
            out.write_all(&fragment.as_bytes()[written..at])?;
            unprintable.encode_utf16().try_for_each(|unit| write!(out, "\\u{unit:04x}"))?;
            written = at + unprintable.len();
        }
        out.write_all(&fragment.as_bytes()[written..])
    }
}

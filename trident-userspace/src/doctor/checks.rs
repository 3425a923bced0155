//! What works on this host, what does not, why, and the remedy.

use std::collections::BTreeMap;
use std::fs;

use anyhow::Result;
use rustix::process::{Resource, getrlimit};
use serde::Serialize;
use trident_collect::host::Machine;
use trident_collect::host::cgroup::{Hierarchy, Version};
use trident_collect::host::pmu::{Pmu, PmuKind};
use trident_collect::host::privileges::{self, Limits};
use trident_collect::plan::{self, Budget, Plan, Request};
use trident_collect::sources::{SOURCES, SourceCheck};
use trident_core::catalog::Catalog;
use trident_core::model::{Host, NoteCode};
use trident_render::Page;

use super::trial::Trial;
use super::{Collector, Findings};

const BTF: &str = "/sys/kernel/btf/vmlinux";

/// The notes whose subject has a check of its own.
const COVERED: [NoteCode; 3] = [NoteCode::NoPmu, NoteCode::UnknownCpu, NoteCode::NoUncore];

#[derive(Serialize)]
pub struct Diagnosis {
    pub can_collect: bool,
    host: Host,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Status,
    text: String,
    remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    /// Collecting works, but something is not measured.
    Limited,
    /// Nothing can be collected.
    Failed,
    NotTried,
}

impl Check {
    fn new(name: &'static str, status: Status, text: impl Into<String>) -> Self {
        Self { name, status, text: text.into(), remedy: None }
    }

    fn remedy(self, remedy: &str) -> Self {
        Self { remedy: Some(remedy.to_owned()), ..self }
    }

    /// Our errors give their remedy after a semicolon.
    fn of<T>(name: &'static str, result: &Result<T>, works: &str) -> Self {
        let Err(error) = result else { return Self::new(name, Status::Ok, works) };
        let error = format!("{error:#}");
        match error.split_once("; ") {
            Some((cause, remedy)) => Self::new(name, Status::Failed, cause).remedy(remedy),
            None => Self::new(name, Status::Failed, error),
        }
    }
}

pub fn examine(collector: &Collector, catalog: &Catalog) -> Result<Diagnosis> {
    Limits::raise()?;
    let machine = Machine::detect(&collector.sysfs)?;
    let host = machine.describe(catalog);
    let budget = Budget::measure(&machine, catalog);
    let plan = plan::plan(&Request::default(), &machine, catalog, &budget)?;
    let privilege = privileges::require_tracing();
    let may_probe = privilege.is_ok() && machine.live;

    let mut checks = vec![
        Check::of("privilege", &privilege, "it may load programs and count on every CPU"),
        btf(),
        descriptors(&plan, &host),
    ];
    let ready = checks.iter().all(|check| check.status == Status::Ok);
    let trial = ready.then(|| collector.glance());
    checks.push(match &trial {
        Some(run) => Check::of("programs", run, "they loaded, and counted the node for a moment"),
        None => Check::new("programs", Status::NotTried, "they need all of the above"),
    });
    checks.extend([cgroups(), pmu(&plan, may_probe)]);
    checks.extend((!plan.cores.is_empty()).then(|| watchdog(&machine)));
    checks.extend([table(&host), uncore(&machine)]);
    match &trial {
        Some(Ok(trial)) => sources(trial, &mut checks),
        _ => checks.extend(
            source_checks()
                .map(|check| Check::new(check.name, Status::NotTried, "it needs the programs")),
        ),
    }
    Ok(Diagnosis { can_collect: matches!(trial, Some(Ok(_))), host, checks })
}

fn btf() -> Check {
    match fs::File::open(BTF) {
        Ok(_) => Check::new("btf", Status::Ok, "the kernel describes its types"),
        Err(cause) => Check::new("btf", Status::Failed, format!("cannot read {BTF}: {cause}"))
            .remedy("Boot a kernel built with CONFIG_DEBUG_INFO_BTF; in a container, mount /sys."),
    }
}

fn descriptors(plan: &Plan, host: &Host) -> Check {
    let cores = plan.cores.iter().map(|core| {
        let cpus = core.cpus.as_ref().map_or(host.cpus as usize, Vec::len);
        cpus * (core.steady.len() + core.rotating.iter().map(Vec::len).sum::<usize>())
    });
    let uncore = plan.uncore.iter().map(|uncore| uncore.encodings.len());
    let counters = host.cpus as usize * plan.software.len() + cores.chain(uncore).sum::<usize>();
    let allowed = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let works = format!("the default set opens {counters} counters, and the limit is {allowed}");
    Check::of("descriptors", &privileges::require_descriptors(counters), &works)
}

fn cgroups() -> Check {
    let mounted = Hierarchy::mounted().unwrap_or_default();
    let v2 = mounted.iter().any(|hierarchy| hierarchy.version == Version::V2);
    let v1 = mounted.iter().any(|hierarchy| matches!(hierarchy.version, Version::V1(_)));
    let text = match (v1, v2) {
        (true, true) => "v1 and v2 are mounted",
        (true, false) => "v1 is mounted",
        (false, true) => "v2 is mounted",
        (false, false) => {
            return Check::new("cgroups", Status::Limited, "none is mounted, so --cgroup fails")
                .remedy("Mount cgroup2 on /sys/fs/cgroup.");
        }
    };
    Check::new("cgroups", Status::Ok, text)
}

fn pmu(plan: &Plan, probed: bool) -> Check {
    if plan.cores.is_empty() {
        let reason = plan.absent.get("cycles").map_or("no core event counts", String::as_str);
        let text = format!("{reason}, so no IPC or Top-Down; CPU time, waiting and I/O work");
        return Check::new("pmu", Status::Limited, text).remedy(
            "In a virtual machine, have the hypervisor pass the PMU on (QEMU: -cpu host,pmu=on), \
             or use bare metal.",
        );
    }
    let cores = plan.cores.iter().map(|core| {
        let at_once = core.steady.len() + core.rotating.iter().map(Vec::len).max().unwrap_or(0);
        let groups = core.rotating.len().max(1);
        format!("{} counts {at_once} events at once, in {groups} group(s)", core.pmu)
    });
    let text = cores.collect::<Vec<_>>().join("; ");
    if plan.is_filtered {
        let text = "only some hardware events count, so Top-Down or misses may not be measured";
        Check::new("pmu", Status::Limited, text)
            .remedy("In a cloud, choose a kind of machine that has the whole PMU, or bare metal.")
    } else if probed {
        Check::new("pmu", Status::Ok, text)
    } else {
        Check::new("pmu", Status::NotTried, format!("going by the table, {text}"))
    }
}

fn watchdog(machine: &Machine) -> Check {
    if machine.watchdog {
        Check::new("watchdog", Status::Limited, "it holds one counter, so groups are smaller")
            .remedy("If you can do without it: sysctl kernel.nmi_watchdog=0")
    } else {
        Check::new("watchdog", Status::Ok, "it is off, and holds no counter")
    }
}

fn table(host: &Host) -> Check {
    if let Some(model) = &host.model {
        return Check::new("table", Status::Ok, format!("{model}; `trident-bpf list` shows it"));
    }
    let text = format!("there is none for {}: generic events only, no Top-Down", host.cpu_id);
    Check::new("table", Status::Limited, text).remedy(if host.cpu_id.starts_with("GenuineIntel") {
        "Give --perfmon a copy of https://github.com/intel/perfmon."
    } else {
        "Declare the events and formulas that you need with --metrics."
    })
}

fn uncore(machine: &Machine) -> Check {
    let pmus: Vec<_> = machine.pmus.iter().filter(|pmu| pmu.kind == PmuKind::Uncore).collect();
    let families = pmus.chunk_by(|a, b| a.family() == b.family());
    let names: Vec<_> =
        families.map(|all| format!("{} ({})", Pmu::family(all[0]), all.len())).collect();
    if names.is_empty() {
        Check::new("uncore", Status::Limited, "the kernel offers no uncore PMU")
            .remedy("On bare metal, load the module intel_uncore or amd_uncore.")
    } else {
        Check::new("uncore", Status::Ok, names.join(", "))
    }
}

fn source_checks() -> impl Iterator<Item = &'static SourceCheck> {
    SOURCES.iter().flat_map(|kind| (kind.checks)())
}

/// Checks what the trial run measured, and adds whatever else its header says was missing.
fn sources(trial: &Trial, checks: &mut Vec<Check>) {
    let scopes = [&trial.summary["node"], &trial.summary["jobs"][0]];
    for &SourceCheck { name, metrics, remedy } in source_checks() {
        let has = |metric: &&str| scopes.iter().any(|scope| scope["metrics"][metric].is_number());
        let found: Vec<_> = metrics.iter().copied().filter(has).collect();
        checks.push(if found.is_empty() {
            Check::new(name, Status::Limited, trial.absence(metrics[0])).remedy(remedy)
        } else {
            Check::new(name, Status::Ok, format!("it measured {}", found.join(", ")))
        });
    }
    for note in trial.summary["quality"]["notes"].as_array().into_iter().flatten() {
        if !COVERED.iter().any(|code| note["code"] == code.as_ref()) {
            checks.push(Check::new("note", Status::Limited, note["text"].as_str().unwrap_or("")));
        }
    }
    let mut absent: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (event, reason) in trial.header["absent"].as_object().into_iter().flatten() {
        absent.entry(reason.as_str().unwrap_or("")).or_default().push(event);
    }
    absent.retain(|reason, _| !checks.iter().any(|check| check.text.contains(reason)));
    checks.extend(absent.iter().map(|(reason, events)| {
        Check::new("events", Status::Limited, format!("{}: {reason}", events.join(", ")))
    }));
}

impl Findings for Diagnosis {
    fn write(&self, page: &mut Page) {
        let Host { name, cpu, cpus, kernel, .. } = &self.host;
        page.heading(&format!("{name}: {cpu}, {cpus} CPUs, Linux {kernel}"));
        page.blank();
        for check in &self.checks {
            let label = match check.status {
                Status::Ok => "ok",
                Status::Limited => "limited",
                Status::Failed => "FAILED",
                Status::NotTried => "not tried",
            };
            page.sentence(label, &format!("{}: {}", check.name, check.text));
            if let Some(remedy) = &check.remedy {
                page.sentence("", &format!("Remedy: {remedy}"));
            }
        }
        page.blank();
        page.heading(if self.can_collect {
            "This node can collect. `doctor --validate` checks the counts against known work."
        } else {
            "This node cannot collect until what failed is put right."
        });
    }
}

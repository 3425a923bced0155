//! Events are opened as perf opens them.

use super::*;
use crate::host::perf::Encoding;

fn only(plan: &Plan) -> Encoding {
    let counters = plan.cores.iter().flat_map(|core| &core.steady).chain(&plan.software);
    let [counter] = counters.collect::<Vec<_>>()[..] else { panic!("{plan:?}") };
    counter.encoding
}

#[test]
fn intels_fields_give_the_attributes_that_perf_opened_on_broadwell() {
    let Some(fixture) = Fixture::broadwell() else { return };
    let definitions = ["core", "uncore"].map(|part| {
        let text = reference(&format!("vendor/intel/BDX/events/broadwellx_{part}.json")).unwrap();
        serde_json::from_str::<serde_json::Value>(&text).unwrap()
    });
    let rows = reference("encodings/GENERATED-bdx-perf6.1-encodings.tsv").unwrap();
    let mut compared = 0;
    for row in rows.lines().skip(1) {
        let [name, pmu_type, config, config1] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let mut events = definitions.iter().flat_map(|file| file["Events"].as_array().unwrap());
        let spelling = match events.find(|event| event["EventName"] == name.to_uppercase()) {
            // perf replaces the codes of these with those of their twins on general counters.
            Some(event) if event["Counter"].as_str().unwrap().starts_with("Fixed") => continue,
            Some(event) => spell(event),
            None => name.to_owned(),
        };
        let plan = fixture.plan(&spelling);
        let mut opened: Vec<_> = plan.uncore.iter().map(|group| group.encodings[0]).collect();
        opened.extend(plan.cores.iter().map(|core| core.steady[0].encoding));
        let text = |e: &Encoding| format!("{} {:#x} {:#x}", e.pmu_type, e.config[0], e.config[1]);
        let opened: Vec<_> = opened.iter().map(text).collect();
        assert!(opened.contains(&format!("{pmu_type} {config} {config1}")), "{row}: {opened:?}");
        compared += 1;
    }
    assert!(compared >= 60, "{compared}");
}

fn spell(event: &serde_json::Value) -> String {
    let fields = [
        ("EventCode", "event"),
        ("UMask", "umask"),
        ("CounterMask", "cmask"),
        ("Invert", "inv"),
        ("EdgeDetect", "edge"),
        ("AnyThread", "any"),
        ("MSRValue", "offcore_rsp"),
    ];
    let terms = fields.iter().filter_map(|(key, term)| {
        Some(format!("{term}={}", event[key].as_str()?.split(',').next()?))
    });
    let pmu = event["Unit"].as_str().unwrap_or("cpu");
    format!("{pmu}/{}/", terms.collect::<Vec<_>>().join(","))
}

#[test]
fn an_uncore_event_is_opened_once_for_each_instance_and_socket() {
    let Some(fixture) = Fixture::broadwell() else { return };
    let host = fixture.machine.describe(&fixture.catalog);
    assert_eq!((host.cpus, host.sockets, host.smt), (40, 2, true));
    for event in ["cas_count_read", "uncore_imc/cas_count_read/", "imc/CAS_COUNT_READ/"] {
        let plan = fixture.plan(event);
        let opened = plan.uncore.iter().map(|g| (g.encodings[0].pmu_type, g.cpu, g.place.clone()));
        let expected = (17..=21).flat_map(|pmu_type| {
            [(pmu_type, 0, Place::Socket(0)), (pmu_type, 10, Place::Socket(1))]
        });
        assert_eq!(opened.collect::<Vec<_>>(), expected.collect::<Vec<_>>());
        let group = &plan.uncore[0].group;
        assert!(plan.uncore.iter().all(|other| other.group == *group));
        assert_eq!((group.pmu.as_str(), group.series[0].scale), ("uncore_imc", 64.0 / 1_048_576.0));
    }
    assert!(fixture.usage_error("cas_count_read:u").contains("drop the modifier"));
    assert!(fixture.usage_error("c6-residency").contains("cstate_core/c6-residency/"));
    assert_eq!(only(&fixture.plan("msr/aperf/")).pmu_type, 10);
    assert!(fixture.plan("cpu_thermal_margin").absent["cpu_thermal_margin"].contains("a level"));
}

#[test]
fn perfs_spellings_give_the_kernels_numbers() {
    let fixture =
        Fixture::new(SKYLAKE, &format!("{CORE} cpu/events/mem-stores:event=0xd0,umask=0x82"));
    for (event, pmu_type, config) in [
        ("faults", 1, 2),
        ("major-faults", 1, 6),
        ("software/config=5/", 1, 5),
        ("bus-cycles", 0, 6),
        ("L1-dcache-load-misses", 3, 0x1_0000),
        ("LLC-stores", 3, 0x102),
        ("dtlb-prefetch-misses", 3, 0x1_0203),
        ("branch-loads", 3, 5),
        ("r1a8", 4, 0x1a8),
        ("cpu/r0x1a8/", 4, 0x1a8),
        ("cpu/event=0x1a0,umask=30,edge/", 4, 0x1_0004_1ea0),
        ("mem-stores", 4, 0x82d0),
        ("cpu/mem-stores,umask=0x81/", 4, 0x81d0),
        ("Uops_Issued.Any", 4, 0x10e),
        ("cpu/cmask=1,uops_issued.any/", 4, 0x100_010e),
    ] {
        let plan = fixture.plan(event);
        assert_eq!((only(&plan).pmu_type, only(&plan).config[0]), (pmu_type, config), "{event}");
    }
}

#[test]
fn series_keep_the_names_that_were_typed() {
    let plan = Fixture::new(SKYLAKE, CORE).plan(
        "CYCLES:u,cpu/event=0xc4/k,cpu/event=0xc5,name='a,b'/u r1:uk,task-clock,cs,cpu-migrations",
    );
    let steady = &plan.cores[0].steady;
    assert_eq!(names(steady), ["CYCLES:u", "cpu/event=0xc4/k", "a,b", "r1:uk"]);
    let excluded = steady.iter().map(|c| (c.encoding.exclude_user, c.encoding.exclude_kernel));
    let expected = [(false, true), (true, false), (false, true), (false, false)];
    assert_eq!(excluded.collect::<Vec<_>>(), expected);
    let aliases = [("task-clock", "cpu-time"), ("cs", "context-switches")];
    assert_eq!(plan.sched_aliases, aliases.map(|(name, series)| (Series::counter(name), series)));
    assert!(plan.software.is_empty());
}

#[test]
fn a_tracepoint_is_found_and_no_mount_is_left() {
    if !rustix::process::geteuid().is_root() {
        return eprintln!("skipped: tracefs needs root");
    }
    let mounts = || fs::read_to_string("/proc/self/mounts").unwrap().matches("tracefs").count();
    let (before, fixture) = (mounts(), Fixture::new(UNKNOWN, ""));
    let encoding = only(&fixture.plan("sched:sched_switch"));
    assert!(encoding.pmu_type == 2 && encoding.builder().build().is_ok());
    let error = fixture.usage_error("sched:sched_swich");
    assert!(error.ends_with("did you mean \"sched:sched_switch\"?"), "{error}");
    assert_eq!(mounts(), before);
}

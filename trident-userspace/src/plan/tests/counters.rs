//! What goes into the default set, and how events share counters.

use super::*;

#[test]
fn without_a_pmu_only_page_faults_are_counted_and_one_line_says_so() {
    let plan = Fixture::new(SAPPHIRE_RAPIDS, "").plan("");
    assert_eq!(names(&plan.software), ["page-faults"]);
    assert_eq!(plan.absent.keys().collect::<Vec<_>>(), ["cycles", "instructions"]);
    assert_eq!(notes(&plan), ["no_pmu"]);
    assert!(plan.cores.is_empty() && plan.uncore.is_empty());
    assert!(plan.notes[0].text.len() <= 80);
}

#[test]
fn an_unknown_cpu_gets_generic_events() {
    let plan = Fixture::new(UNKNOWN, CORE).plan("");
    let generic = plan.cores[0].steady.iter().map(|c| (c.encoding.pmu_type, c.encoding.config[0]));
    assert_eq!(generic.collect::<Vec<_>>(), [0, 1, 4, 5, 2, 3].map(|config| (0, config)));
    assert_eq!(notes(&plan), ["unknown_cpu"]);
}

#[test]
fn events_that_need_the_same_counter_take_turns() {
    let fixture = Fixture::new(SAPPHIRE_RAPIDS, CORE);
    let events = "cycles,topdown.bad_spec_slots,topdown.br_mispredict_slots";
    assert_eq!(fixture.plan(events).cores[0].rotating.len(), 2);
    assert!(fixture.usage_error(&format!("{{{events}}}")).contains("split the group"));
    // Counter 0 is found for the last by moving the first on.
    let events = "mem_load_retired.l1_miss,mem_load_retired.l2_miss,topdown.bad_spec_slots";
    assert!(fixture.plan(events).cores[0].rotating.is_empty());
}

#[test]
fn spare_counters_stay_free_and_what_no_longer_fits_says_why() {
    // Six general counters, and one for cycles alone.
    let fixture = Fixture::new(NEOVERSE_N1, CORE);
    let sparing = |spare| fixture.try_plan("", &fixture.budget().sparing(spare)).unwrap();
    let taken = |spare| {
        let core = &sparing(spare).cores[0];
        core.steady.len() + core.rotating.iter().map(Vec::len).max().unwrap_or(0)
    };
    assert_eq!([0, 2, 5, 6].map(taken), [7, 5, 2, 1]);
    assert_eq!(sparing(2).absent, sparing(0).absent);
    assert!(sparing(6).absent["instructions"].contains("--spare-counters 6"));

    // Without a fixed counter, nothing is left to open.
    let fixture = Fixture::new(MILAN, CORE);
    assert!(fixture.try_plan("", &fixture.budget().sparing(6)).unwrap().cores.is_empty());
}

#[test]
fn with_intels_files_level_1_has_every_other_turn() {
    let mut fixture = Fixture::new(SKYLAKE, CORE);
    let plain = &fixture.plan("").cores[0];
    assert_eq!(plain.round, (0..plain.rotating.len()).collect::<Vec<_>>());

    let Some(_) = reference("vendor/intel/mapfile.csv") else { return };
    let folder = std::path::PathBuf::from(std::env::var_os("TRIDENT_REFERENCE").unwrap());
    let catalog = Catalog::builtin().with_perfmon(&folder.join("vendor/intel"), Some(SKYLAKE));
    fixture.catalog = catalog.unwrap();
    let core = &fixture.plan("").cores[0];
    assert!((0..core.rotating.len()).all(|group| core.round.contains(&group)));
    let counts = |group: &&usize| {
        names(&core.rotating[**group]).contains(&"IDQ_UOPS_NOT_DELIVERED.CORE".to_owned())
    };
    let turns = core.round.iter().filter(counts).count();
    assert!(core.rotating.len() > 8 && turns * 2 >= core.round.len(), "{:?}", core.round);
}

#[test]
fn braces_keep_events_together_beside_the_steady_ones() {
    let plan = Fixture::new(UNKNOWN, CORE).plan("r1,r2,{cycles,r3,r4,r5}:u,instructions,r1");
    let core = &plan.cores[0];
    assert_eq!(names(&core.steady), ["cycles:u", "instructions"]);
    let rotating: Vec<_> = core.rotating.iter().map(|group| names(group)).collect();
    assert_eq!(rotating, [vec!["r3:u", "r4:u", "r5:u", "r1"], vec!["r2"]]);
}

#[test]
fn each_kind_of_core_has_a_plan_from_its_own_table() {
    let big = CORE.replace("cpu/", "cpu_core/");
    let small = CORE.replace("cpu/", "cpu_atom/").replace("type:4", "type:7");
    let pmus = format!("{big} {small} cpu_core/cpus:0 cpu_atom/cpus:1");
    let plan = Fixture::new("GenuineIntel-6-97-2", &pmus).plan("");
    let [atom, core] = &plan.cores[..] else { panic!("{plan:?}") };
    assert_eq!((&atom.cpus, &core.cpus), (&Some(vec![1]), &Some(vec![0])));
    assert_eq!(names(&atom.steady[..3]), ["cycles", "instructions", "TOPDOWN_RETIRING.ALL"]);
    assert!(atom.steady.iter().all(|counter| counter.encoding.pmu_type == 7));
    assert!(names(&core.rotating.concat()).contains(&"UOPS_RETIRED.SLOTS".to_owned()));

    // Without a table, as perf opens it on a Raptor Lake whose PMUs have these types.
    let plan = Fixture::new(UNKNOWN, &pmus).plan("cycles");
    let configs = plan.cores.iter().map(|core| core.steady[0].encoding.config[0]);
    assert_eq!(configs.collect::<Vec<_>>(), [0x7_0000_0000, 0x4_0000_0000]);
}

#[test]
fn io_stacks_are_counted_apart_and_free_running_pmus_not_at_all() {
    let format = "event:config:0-7 umask:config:8-15 ch_mask:config:36-43 fc_mask:config:44-46";
    let pmus = ["uncore_iio_2", "uncore_iio_free_running_2"].map(|name| uncore(name, format));
    let plan = Fixture::new(SKYLAKE, &(pmus.concat() + CORE)).plan("");
    assert_eq!(plan.uncore.len(), 4, "eight events that fit only counters 0 and 1");
    assert!(plan.uncore.iter().all(|group| group.place == Place::Stack { socket: 0, stack: 2 }));
    // What Intel's EMON writes for MEM_WRITE.PART0, less the enable bit.
    let mut encodings = plan.uncore.iter().flat_map(|group| &group.encodings);
    assert!(encodings.any(|encoding| encoding.config[0] == 0x7010_0000_0183));
    assert_eq!(notes(&plan), ["no_uncore"]);
    assert!(plan.notes[0].text.contains("uncore_imc"));
    assert_eq!(plan.notes[0].text.matches("the module intel_uncore").count(), 1);
}

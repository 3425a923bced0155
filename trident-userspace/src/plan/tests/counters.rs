//! What goes into the default set, and how events share counters.

use std::collections::BTreeSet;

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
fn default_plans_fit_the_counters_with_smt_and_the_watchdog_on_and_off() {
    // General counters with SMT and without, fixed ones for cycles and instructions, and the events
    // of level 1 with SMT and without: from the vendors' manuals.
    for (cpu_id, general, fixed, events) in [
        (SKYLAKE, [4, 8], 2, [6, 4]),
        (SAPPHIRE_RAPIDS, [8, 8], 2, [5, 5]),
        (ZEN4, [6, 6], 0, [5, 5]),
        (NEOVERSE_N2, [6, 6], 1, [6, 6]),
    ] {
        for (smt, watchdog) in [(true, true), (true, false), (false, true), (false, false)] {
            let mut fixture = Fixture::new(cpu_id, CORE);
            (fixture.machine.topology.smt, fixture.machine.watchdog) = (smt, watchdog);
            let CorePlan { steady, rotating, .. } = &fixture.plan("").cores[0];
            let case = format!("{cpu_id}, SMT {smt}, watchdog {watchdog}");
            let room = general[usize::from(!smt)] + fixed - usize::from(watchdog);
            let wanted = events[usize::from(!smt)] + 2;

            assert_eq!(names(&steady[..2]), ["cycles", "instructions"], "{case}");
            let widest = rotating.iter().map(Vec::len).max().unwrap_or(0);
            assert!(steady.len() + widest <= room, "{case}");
            assert_eq!(rotating.len(), if wanted <= room { 0 } else { 2 }, "{case}");
            let all: BTreeSet<_> = rotating.iter().chain([steady]).flat_map(|g| names(g)).collect();
            assert_eq!(all.len(), wanted, "{case}");
        }
    }
}

#[test]
fn every_smaller_budget_still_counts_every_event() {
    let fixture = Fixture::new(ZEN4, CORE);
    let budgets = std::iter::successors(Some(fixture.budget()), Budget::smaller);
    let widths = budgets.map(|budget| {
        let CorePlan { steady, rotating, .. } = &fixture.try_plan("", &budget).unwrap().cores[0];
        assert_eq!(steady.len() + rotating.concat().len(), 7);
        steady.len() + rotating.iter().map(Vec::len).max().unwrap()
    });
    assert_eq!(widths.collect::<Vec<_>>(), [6, 5, 4, 3, 2, 1]);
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
    assert_eq!(names(&atom.steady), ["cycles", "instructions", "TOPDOWN_RETIRING.ALL"]);
    assert!(atom.steady.iter().all(|counter| counter.encoding.pmu_type == 7));
    assert_eq!(core.steady.len(), 7);

    // As perf opens it on a Raptor Lake whose PMUs have these types.
    let plan = Fixture::new("GenuineIntel-6-B7-1", &pmus).plan("cycles");
    let configs = plan.cores.iter().map(|core| core.steady[0].encoding.config[0]);
    assert_eq!(configs.collect::<Vec<_>>(), [0x7_0000_0000, 0x4_0000_0000]);
}

fn uncore(name: &str, format: &str) -> String {
    let fields = format.split(' ').map(|field| format!("{name}/format/{field}"));
    format!("{name}/type:20 {name}/cpumask:0 {} ", fields.collect::<Vec<_>>().join(" "))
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
}

#[test]
fn the_data_fabric_events_of_epyc_are_not_used_on_ryzen() {
    let pmus = uncore("amd_df", "event:config:0-7,32-37 umask:config:8-15,24-27") + CORE;
    let epyc = Fixture::new(ZEN4, &pmus).plan("");
    assert_eq!(epyc.uncore[0].encodings.len(), 16);
    assert_eq!(epyc.uncore[0].encodings[0].config[0], 0x8_0700_fe1f);
    assert!(Fixture::new("AuthenticAMD-25-61-2", &pmus).plan("").uncore.is_empty());
}

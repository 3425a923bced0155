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
    // The last event needs counter 0, so the first is moved to another.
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
fn level_1_has_two_turns_in_three_and_every_group_has_one_in_a_round() {
    let mut fixture = Fixture::new(SKYLAKE, CORE);
    (fixture.machine.topology.smt, fixture.machine.watchdog) = (true, true);
    let mut catalogs = vec![Catalog::builtin()];
    if reference("vendor/intel/mapfile.csv").is_some() {
        let folder = std::path::PathBuf::from(std::env::var_os("TRIDENT_REFERENCE").unwrap());
        let intel = folder.join("vendor/intel");
        catalogs.push(Catalog::builtin().with_perfmon(&intel, Some(SKYLAKE)).unwrap());
    }
    // Intel's formulas for a thread whose core is shared.
    let level_1 = "IDQ_UOPS_NOT_DELIVERED.CORE UOPS_ISSUED.ANY UOPS_RETIRED.RETIRE_SLOTS \
        INT_MISC.RECOVERY_CYCLES CPU_CLK_UNHALTED.ONE_THREAD_ACTIVE CPU_CLK_UNHALTED.REF_XCLK";
    for catalog in catalogs {
        fixture.catalog = catalog;
        let core = &fixture.try_plan("", &fixture.budget().sparing(1)).unwrap().cores[0];
        for cpu in 0..6 {
            let mut order = Turns::new(core, cpu);
            let turns: Vec<_> = (0..=order.round())
                .map(|_| names(&core.rotating[order.next(usize::MAX)]))
                .collect();
            assert!(core.rotating.iter().all(|group| turns.contains(&names(group))));
            // Two counters are left, so level 1's six events take three turns.
            for five in turns.windows(5).map(<[_]>::concat) {
                assert!(
                    level_1.split(' ').all(|event| five.iter().any(|counted| counted == event))
                );
            }
        }
    }
}

#[test]
fn a_new_job_meets_level_1_before_any_other_group() {
    let fixture = Fixture::new(ZEN4, CORE);
    let core = &fixture.try_plan("", &fixture.budget().sparing(3)).unwrap().cores[0];
    assert_eq!(core.leading, 5, "one counter is left for the five shares' events");
    for earlier in 0..3 {
        let mut turns = Turns::new(core, 0);
        (0..earlier).for_each(|_| _ = turns.next(usize::MAX));
        let mut first: Vec<_> = (0..5).map(|had| turns.next(had)).collect();
        first.sort_unstable();
        assert_eq!(first, [0, 1, 2, 3, 4]);
    }
}

#[test]
fn only_level_1_takes_the_counter_of_instructions() {
    let mut fixture = Fixture::new(ZEN4, CORE);
    fixture.machine.watchdog = true;
    let sparing = |spare| fixture.try_plan("", &fixture.budget().sparing(spare)).unwrap();
    // The count of floating-point operations needs two of the three that are left.
    assert_eq!(names(&sparing(2).cores[0].steady), ["cycles", "instructions"]);
    assert!(sparing(2).absent["fp_ret_sse_avx_ops.all"].contains("--spare-counters 2"));
    assert!(!sparing(1).absent.contains_key("fp_ret_sse_avx_ops.all"));

    let core = &sparing(3).cores[0];
    assert_eq!(names(&core.steady), ["cycles"]);
    assert!(names(&core.rotating[..core.leading].concat()).contains(&"instructions".to_owned()));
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
fn pcie_stacks_are_counted_apart_and_free_running_pmus_not_at_all() {
    let format = "event:config:0-7 umask:config:8-15 ch_mask:config:36-43 fc_mask:config:44-46";
    let pmus = ["uncore_iio_2", "uncore_iio_free_running_2"].map(|name| uncore(name, format));
    let plan = Fixture::new(SKYLAKE, &(pmus.concat() + CORE)).plan("");
    assert_eq!(plan.uncore.len(), 1, "both events fit counters 0 and 1");
    assert!(
        plan.uncore.iter().all(|group| group.place == Place::PcieStack { socket: 0, stack: 2 })
    );
    // What Intel's EMON writes for MEM_WRITE.PART0, less the enable bit, for perf iostat's 4 parts.
    let mut encodings = plan.uncore.iter().flat_map(|group| &group.encodings);
    assert!(encodings.any(|encoding| encoding.config[0] == 0x70f0_0000_0183));
    assert_eq!(notes(&plan), ["no_uncore"]);
    assert!(plan.notes[0].text.contains("uncore_imc"));
    assert_eq!(plan.notes[0].text.matches("the module intel_uncore").count(), 1);
}

#[test]
fn amds_count_of_floating_point_operations_takes_two_counters_however_it_is_spelled() {
    let fixture = Fixture::new(ZEN4, CORE);
    for flops in ["fp_ret_sse_avx_ops.all", "r1f03", "cpu/event=3,umask=1/"] {
        assert!(fixture.plan(&format!("{flops},r4,r5,r6,r7")).cores[0].rotating.is_empty());
        assert_eq!(fixture.plan(&format!("{flops},r4,r5,r6,r7,r8")).cores[0].rotating.len(), 2);
    }
    // These events also have a 3 in the lowest byte of `config`.
    let others = fixture.plan("dTLB-loads,cache-misses,r100000003,r4,r5,r6");
    assert!(others.cores[0].rotating.is_empty());
}

#[test]
fn the_data_fabric_events_of_epyc_are_not_used_on_ryzen() {
    let pmus = uncore("amd_df", "event:config:0-7,32-37 umask:config:8-15,24-27") + CORE;
    let epyc = Fixture::new(ZEN4, &pmus).plan("");
    let mut encodings = epyc.uncore.iter().flat_map(|group| &group.encodings);
    assert!(encodings.any(|encoding| encoding.config[0] == 0x8_0f00_fe1f));
    for ryzen in ["23-71-0", "25-21-0", "25-61-2", "26-44-0"] {
        assert!(Fixture::new(&format!("AuthenticAMD-{ryzen}"), &pmus).plan("").uncore.is_empty());
    }
}

#[test]
fn milans_eight_channels_are_counted_once_in_each_socket_however_many_nodes_it_has() {
    let pmus = uncore("amd_df", "event:config:0-7,32-35,59-60 umask:config:8-15") + CORE;
    let package = |cpu| format!("system/cpu/cpu{cpu}/topology/physical_package_id:{}", cpu / 4);
    let packages: Vec<_> = (0..8).map(package).collect();
    for cpumask in ["amd_df/cpumask:0,4", "amd_df/cpumask:0-7"] {
        let files = pmus.split_whitespace().chain(packages.iter().map(String::as_str));
        let plan =
            Fixture::of_files(MILAN, files.chain([cpumask, "system/cpu/online:0-7"])).plan("");
        let opened = plan.uncore.iter().map(|group| (group.cpu, group.encodings.len()));
        assert_eq!(opened.collect::<Vec<_>>(), [(0, 4), (4, 4), (0, 4), (4, 4)]);
    }
}

#[test]
fn an_event_that_an_arm_pmu_does_not_implement_is_absent_and_not_zero() {
    let plan = |more: &str, events: &str| {
        // What QEMU lists; its stall events stay 0.
        let listed = "cpu_cycles inst_retired stall_frontend stall_backend".split(' ');
        let files =
            listed.chain(more.split_whitespace()).map(|name| format!(" cpu/events/{name}:"));
        Fixture::new(NEOVERSE_N1, &(CORE.to_owned() + &files.collect::<String>())).plan(events)
    };
    let emulated = plan("", "");
    assert_eq!(names(&emulated.cores[0].steady), ["cycles", "instructions"]);
    assert!(emulated.cores[0].rotating.is_empty() && emulated.notes.is_empty());

    let events = "stall_backend,ase_spec,br_retired,remote_access";
    assert_eq!(plan("", events).absent.len(), 4);
    let real = plan("inst_spec br_retired", events);
    assert_eq!(real.absent.keys().collect::<Vec<_>>(), ["remote_access"]);
}

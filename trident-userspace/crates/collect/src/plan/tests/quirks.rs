//! What AMD's and Arm's PMUs demand.

use super::*;

#[test]
fn amds_count_of_floating_point_operations_takes_two_counters_however_it_is_spelled() {
    let fixture = Fixture::new(ZEN4, CORE);
    for flops in ["fp_ret_sse_avx_ops.all", "r1f03", "cpu/event=3,umask=1/"] {
        assert!(fixture.plan(&format!("{flops},r4,r5,r6,r7")).cores[0].rotating.is_empty());
        assert_eq!(fixture.plan(&format!("{flops},r4,r5,r6,r7,r8")).cores[0].rotating.len(), 2);
    }
    // These events also have a 3 in the lowest byte of `config`.
    assert!(
        fixture.plan("dTLB-loads,cache-misses,r100000003,r4,r5,r6").cores[0].rotating.is_empty()
    );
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

//! The encoder against libpfm4, whose tables were written apart from perf's and the vendors' files.

use std::path::Path;
use std::process::Command;

use super::*;

/// Debian ships libpfm4's own program for this only as source.
const PROGRAM: &str = "/usr/share/doc/libpfm4-dev/examples/check_events.c";
/// The bits for user and kernel mode, interrupt and enable, which the kernel sets itself.
const CONTROL: u64 = 0x53_0000;

/// Each row has a vendor's name for an event, then libpfm4's name, or its names for the parts.
/// Of several rows for one event, the first that libpfm4 knows is used.
const NAMES: &str = "
    FP_ARITH_INST_RETIRED.SCALAR FP_ARITH_INST_RETIRED:SCALAR_SINGLE FP_ARITH_INST_RETIRED:SCALAR_DOUBLE
    FP_ARITH_INST_RETIRED.4_FLOPS FP_ARITH_INST_RETIRED:128B_PACKED_SINGLE FP_ARITH_INST_RETIRED:256B_PACKED_DOUBLE
    FP_ARITH_INST_RETIRED.8_FLOPS FP_ARITH_INST_RETIRED:256B_PACKED_SINGLE FP_ARITH_INST_RETIRED:512B_PACKED_DOUBLE
    FP_ARITH_INST_RETIRED.256B_SINGLE_512B_DOUBLE FP_ARITH_INST_RETIRED:256B_PACKED_SINGLE FP_ARITH_INST_RETIRED:512B_PACKED_DOUBLE
    IDQ_UOPS_NOT_DELIVERED.CYCLES_0_UOPS_DELIV.CORE IDQ_UOPS_NOT_DELIVERED:CYCLES_0_UOPS_DELIV_CORE
    IDQ_BUBBLES.CYCLES_0_UOPS_DELIV.CORE IDQ_UOPS_NOT_DELIVERED:CYCLES_0_UOPS_DELIV_CORE
    IDQ_BUBBLES.CORE IDQ_UOPS_NOT_DELIVERED:CORE
    LONGEST_LAT_CACHE.REFERENCE LONGEST_LAT_CACHE:REFERENCES
    l1_data_cache_fills_from_memory ANY_DATA_CACHE_FILLS_FROM_SYSTEM:MEM_IO_LCL:MEM_IO_RMT
    ls_any_fills_from_sys.mem_io_remote ANY_DATA_CACHE_FILLS_FROM_SYSTEM:MEM_IO_RMT
    ls_refills_from_sys.ls_mabresp_lcl_dram DATA_CACHE_REFILLS_FROM_SYSTEM:LS_MABRESP_LCL_DRAM
    l2_cache_req_stat.ic_dc_miss_in_l2 CORE_TO_L2_CACHEABLE_REQUEST_ACCESS_STATUS:LS_RD_BLK_C:IC_FILL_MISS
    de_dis_uop_queue_empty_di0 UOPS_QUEUE_EMPTY
    resyncs_or_nc_redirects RESYNCS
    de_src_op_disp.all OPS_SOURCE_DISPATCHED_FROM_DECODER:DECODER:OPCACHE:LOOP_BUFFER
    uops_dispatched UOPS_DISPATCHED_FROM_DECODER:DECODER_DISPATCHED:OPCACHE_DISPATCHED
    cycles CYCLES_NOT_IN_HALT
    instructions RETIRED_INSTRUCTIONS
    ex_ret_ops RETIRED_OPS
    ex_ret_ops RETIRED_UOPS
    ex_ret_brn RETIRED_BRANCH_INSTRUCTIONS
    ex_ret_brn_misp RETIRED_BRANCH_INSTRUCTIONS_MISPREDICTED
    ex_ret_ucode_ops RETIRED_UCODE_OPS
    ex_no_retire.not_complete CYCLES_NO_RETIRE:NOT_COMPLETE_LOAD_AND_ALU
    ex_no_retire.load_not_complete CYCLES_NO_RETIRE:NOT_COMPLETE_MISSING_LOAD
    de_no_dispatch_per_slot.no_ops_from_frontend DISPATCH_STALLS_1:FE_NO_OPS
    de_no_dispatch_per_slot.backend_stalls DISPATCH_STALLS_1:BE_STALLS
    de_no_dispatch_per_slot.smt_contention DISPATCH_STALLS_1:SMT_CONTENTION
    frontend_empty_cycles DISPATCH_STALLS_1:FE_NO_OPS:c=6
    ls_any_fills_from_sys.dram_io_far ANY_DATA_CACHE_FILLS_FROM_SYSTEM:DRAM_IO_FAR
    ls_any_fills_from_sys.dram_io_all ANY_DATA_CACHE_FILLS_FROM_SYSTEM:DRAM_IO_FAR:DRAM_IO_NEAR
    ls_refills_from_sys.ls_mabresp_rmt_dram DATA_CACHE_REFILLS_FROM_SYSTEM:LS_MABRESP_RMT_DRAM";

/// `None` if libpfm4 has no such event.
fn encode(program: &Path, pmu: &str, event: &str) -> Option<u64> {
    let output = Command::new(program).env("LIBPFM_FORCE_PMU", pmu).arg(event).output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let code = text.split_once("Codes")?.1.split_whitespace().nth(1)?;
    Some(u64::from_str_radix(&code[2..], 16).unwrap() & !CONTROL)
}

#[test]
fn the_tables_core_events_are_encoded_as_libpfm4_encodes_them() {
    if !Path::new(PROGRAM).exists() {
        return eprintln!("skipped: {PROGRAM} is missing; install libpfm4-dev");
    }
    let folder = TempDir::new().unwrap();
    fs::create_dir(folder.path().join("perfmon")).unwrap();
    // The package leaves this header out.
    fs::write(folder.path().join("perfmon/err.h"), "#include <err.h>\n").unwrap();
    let build = Command::new("cc").args(["-I.", PROGRAM, "-lpfm"]).current_dir(&folder).status();
    assert!(build.unwrap().success());
    let program = folder.path().join("a.out");

    let mut differences = Vec::new();
    for (cpu_id, pmu, at_least) in [
        ("GenuineIntel-6-3F-2", "hsw_ep", 29),
        ("GenuineIntel-6-4F-1", "bdw_ep", 29),
        ("GenuineIntel-6-5E-3", "skl", 34),
        (SKYLAKE, "skx", 39),
        ("GenuineIntel-6-55-7", "clx", 39),
        ("GenuineIntel-6-7E-5", "icl", 40),
        ("GenuineIntel-6-6A-6", "icx", 42),
        (SAPPHIRE_RAPIDS, "spr", 37),
        ("AuthenticAMD-23-31-0", "amd64_fam17h_zen2", 10),
        (MILAN, "amd64_fam19h_zen3", 9),
        (ZEN4, "amd64_fam19h_zen4", 17),
    ] {
        let fixture = Fixture::new(cpu_id, CORE);
        let table = fixture.catalog.table(fixture.catalog.identify(cpu_id));
        let mut compared = 0;
        // libpfm4 has codes of its own for the fixed counters.
        for event in table.events.iter().filter(|e| e.pmu.is_none() && e.fixed.is_none()) {
            let name = event.name.as_str();
            let renamed =
                NAMES.lines().filter_map(|row| row.trim().strip_prefix(name)?.strip_prefix(' '));
            let sum = |parts: &str| {
                parts.split(' ').try_fold(0, |sum, part| Some(sum | encode(&program, pmu, part)?))
            };
            let Some(theirs) = renamed.chain([name]).find_map(sum) else { continue };
            let ours = fixture.plan(&event.name).cores[0].steady[0].encoding.config[0];
            // libpfm4 4.13 gives these the fixed counter's code 0; Intel's files say 0xa4.
            let theirs = if name.starts_with("TOPDOWN.") { theirs | 0xa4 } else { theirs };
            if ours != theirs {
                differences.push(format!("{pmu} {name}: {ours:#x}, not {theirs:#x}"));
            }
            compared += 1;
        }
        assert!(compared >= at_least, "{pmu}: {compared}");
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

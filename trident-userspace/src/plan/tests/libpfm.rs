//! The encoder against libpfm4, whose tables were written apart from perf's and the vendors' files.

use std::{path::Path, process::Command};

use super::*;

/// Debian ships libpfm4's own program for this only as source.
const PROGRAM: &str = "/usr/share/doc/libpfm4-dev/examples/check_events.c";
/// The bits for user and kernel mode, interrupt and enable, which the kernel sets itself.
const CONTROL: u64 = 0x53_0000;

/// AMD's events, as libpfm4 names them. It knows Intel's by Intel's names.
const AMD_NAMES: [(&str, &str); 15] = [
    ("cycles", "CYCLES_NOT_IN_HALT"),
    ("instructions", "RETIRED_INSTRUCTIONS"),
    ("ex_ret_ops", "RETIRED_OPS"),
    ("ex_ret_brn", "RETIRED_BRANCH_INSTRUCTIONS"),
    ("ex_ret_brn_misp", "RETIRED_BRANCH_INSTRUCTIONS_MISPREDICTED"),
    ("ex_ret_ucode_ops", "RETIRED_UCODE_OPS"),
    ("ex_no_retire.not_complete", "CYCLES_NO_RETIRE:NOT_COMPLETE_LOAD_AND_ALU"),
    ("ex_no_retire.load_not_complete", "CYCLES_NO_RETIRE:NOT_COMPLETE_MISSING_LOAD"),
    ("de_no_dispatch_per_slot.no_ops_from_frontend", "DISPATCH_STALLS_1:FE_NO_OPS"),
    ("de_no_dispatch_per_slot.backend_stalls", "DISPATCH_STALLS_1:BE_STALLS"),
    ("de_no_dispatch_per_slot.smt_contention", "DISPATCH_STALLS_1:SMT_CONTENTION"),
    ("frontend_empty_cycles", "DISPATCH_STALLS_1:FE_NO_OPS:c=6"),
    ("ls_any_fills_from_sys.dram_io_far", "ANY_DATA_CACHE_FILLS_FROM_SYSTEM:DRAM_IO_FAR"),
    (
        "ls_any_fills_from_sys.dram_io_all",
        "ANY_DATA_CACHE_FILLS_FROM_SYSTEM:DRAM_IO_FAR:DRAM_IO_NEAR",
    ),
    (
        "ls_refills_from_sys.ls_mabresp_rmt_dram",
        "DATA_CACHE_REFILLS_FROM_SYSTEM:LS_MABRESP_RMT_DRAM",
    ),
];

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
        ("GenuineIntel-6-3F-2", "hsw_ep", 15),
        ("GenuineIntel-6-4F-1", "bdw_ep", 15),
        (SKYLAKE, "skx", 15),
        ("GenuineIntel-6-55-7", "clx", 15),
        ("GenuineIntel-6-6A-6", "icx", 15),
        (SAPPHIRE_RAPIDS, "spr", 15),
        ("AuthenticAMD-23-31-0", "amd64_fam17h_zen2", 5),
        (MILAN, "amd64_fam19h_zen3", 5),
        (ZEN4, "amd64_fam19h_zen4", 13),
    ] {
        let fixture = Fixture::new(cpu_id, CORE);
        let table = fixture.catalog.table(fixture.catalog.identify(cpu_id));
        let mut compared = 0;
        // libpfm4 has codes of its own for the fixed counters.
        for event in table.events.iter().filter(|e| e.pmu.is_none() && e.fixed.is_none()) {
            let renamed = AMD_NAMES.iter().find(|(ours, _)| *ours == event.name);
            let name = renamed.map_or(event.name.as_str(), |(_, theirs)| theirs);
            let Some(theirs) = encode(&program, pmu, name) else { continue };
            let ours = fixture.plan(&event.name).cores[0].steady[0].encoding.config[0];
            // libpfm4 4.13 gives these the fixed counter's event code 0, where Intel's files say 0xa4.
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

use std::collections::HashSet;
use std::fmt::Write;
use std::fs;
use std::sync::Arc;

use serde_json::{Value, json};
use trident_core::catalog::Catalog;
use trident_core::model::Host;

use super::counts::Counts;
use super::judge::{Status, judge};
use super::saved::{Saved, SavedKernel};
use super::{Kernel, Listing, kernels};

/// The columns of the table in `docs/cpus.md`, and the metrics of each.
const COLUMNS: [(&str, &str); 11] = [
    ("IPC", "ipc"),
    ("Level 1", "frontend_bound bad_speculation retiring backend_bound"),
    ("Level 2", LEVEL_2),
    ("Ports", "arithmetic_port_utilization memory_port_utilization"),
    ("Branches", "branch_miss_ratio branch_misses_per_kilo_instruction"),
    ("Caches", CACHES),
    ("Floating point", "flops_per_second vector_share"),
    ("Memory", MEMORY),
    ("DRAM pages", "dram_page_hit dram_page_empty dram_page_miss"),
    ("NUMA", "remote_memory_share memory_remote_share"),
    ("PCIe", "pcie_read_bytes_per_second pcie_write_bytes_per_second"),
];
const LEVEL_2: &str = "fetch_latency fetch_bandwidth branch_mispredicts machine_clears \
    light_operations heavy_operations memory_bound core_bound";
const CACHES: &str = "l1_misses_per_kilo_instruction l2_misses_per_kilo_instruction \
    last_level_misses_per_kilo_instruction";
const MEMORY: &str =
    "memory_read_bytes_per_second memory_write_bytes_per_second memory_total_bytes_per_second";
const MARKS: [(Option<&str>, &str); 4] =
    [(Some("recording"), "R"), (Some("emulated"), "E"), (Some("vendor"), "V"), (None, "–")];

#[test]
fn the_manual_says_what_each_table_rests_on() {
    let catalog = Catalog::builtin();
    let titles = COLUMNS.map(|(title, _)| title).join(" | ");
    let mut text = format!("| Model | {titles} |\n|{}\n", "---|".repeat(COLUMNS.len() + 1));
    for (model, cpu_id) in catalog.examples() {
        assert_eq!(catalog.identify(&cpu_id), Some(model));
        let listing = Listing::of(&catalog, &cpu_id, false, true).unwrap();
        assert!(listing.groups.len() > 1, "{model} has no hardware group");
        let cell = |(_, names): (_, &str)| {
            let metrics = listing.tables[0].metrics.iter();
            let metrics = metrics.filter(|metric| names.split(' ').any(|name| name == metric.name));
            let bases: HashSet<_> = metrics.map(|metric| metric.basis).collect();
            let marks = MARKS.into_iter().filter(|(basis, _)| bases.contains(basis));
            marks.map(|(_, mark)| mark).collect::<Vec<_>>().join("/")
        };
        writeln!(text, "| `{model}` | {} |", COLUMNS.map(cell).join(" | ")).unwrap();
    }
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/cpus.md"));
    assert!(manual.unwrap().contains(&format!("\n\n{text}\n")), "docs/cpus.md needs:\n{text}");
}

#[test]
fn the_chase_visits_every_line_before_it_repeats() {
    let links = kernels::cycle(4096);
    let visits = std::iter::successors(Some(0), |at| Some(links[*at])).take(4096);
    assert_eq!(visits.collect::<HashSet<_>>().len(), 4096);
}

#[test]
fn the_random_branches_follow_marsaglia_s_generator() {
    // The first number that his paper's xor64 gives from its seed.
    assert_eq!(sys::branch_at_random(88_172_645_463_325_252, 1), 8_748_534_153_485_358_512);
}

#[test]
fn a_figure_passes_fails_or_is_not_measurable() {
    let catalog = Arc::new(Catalog::builtin());
    let statuses = |model: &str, kernel, thread: Value, (uncore, node): (&str, Value)| {
        let group =
            |pmu, counts| json!([{"pmu": pmu, "span_ns": 9, "counted_ns": 9, "counts": counts}]);
        let counts = json!({"done": 64_000, "seconds": 2, "thread": group("cpu", thread),
                            "node": group(uncore, node)});
        let counts: Counts = serde_json::from_value(counts).unwrap();
        let host = Host { model: Some(model.into()), sockets: 1, ..Host::default() };
        let checks = judge(kernel, &counts, &host, &catalog);
        checks.iter().map(|check| check.outcome.status).collect::<Vec<_>>()
    };
    // Every other branch is mispredicted, but the core reports almost no wasted slots.
    let thread = json!({"cycles": 900_000, "instructions": 640_000, "ex_ret_brn_misp": 32_000,
                        "ex_ret_ops": 640_000, "de_src_op_disp.all": 650_000});
    let found = statuses("amdzen4", Kernel::Branches, thread, ("amd_umc", json!({})));
    assert_eq!(found, [Status::Pass, Status::Fail]);
    // The 1,000 lines that were written are counted twice.
    let node = ("amd_umc", json!({"umc_cas_cmd.rd": 1000, "umc_cas_cmd.wr": 2000}));
    let expected = [Status::Pass, Status::Fail, Status::NotMeasurable];
    assert_eq!(statuses("amdzen4", Kernel::Copy, json!({}), node), expected);
    // Reads and writes together, and then with half of the traffic missing.
    for (lines, status) in [(250, Status::Pass), (125, Status::Fail)] {
        let channels = (0..8).map(|at| (format!("dram_channel_data_controller_{at}"), lines));
        let node = ("amd_df", channels.collect());
        assert_eq!(statuses("amdzen3", Kernel::Copy, json!({}), node)[0], status);
    }
}

#[test]
fn a_saved_validation_does_not_name_the_host_even_in_its_kernels_release() {
    let saved = |kernel: &str| {
        let (name, boot_id) = ("node17.example.org".into(), "0b5e55ed".into());
        let stacks = [("socket0:stack1".into(), vec!["enx0a1b2c".into()])].into();
        let host =
            Host { name, boot_id, kernel: kernel.into(), pcie_stacks: stacks, ..Host::default() };
        serde_json::to_string(&Saved::new(&host, true)).unwrap()
    };
    assert!(saved("5.14.0-427.el9").contains(r#""5.14.0-427.el9""#));
    let text = saved("6.1.7-node17");
    assert!(text.contains(r#""6.1.7""#), "{text}");
    for secret in ["node17", "example", "0b5e55ed", "enx"] {
        assert!(!text.contains(secret), "{text}");
    }
}

/// To add a machine, put the file of `doctor --validate --output` into `tests/validations`, whose
/// README says more.
#[test]
fn saved_validations_get_the_same_results_from_todays_tables() {
    let catalog = Arc::new(Catalog::builtin());
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/validations"));
    let paths = folder.unwrap().map(|entry| entry.unwrap().path());
    let mut passed = 0;
    for path in paths.filter(|path| path.extension().is_some_and(|end| end == "json")) {
        let Saved { cpu, kernels, .. } = serde_json::from_slice(&fs::read(&path).unwrap())
            .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let host = Host {
            model: catalog.identify(&cpu.id).map(str::to_owned),
            cpu_id: cpu.id,
            cpus: cpu.cpus,
            sockets: cpu.sockets,
            smt: cpu.smt,
            constants: cpu.constants,
            ..Host::default()
        };
        for SavedKernel { kernel, checks, counts } in kernels {
            let today = judge(kernel, &counts, &host, &catalog);
            for saved in checks {
                let now =
                    today.iter().map(|check| &check.outcome).find(|check| check.name == saved.name);
                assert_eq!(
                    now.map(|check| check.status),
                    Some(saved.status),
                    "{}: {} of {kernel:?} was {:?}, and is now {:?}",
                    path.display(),
                    saved.name,
                    saved.measured,
                    now.and_then(|check| check.measured),
                );
                passed += usize::from(saved.status == Status::Pass);
            }
        }
    }
    assert!(passed > 0, "no file has a check that passed");
}

//! `doctor` and `list`.

use std::process::Command;

use serde_json::Value;
use trident_tests::{Folder, Process, require_reference, require_root, succeed, trident};

use crate::confined;

#[track_caller]
fn json(command: &mut Command, status: i32) -> Value {
    serde_json::from_str(&Process::run(command).expect_status(status).stdout).unwrap()
}

#[track_caller]
fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|entry| entry["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list}"))
}

#[test]
fn a_node_that_can_collect_is_well_with_or_without_a_pmu() {
    require_root!();
    let found = json(&mut trident("doctor --format json"), 0);
    assert_eq!(found["can_collect"], true);
    assert_eq!(named(&found["checks"], "programs")["status"], "ok");
    let pmu = named(&found["checks"], "pmu");
    assert!(pmu["status"] == "ok" || pmu["remedy"].is_string(), "{pmu}");
}

#[test]
fn without_root_it_still_reports_and_says_to_use_sudo() {
    require_root!();
    let folder = confined::public_copy();
    let nobody = |words| confined::as_nobody(&folder, words);
    let checks = &json(&mut nobody("doctor --format json"), 1)["checks"];
    assert!(named(checks, "privilege")["remedy"].as_str().unwrap().contains("sudo"));
    assert_eq!(named(checks, "btf")["status"], "ok");
    assert_eq!(named(checks, "programs")["status"], "not_tried");
    Process::run(&mut nobody("doctor --validate")).expect_error(1, "sudo");
    assert_eq!(json(&mut nobody("list --cpu amdzen4 --format json"), 0)["model"], "amdzen4");
}

#[test]
fn what_keeps_a_node_from_collecting_fails_with_its_remedy() {
    require_root!();
    for (setup, check, remedy) in [
        ("mount -t tmpfs none /sys/kernel/btf", "btf", "CONFIG_DEBUG_INFO_BTF"),
        ("ulimit -n 32", "descriptors", "ulimit"),
        ("mount --bind /dev/null /sys/kernel/btf/vmlinux", "programs", "BTF"),
    ] {
        let found = json(&mut confined::after(setup, &trident("doctor --format json")), 1);
        let check = named(&found["checks"], check);
        assert!(check["status"] == "failed" && check.to_string().contains(remedy), "{check}");
    }
}

#[test]
fn validation_confirms_the_software_counts() {
    require_root!();
    let found = json(&mut trident("doctor --validate faults,cpu-time --format json"), 0);
    for name in ["page_faults", "cpu_seconds"] {
        assert_eq!(named(&found["checks"], name)["status"], "pass", "{found}");
    }
}

#[test]
fn a_saved_validation_has_the_counts_and_no_names_and_replaces_no_file() {
    require_root!();
    let folder = Folder::new();
    let path = folder.path("saved.json");
    let mut doctor = trident("doctor --validate faults --format json --output");
    let printed = json(doctor.arg(&path), 0);
    let text = std::fs::read_to_string(&path).unwrap();
    let saved: Value = serde_json::from_str(&text).unwrap();
    let faults = &saved["kernels"][0];
    assert_eq!(faults["checks"][0]["status"], "pass");
    let groups = faults["thread"].as_array().unwrap();
    let counted = groups.iter().find_map(|group| group["counts"]["page-faults"].as_f64());
    assert_eq!(Value::from(counted.unwrap()), printed["checks"][0]["measured"]);
    assert!(saved["version"].is_string() && saved["cpu"]["watchdog"].is_boolean(), "{text}");

    let setting = |name| std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap();
    let words: Vec<_> = text.split(['"', ' ']).collect();
    for secret in [setting("hostname").trim(), setting("random/boot_id").trim(), "root"] {
        assert!(!words.contains(&secret), "{secret} is in {text}");
    }
    assert!(!words.iter().any(|word| word.starts_with('/')), "a path is in {text}");

    let refused = Process::run(&mut doctor).expect_status(1);
    assert!(refused.stderr.contains("exists") && refused.stdout.is_empty(), "{}", refused.stderr);
    assert_eq!(std::fs::read_to_string(&path).unwrap(), text);
    Process::run(trident("doctor --output").arg(&path)).expect_status(2);
}

#[test]
fn a_model_is_listed_without_its_hardware() {
    let found = json(&mut trident("list --cpu SapphireRapids --format json"), 0);
    let table = &found["tables"][0];
    let slots = named(&table["events"], "TOPDOWN.SLOTS_P");
    assert_eq!(slots["encoding"], "cpu/event=0xa4,umask=0x1/");
    for key in ["about", "formula", "basis"] {
        assert!(named(&table["metrics"], "retiring")[key].is_string(), "{key}");
    }
    assert!(named(&table["metrics"], "smt_contention")["not_measured"].is_string());
    let groups = found["groups"].to_string();
    assert!(groups.contains("UOPS_RETIRED.SLOTS") && groups.contains("uncore_imc"), "{groups}");
    let text = succeed(&mut trident("list --cpu sapphirerapids"));
    assert!(text.contains("Rests on") && text.lines().all(|line| line.chars().count() <= 80));
}

#[test]
fn a_wrong_model_or_folder_is_wrong_usage_with_the_remedy() {
    for (words, remedy) in [
        ("list --cpu zen4", "skylakex"),
        ("list --perfmon /", "intel/perfmon"),
        ("--perfmon / -- true", "intel/perfmon"),
    ] {
        Process::run(&mut trident(words)).expect_error(2, remedy);
    }
}

#[test]
fn intels_files_add_level_3_to_the_planned_groups() {
    let reference = require_reference!();
    let mut list = trident("list --cpu sapphirerapids --format json --perfmon");
    let found = json(list.arg(reference.join("vendor/intel")), 0);
    assert!(found["groups"].to_string().contains("ICACHE_TAG.STALLS"), "{}", found["groups"]);
}

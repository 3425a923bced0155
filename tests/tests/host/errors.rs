//! Each failure gives its cause and its remedy.

use std::fs;
use std::process::Command;

use tempfile::NamedTempFile;
use trident_tests::{Process, Run, figure, require_root, succeed, trident};

use crate::confined;

const BRIEF_RUN: &str = "--all --format json -d 100ms";

/// Checks that the command fails with `status`, and that its message has a word of each list.
#[track_caller]
fn fails(command: &mut Command, status: i32, lists: &[&[&str]]) {
    let ended = Process::run(command).expect_status(status);
    figure!("{}", ended.stderr.trim_end());
    assert_eq!(ended.stdout, "");
    for words in lists {
        assert!(words.iter().any(|word| ended.stderr.contains(word)), "none of {words:?}");
    }
}

#[test]
fn without_privilege_it_says_to_use_sudo() {
    require_root!();
    let folder = confined::public_copy();
    let mut command = confined::as_nobody(&folder, "--all");
    fails(&mut command, 1, &[&["root", "CAP_", "privilege"], &["sudo"]]);
}

#[test]
fn root_without_capabilities_is_told_which_it_lacks() {
    require_root!();
    let outer = ["setpriv", "--bounding-set=-bpf,-perfmon,-sys_admin"];
    fails(&mut confined::under(&outer, &trident(BRIEF_RUN)), 1, &[&["CAP_BPF", "CAP_SYS_ADMIN"]]);
}

#[test]
fn without_btf_it_names_the_kernel_option() {
    require_root!();
    let mut command = confined::after("mount -t tmpfs none /sys/kernel/btf", &trident(BRIEF_RUN));
    fails(&mut command, 1, &[&["/sys/kernel/btf/vmlinux", "BTF"], &["CONFIG_DEBUG_INFO_BTF"]]);
}

#[test]
fn a_kernel_that_lacks_what_is_needed_is_told_the_oldest_that_has_it() {
    require_root!();
    // Well-formed BTF that describes only `int`: the header, the type, and its name.
    let words: [u32; 10] = [0x0001_eb9f, 24, 0, 16, 16, 5, 1, 1 << 24, 4, 32];
    let btf = NamedTempFile::new().unwrap();
    fs::write(&btf, [words.map(u32::to_le_bytes).as_flattened(), b"\0int\0"].concat()).unwrap();
    let setup = format!("mount --bind {} /sys/kernel/btf/vmlinux", btf.path().display());
    fails(&mut confined::after(&setup, &trident(BRIEF_RUN)), 1, &[&["kernel"], &["5.10"]]);
}

#[test]
fn an_unknown_event_is_wrong_usage_and_the_nearest_is_offered() {
    require_root!();
    fails(&mut trident("-e page-fualts -- echo ran"), 2, &[&["page-fualts"], &["page-faults"]]);
}

#[test]
fn too_few_descriptors_give_the_remedy_wherever_they_run_out() {
    require_root!();
    let with_limit = |limit| confined::after(&format!("ulimit -n {limit}"), &trident(BRIEF_RUN));
    fails(&mut with_limit(16), 1, &[&["descriptors", "open files"], &["ulimit"]]);
    for limit in [24, 32, 40, 48, 64] {
        let ended = Process::run(&mut with_limit(limit));
        if ended.status.success() {
            assert!(Run::parse(&ended.stdout).job().counters["page-faults"].is_some(), "{limit}");
        } else {
            assert!(ended.stderr.contains("ulimit"), "with {limit}: {}", ended.stderr);
        }
    }
}

#[test]
fn a_low_soft_limit_on_descriptors_is_raised() {
    require_root!();
    let mut command = confined::after("ulimit -Sn 16", &trident(BRIEF_RUN));
    Run::parse(&succeed(&mut command));
}

#[test]
fn wrong_usage_is_status_2_and_names_the_option() {
    for (words, option) in [
        ("", "--cgroup"),
        ("--all --pid 1", "--pid"),
        ("--all -I 0s", "--interval"),
        ("--all -d soon", "--duration"),
        ("--all --format yaml", "--format"),
        ("--all --per socket", "--per"),
        ("--all --max-tasks 0", "--max-tasks"),
    ] {
        Process::run(&mut trident(words)).expect_error(2, option);
    }
}

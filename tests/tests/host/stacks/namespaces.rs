//! The collector in a namespace of its own.

use std::path::Path;
use std::process::Command;

use trident_tests::{Cgroup, Process, Run, require_root, skip, trident};

use super::{SAMPLING, burns_in, recorded, with_ways};
use crate::confined::under;

#[test]
fn a_time_namespace_changes_nothing() {
    require_root!();
    if !Path::new("/proc/self/ns/time").exists() {
        skip!("this kernel has no time namespaces");
    }
    let folder = with_ways();
    for offset in ["--monotonic=100000", "--monotonic=-5"] {
        let inner = trident(&format!("{SAMPLING} --force -o run.trident -- ./ways callback"));
        folder.succeed(&mut under(&["unshare", "--time", "--fork", offset], &inner));
        burns_in(&recorded(&folder), &["_start", "main", "by_callback", "burn"]);
    }
}

#[test]
fn code_outside_the_pid_namespace_is_said_to_be_there() {
    require_root!();
    let (folder, cgroup) = (with_ways(), Cgroup::unique());
    let job = Process::spawn(Command::new("sha1sum").arg("/dev/zero"));
    cgroup.add(job.pid());
    let words = format!("{SAMPLING} --format json -d 1s -o run.trident --cgroup {}", cgroup.dir());
    let unshare = ["unshare", "--pid", "--fork", "--mount-proc"];
    let run = Run::parse(&folder.succeed(&mut under(&unshare, &trident(&words))));
    assert!(run.summary.note("pid_namespace").is_some_and(|text| text.contains("--pid=host")));
    let stacks = recorded(&folder);
    assert!(
        stacks.through(&["[outside this pid namespace]"]).samples() > 0.0,
        "{}",
        stacks.folded()
    );
    assert!(stacks.through(&["[unknown]"]).0.is_empty(), "{}", stacks.folded());
}

#[test]
fn a_pid_namespace_needs_no_proc_of_its_own_and_its_command_gets_none() {
    require_root!();
    let folder = with_ways();
    let script = "pwd; readlink /proc/self/ns/mnt; OMPI_COMM_WORLD_RANK=7 ./ways callback";
    let mut inner = trident(&format!("{SAMPLING} -o run.trident -- sh -ec"));
    let printed = folder.succeed(&mut under(&["unshare", "--pid", "--fork"], inner.arg(script)));
    assert!(printed.starts_with(&folder.shell("pwd; readlink /proc/self/ns/mnt")), "{printed}");
    // The rank is read from `/proc`.
    burns_in(&recorded(&folder).filter(|stack| stack.rank == Some(7)), &["main", "by_callback"]);
}

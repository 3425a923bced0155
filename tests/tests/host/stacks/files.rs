//! Binaries that are gone, elsewhere, replaced or broken.

use std::process::Command;

use trident_tests::{CallStacks, Collector, Folder, Process, require_root, trident};

use super::{SAMPLING, burns_in, recorded, sample, with_ways};

const CALLBACK: [&str; 5] = ["_start", "main", "by_callback", "burn", "loop at ways.c"];
const PLUGIN: [&str; 4] = ["_start", "by_plugin", "from_plugin", "burn"];

#[test]
fn a_running_program_whose_file_was_replaced_keeps_its_own_names() {
    require_root!();
    let folder = with_ways();
    let mut job = Process::spawn(Command::new(folder.path("ways")).args(["input", "callback"]));
    job.wait_for("being ready", || !job.stdout().is_empty());
    folder.shell("rm ways; cp plugin ways");
    let recording = folder.path("run.trident");
    let collector =
        Collector::start(&format!("{SAMPLING} --pid {} -o {}", job.pid(), recording.display()));
    job.close_stdin();
    collector.finish();
    burns_in(&recorded(&folder), &CALLBACK);
}

#[test]
fn a_program_in_a_container_that_has_gone_is_named() {
    require_root!();
    let inside = "mount -t tmpfs none private; cp ways private; mount -t tmpfs none /tmp; \
                  private/ways callback jit";
    let script = format!("mkdir private; unshare --mount --pid --fork sh -ec '{inside}'");
    let (stacks, _) = sample(&with_ways(), &script);
    burns_in(&stacks, &CALLBACK);
    burns_in(&stacks, &["_start", "main", "by_jit", "Script.compiled method", "burn"]);
}

#[test]
fn a_file_that_is_overwritten_in_place_is_read_again() {
    require_root!();
    let script = "objcopy --strip-debug ways bare; cp ways full; cp bare ways; \
                  ./ways callback; sleep 0.5; cat full >ways; ./ways fork";
    let folder = with_ways();
    let (stacks, _) = sample(&folder, script);
    burns_in(&stacks, &["_start", "main", "by_fork", "loop at ways.c"]);
    // The first program was overwritten before it was symbolised, and must not get the second's
    // names. It keeps its own only off the root file system, where the collector made a copy.
    let is_copied = folder.shell("stat --format=%m .") != "/\n";
    let name = if is_copied { "by_callback" } else { "[ways]" };
    burns_in(&stacks, &[name, "qsort", if is_copied { "burn" } else { name }]);
    let wrong = stacks.through(&["qsort", "ways.c"]);
    assert!(wrong.0.is_empty(), "{}", wrong.folded());
}

#[test]
fn a_broken_binary_costs_only_its_own_names() {
    require_root!();
    let folder = with_ways();
    let noise: Vec<u8> =
        (0..50_000_u32).map(|at| at.wrapping_mul(2_654_435_761).to_be_bytes()[0]).collect();
    folder.write("noise", noise);
    let (stacks, _) = sample(
        &folder,
        "objcopy --update-section .debug_info=noise --update-section .debug_line=noise ways bad; \
         cp ways worse; dd if=noise of=worse bs=1 seek=40 count=8 conv=notrunc status=none; \
         ./bad callback; ./worse callback; ./ways callback",
    );
    let of = |comm: &str| stacks.filter(|stack| stack.comm == comm);
    burns_in(&of("bad"), &CALLBACK[..4]);
    burns_in(&of("worse"), &["__libc_start_main", "qsort"]);
    burns_in(&of("ways"), &CALLBACK);
}

/// Samples a job with these `groups` that uses a library of group 4242. The shell command `before`
/// runs first.
fn sample_library_of_group(groups: &str, before: &str) -> CallStacks {
    let script = format!(
        "chgrp 4242 plugin; chmod 640 plugin; {before}; \
         setpriv --reuid=65534 --regid=65534 --groups={groups} ./ways plugin"
    );
    let folder = with_ways();
    let mut command = trident(&format!("{SAMPLING} -o run.trident -- sh -ec"));
    // Without these capabilities, nothing can be opened through `/proc/PID/map_files`.
    let confined = ["setpriv", "--bounding-set=-sys_admin,-checkpoint_restore"];
    folder.succeed(&mut crate::confined::under(&confined, command.arg(script)));
    recorded(&folder)
}

#[test]
fn a_library_that_only_a_group_may_read_is_named() {
    require_root!();
    burns_in(&sample_library_of_group("4242", "true"), &PLUGIN);
}

#[test]
#[ignore = "slow"]
fn a_process_that_has_ended_before_its_samples_are_read_keeps_its_groups() {
    require_root!();
    let stopped = "trap 'kill -CONT $PPID' EXIT; kill -STOP $PPID";
    // The second list of groups is longer than a trace has room for.
    for groups in ["$(seq -s, 4200 4242)", "$(seq -s, 4242 4500)"] {
        burns_in(&sample_library_of_group(groups, stopped), &PLUGIN);
    }
}

#[test]
fn a_program_that_its_user_may_not_read_stays_unread() {
    require_root!();
    let script =
        "chmod 711 ways; setpriv --reuid=65534 --regid=65534 --clear-groups ./ways callback";
    let (stacks, _) = sample(&with_ways(), script);
    let unread = stacks.filter(|stack| stack.frames.last().unwrap() == "[ways]").samples();
    assert!(unread > 120.0 && stacks.through(&["burn"]).0.is_empty(), "{}", stacks.folded());
}

/// Samples `script` in a mount namespace of its own, in which `scratch` is a new file system.
fn sample_with_scratch(folder: &Folder, script: &str) -> CallStacks {
    let mut inner = trident(&format!("{SAMPLING} --force -o run.trident -- sh -ec"));
    inner.arg(format!("mkdir -p scratch; mount -t tmpfs none scratch; {script}; umount scratch"));
    folder.succeed(&mut crate::confined::under(&["unshare", "--mount"], &inner));
    recorded(folder)
}

#[test]
#[ignore = "slow"]
fn a_file_system_can_be_unmounted_as_soon_as_the_job_has_left_it() {
    require_root!();
    let folder = with_ways();
    let small = "cp ways scratch; scratch/ways callback";
    let large = "cp ways scratch; truncate --size=100M scratch/ways; scratch/ways callback";
    let rooted = "cp ways scratch; cp --parents $(ldd ways | grep -o '/[^ ]*') scratch; chroot scratch /ways callback";
    for script in [small, large, rooted] {
        burns_in(&sample_with_scratch(&folder, script), &CALLBACK);
    }
}

#[test]
fn a_program_that_replaces_another_on_such_a_file_system_gets_its_own_names() {
    require_root!();
    let script = "objcopy --strip-debug ways scratch/ways; scratch/ways callback; \
                  cat ways >scratch/ways; scratch/ways fork";
    let stacks = sample_with_scratch(&with_ways(), script);
    burns_in(&stacks, &["_start", "main", "by_callback", "burn"]);
    burns_in(&stacks, &["_start", "main", "by_fork", "loop at ways.c"]);
}

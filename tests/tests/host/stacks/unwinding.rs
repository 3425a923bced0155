//! Call stacks that are hard to unwind.

use trident_tests::{Folder, figure, require_root};

use super::{burns_in, sample, with_ways};

#[test]
fn stacks_are_whole_through_signals_libraries_threads_and_deep_stacks() {
    require_root!();
    let ways = "signal signal_stack callback recursion large_frames vdso plugin openmp thread fork";
    let (stacks, _) = sample(&with_ways(), &format!("exec ./ways {ways}"));
    let main = |way: &str, rest: &[&str]| {
        let found = stacks.filter(|stack| stack.frames.iter().any(|frame| frame == way));
        burns_in(&found, &[&["_start", "main", way], rest].concat());
    };
    main("by_signal", &["interrupted", "raise", "handler", "burn"]);
    main("by_signal_stack", &["interrupted", "raise", "handler", "burn"]);
    main("by_callback", &["qsort", "compare", "burn"]);
    main("by_large_frames", &["recurse", "recurse", "recurse", "recurse", "burn"]);
    main("by_plugin", &["from_plugin", "burn"]);
    main("by_openmp", &["GOMP_parallel", "by_openmp._omp_fn.0", "burn"]);
    main("by_fork", &["burn"]);
    burns_in(&stacks.filter(|stack| stack.frames[0] != "_start"), &["clone", "_omp_fn", "burn"]);
    burns_in(&stacks, &["clone", "in_thread", "burn"]);

    let depth = |frames: &[String]| frames.iter().filter(|frame| *frame == "recurse").count();
    burns_in(
        &stacks.filter(|stack| depth(&stack.frames) == 300),
        &["_start", "by_recursion", "burn"],
    );
    let in_vdso = stacks.filter(|stack| stack.module == "[vdso]" && !stack.passes(&["burn"]));
    let rooted = in_vdso.through(&["_start", "main", "seconds", "clock_gettime"]).samples();
    assert!(rooted > 20.0 && rooted >= 0.99 * in_vdso.samples(), "{}", in_vdso.folded());

    let cut = stacks.filter(|stack| !stack.whole);
    figure!("{} of {} samples are truncated", cut.samples(), stacks.samples());
}

#[test]
fn a_stack_through_undescribed_code_is_marked_and_joined_to_no_root() {
    require_root!();
    let (stacks, _) = sample(&with_ways(), "exec ./ways assembly");
    let burning = stacks.through(&["burn"]);
    let marked =
        burning.filter(|stack| !stack.whole && stack.frames[..2] == ["[truncated]", "undescribed"]);
    assert!(marked.samples() > 120.0 && marked.0.len() == burning.0.len(), "{}", stacks.folded());
}

#[test]
fn generated_code_is_named_by_its_map_file() {
    require_root!();
    let (stacks, map) = sample(&with_ways(), "exec ./ways jit");
    std::fs::remove_file(map.trim()).unwrap();
    burns_in(&stacks, &["_start", "main", "by_jit", "Script.compiled method", "burn"]);
}

#[test]
fn the_kernel_continues_the_stack_of_a_system_call() {
    require_root!();
    let script = "exec dd if=/dev/urandom of=/dev/null bs=1M count=100 status=none";
    let (stacks, _) = sample(&Folder::new(), script);
    let reading = stacks.through(&["__libc_start_main", "read", "vfs_read"]);
    let whole = reading.filter(|stack| stack.whole && stack.module == "[kernel]").samples();
    assert!(whole > 0.7 * stacks.samples(), "{}", stacks.folded());
}

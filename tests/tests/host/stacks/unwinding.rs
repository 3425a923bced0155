//! Call stacks that are hard to unwind.

use trident_tests::{figure, require_root};

use super::{Bench, burns_in};

#[test]
fn paths_are_whole_through_signals_libraries_threads_and_deep_stacks() {
    require_root!();
    let ways = "signal signal_stack callback recursion large_frames vdso plugin openmp thread fork";
    let (paths, _) = Bench::with_ways().sample(&format!("exec ./ways {ways}"));
    let main = |way: &str, rest: &[&str]| {
        let own = paths.filter(|path| path.frames.iter().any(|frame| frame == way));
        burns_in(&own, &[&["_start", "main", way], rest].concat());
    };
    main("by_signal", &["interrupted", "raise", "handler", "burn"]);
    main("by_signal_stack", &["interrupted", "raise", "handler", "burn"]);
    main("by_callback", &["qsort", "compare", "burn"]);
    main("by_large_frames", &["recurse", "recurse", "recurse", "recurse", "burn"]);
    main("by_plugin", &["from_plugin", "burn"]);
    main("by_openmp", &["GOMP_parallel", "by_openmp._omp_fn.0", "burn"]);
    main("by_fork", &["burn"]);
    burns_in(&paths.filter(|path| path.frames[0] != "_start"), &["clone", "_omp_fn", "burn"]);
    burns_in(&paths, &["clone", "in_thread", "burn"]);

    let depth = |frames: &[String]| frames.iter().filter(|frame| *frame == "recurse").count();
    burns_in(&paths.filter(|path| depth(&path.frames) == 300), &["_start", "by_recursion", "burn"]);
    let in_vdso = paths.filter(|path| path.module == "[vdso]" && !path.passes(&["burn"]));
    let rooted = in_vdso.through(&["_start", "main", "seconds", "clock_gettime"]).samples();
    assert!(rooted > 20.0 && rooted >= 0.99 * in_vdso.samples(), "{}", in_vdso.folded());

    let cut = paths.filter(|path| !path.whole);
    figure!("{} of {} samples are truncated", cut.samples(), paths.samples());
}

#[test]
fn a_path_through_undescribed_code_is_marked_and_joined_to_no_root() {
    require_root!();
    let (paths, _) = Bench::with_ways().sample("exec ./ways assembly");
    let burning = paths.through(&["burn"]);
    let marked =
        burning.filter(|path| !path.whole && path.frames[..2] == ["[truncated]", "undescribed"]);
    assert!(marked.samples() > 120.0 && marked.0.len() == burning.0.len(), "{}", paths.folded());
}

#[test]
fn generated_code_is_named_by_its_map_file() {
    require_root!();
    let (paths, map) = Bench::with_ways().sample("exec ./ways jit");
    std::fs::remove_file(map.trim()).unwrap();
    burns_in(&paths, &["_start", "main", "by_jit", "Script.compiled method", "burn"]);
}

#[test]
fn the_kernel_continues_the_path_of_a_system_call() {
    require_root!();
    let script = "exec dd if=/dev/urandom of=/dev/null bs=1M count=100 status=none";
    let (paths, _) = Bench::new().sample(script);
    let reading = paths.through(&["__libc_start_main", "read", "vfs_read"]);
    let whole = reading.filter(|path| path.whole && path.module == "[kernel]").samples();
    assert!(whole > 0.7 * paths.samples(), "{}", paths.folded());
}

//! `--mpi` on x86, where a launched rank reads its own instructions with `rdpmc`.

use std::fs;

use trident_tests::{Run, check, figure, succeed};

use super::{COMPUTE, beside_the_jobs, require_rig, simload};

/// The instructions that `halo` executes between its calls.
const WORK: f64 = 500e6;
/// The guest's clock takes a nanosecond for each instruction, and the simulated cores run at 2 GHz.
const CYCLES_FOR_EACH_INSTRUCTION: f64 = 2.0;
const CALLS_IN_A_STEP: u64 = 6;

/// The application's instructions and the system calls of one rank.
fn run_halo(steps: u64) -> (u64, u64) {
    let mut command = beside_the_jobs(&format!(
        "--mpi -e instructions:u -- launch mpich shm 1 \
         perf stat -x, -e raw_syscalls:sys_enter -o /tmp/system-calls halo.mpich {WORK} {steps}"
    ));
    let run = Run::of(&mut command);
    let mpi = run.job().mpi();
    mpi.assert_whole(1);
    assert_eq!(mpi.messages_sent, Some(2 * steps));
    let counts = fs::read_to_string("/tmp/system-calls").unwrap();
    let line = counts.lines().find(|line| line.contains("sys_enter")).expect(&counts);
    let system_calls = line.split(',').next().unwrap().parse().expect(line);
    (mpi.application_instructions.expect("instructions are counted"), system_calls)
}

#[test]
#[ignore = "needs the rig"]
fn instructions_are_right_and_a_call_makes_no_system_call_for_them() {
    require_rig();
    let choose = |profile: &str| succeed(&mut simload(&format!("default {profile}")));
    // The guest's CPUs share one clock, so the milliseconds for which khugepaged runs on the other
    // CPU, every 10 s, would be simulated as the rank's instructions.
    let huge_pages = |mode| fs::write("/sys/kernel/mm/transparent_hugepage/enabled", mode).unwrap();
    huge_pages("never");
    choose(COMPUTE.name);
    let runs = std::panic::catch_unwind(|| [10, 2010].map(run_halo));
    choose("default");
    huge_pages("always");
    let [few, many] = runs.unwrap();

    for (instructions, _) in [few, many] {
        let known = WORK * CYCLES_FOR_EACH_INSTRUCTION * COMPUTE.ipc;
        check::within("application instructions", instructions as f64, known, 0.005);
    }
    let (calls, system_calls) = (2000 * CALLS_IN_A_STEP, many.1.saturating_sub(few.1));
    figure!("{calls} more calls made {system_calls} more system calls, beside {}", few.1);
    assert!(few.1 > 0 && system_calls < calls / 100);
}

#[test]
#[ignore = "needs the rig"]
fn probes_load_on_this_kernel_and_count_the_messages() {
    require_rig();
    let run = crate::mpi::attach("openmpi shm 1 halo.openmpi 500000000 5");
    assert_eq!(run.job().mpi().matrix(), [((0, Some(0)), (10, 81_920))].into());
}

//! An MPI program's own instructions, which the arm64 guest's one CPU counts exactly.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::process::Command;

use trident_tests::json::{Job, Report};
use trident_tests::{Cgroup, Collector, Folder, Run, figure, succeed, trident};

use crate::require_guest;

const STEPS: u64 = 10;
/// In each step a rank sends two messages of this size.
const MESSAGE_BYTES: u64 = 8192;
const SETTINGS: [(&str, &str); 4] =
    [("openmpi", "shm"), ("openmpi", "tcp"), ("mpich", "shm"), ("mpich", "tcp")];

fn loopback_bytes() -> u64 {
    fs::read_to_string("/sys/class/net/lo/statistics/tx_bytes").unwrap().trim().parse().unwrap()
}

/// Runs an MPI program as the collector's command. Returns the job, and the folder that it ran in.
pub fn launch(options: &str, words: &str) -> (Job, Folder) {
    launch_as(0, options, words)
}

pub fn launch_as(user: u32, options: &str, words: &str) -> (Job, Folder) {
    require_guest();
    let folder = Folder::new();
    chown(&folder, Some(user), Some(user)).unwrap();
    let mut command = trident(&format!("--mpi {options} --summary run.json -- launch {words}"));
    command.uid(user).gid(user).env("HOME", folder.dir());
    succeed(command.current_dir(&folder));
    let summary = folder.read("run.json");
    (serde_json::from_str::<Report>(&summary).unwrap().jobs.remove(0), folder)
}

/// Probes on many functions at once came with Linux 6.6.
fn has_probes() -> bool {
    !rustix::system::uname().release().to_bytes().starts_with(b"6.1.")
}

/// Runs `halo` in a cgroup that a collector watches.
pub fn attach(words: &str) -> Run {
    require_guest();
    let cgroup = Cgroup::unique();
    let collector = Collector::watch(&cgroup, "--mpi");
    let script = format!(r#"echo $$ >"$0/cgroup.procs"; launch {words}"#);
    succeed(Command::new("sh").args(["-ec", &script, cgroup.dir()]));
    collector.stop()
}

/// The instructions of one run.
struct Counts {
    application: f64,
    /// The whole job's instructions in user mode.
    total: f64,
}

fn count((library, transport): (&str, &str), ranks: u32, work: u64) -> Counts {
    let before = loopback_bytes();
    let words = format!("{library} {transport} {ranks} halo.{library} {work} {STEPS}");
    let (job, _) = launch("-e instructions:u", &words);
    let (mpi, messages) = (job.mpi(), 2 * STEPS * u64::from(ranks));
    mpi.assert_whole(ranks);
    let bytes = messages * MESSAGE_BYTES;
    assert_eq!((mpi.messages_sent, mpi.bytes_sent), (Some(messages), Some(bytes)));
    assert_eq!(loopback_bytes() - before > bytes, transport == "tcp", "the transport was used");

    let application = mpi.application_instructions.expect("instructions are counted") as f64;
    let total = job.count("instructions:u") as f64;
    figure!("{library}, {transport}, {ranks} ranks: {application} of {total} instructions");
    // Besides the loop of known length, each step has a few dozen instructions, and the dynamic
    // linker has some.
    assert!((0.0..10_000.0).contains(&((application - work as f64) / f64::from(ranks))));
    assert!((mpi.instructions_per_byte.unwrap() * bytes as f64 - application).abs() < 1.0);
    assert!((mpi.instructions_per_message.unwrap() * messages as f64 - application).abs() < 1.0);
    Counts { application, total }
}

/// The difference between the largest and smallest value, as a fraction of the smallest.
fn spread(values: impl Iterator<Item = f64> + Clone) -> f64 {
    values.clone().fold(0.0, f64::max) / values.fold(f64::MAX, f64::min) - 1.0
}

#[track_caller]
fn agree(what: &str, runs: &[Counts], tolerance: f64) {
    let application = spread(runs.iter().map(|run| run.application));
    let total = spread(runs.iter().map(|run| run.total));
    figure!(
        "{what}: the application's vary by {:.6} %, all by {:.3} %",
        application * 100.0,
        total * 100.0
    );
    assert!(application <= tolerance, "beyond {} %", tolerance * 100.0);
}

/// Runs the first `repeated` settings `times` times each, and the others once.
fn describes_the_program_alone(work: u64, repeated: usize, times: usize) {
    let mut firsts = Vec::new();
    for (index, setting) in SETTINGS.into_iter().enumerate() {
        let times = if index < repeated { times } else { 1 };
        let mut runs: Vec<_> = (0..times).map(|_| count(setting, 2, work)).collect();
        if times > 1 {
            agree(&format!("{times} runs"), &runs, 0.000_002);
            agree("2 and 4 ranks", &[runs.remove(1), count(setting, 4, work)], 0.001);
        }
        firsts.push(runs.remove(0));
    }
    agree("libraries and transports", &firsts, 0.0001);
    assert!(spread(firsts.iter().map(|run| run.total)) > 0.01, "the totals differ");
}

mod full {
    use trident_tests::{check, figure};

    use super::launch;

    #[test]
    #[ignore = "needs the arm64 guest"]
    fn a_billion_instructions_repeat_whatever_the_library_transport_and_ranks() {
        super::describes_the_program_alone(1_000_000_000, 4, 5);
    }

    /// Each of four ranks runs a quarter of the work, and has two sends and a collective in a step.
    #[test]
    #[ignore = "needs the arm64 guest"]
    fn the_manuals_example_needs_the_network_that_is_worked_out_there() {
        let (_, folder) = launch("-o run.trident", "mpich shm 4 halo.mpich 1000000000 250");
        let report = |options: &str| {
            folder.stdout(&format!("report run.trident --processor-speed 4G {options}"))
        };
        figure!("{}", report(""));
        let summary: serde_json::Value = serde_json::from_str(&report("--format json")).unwrap();
        let needed = |key: &str| summary["jobs"][0]["mpi"]["network"][key].as_f64().unwrap();
        let steps_per_second = 250.0 / (250e6 / 4e9);
        check::within("bytes", needed("bytes_per_second"), steps_per_second * 16_392.0, 0.001);
        check::within("messages", needed("messages_per_second"), steps_per_second * 3.0, 0.001);
    }
}

mod small {
    use std::fs;

    use trident_tests::{NOBODY, check, succeed};

    use super::{STEPS, launch, launch_as};
    use crate::require_guest;

    #[test]
    #[ignore = "needs the arm64 guest"]
    fn instructions_repeat_whatever_the_library_transport_and_ranks() {
        super::describes_the_program_alone(100_000_000, 1, 2);
    }

    #[test]
    #[ignore = "needs the arm64 guest"]
    fn each_rank_and_each_step_has_its_own_instructions() {
        let words = format!("mpich shm 2 halo.mpich 300000000 {STEPS} uneven");
        let (job, folder) = launch("--mpi-trace -o run.trident", &words);
        assert_eq!(job.mpi().ranks.len(), 2);
        for (rank, work) in job.mpi().ranks.iter().zip([1e8, 2e8]) {
            check::within("a rank", rank.application_instructions.unwrap() as f64, work, 0.0001);
            // The emulator takes one cycle for each instruction. A rank's cycles are read by a
            // probe.
            let ipc = rank.metrics.get("ipc").copied().flatten();
            assert_eq!(ipc.is_some(), super::has_probes());
            ipc.inspect(|ipc| check::within("its IPC outside MPI", *ipc, 1.0, 0.02));
        }
        let spun = job.mpi().ranks[0].mpi_instructions.unwrap();
        assert!(spun > 30_000_000, "the first spins while the second works, but for {spun}");

        let mut query = folder.trident("query --format csv run.trident");
        query.arg(
            "SELECT count(*) FROM mpi_calls WHERE operation = 'MPI_Irecv' \
             AND application_instructions - (rank + 1) * 10000000 BETWEEN 0 AND 5000",
        );
        let rows = succeed(&mut query);
        assert_eq!(rows.lines().last(), Some(&*(2 * STEPS).to_string()));
    }

    #[test]
    #[ignore = "needs the arm64 guest"]
    fn a_thread_that_never_calls_mpi_is_the_applications_and_the_librarys_is_not() {
        let words = format!("mpich shm 2 halo.mpich 200000000 {STEPS} threads");
        // With this variable, MPICH starts a thread that spins for as long as the rank runs.
        let (job, _) = launch("", &words.replace("halo", "env MPIR_CVAR_ASYNC_PROGRESS=1 halo"));
        let counted = job.mpi().application_instructions.unwrap();
        check::within("both threads", counted as f64, 2e8, 0.001);
    }

    #[test]
    #[ignore = "needs the arm64 guest"]
    fn a_user_without_root_gets_the_instructions_too() {
        require_guest();
        fs::write("/proc/sys/kernel/perf_event_paranoid", "2").unwrap();
        let (job, _) = launch_as(NOBODY, "", &format!("mpich shm 2 halo.mpich 100000000 {STEPS}"));
        job.mpi().assert_whole(2);
        let counted = job.mpi().application_instructions.expect("instructions are counted");
        check::within("application instructions", counted as f64, 1e8, 0.0002);
    }

    /// Counting a call is much quicker when reading the counter takes no system call.
    #[test]
    #[ignore = "needs the arm64 guest"]
    fn a_rank_reads_its_counter_directly_where_the_kernel_allows_that() {
        require_guest();
        let [direct, by_call] = ["1", "0"].map(|is_allowed| {
            fs::write("/proc/sys/kernel/perf_user_access", is_allowed).unwrap();
            let (job, _) = launch("", &format!("mpich shm 1 halo.mpich 100000000 {STEPS}"));
            let counted = job.mpi().application_instructions.unwrap();
            check::within("application instructions", counted as f64, 1e8, 0.0001);
            job.mpi().perturbation.unwrap()
        });
        assert!(direct < by_call / 2.0, "{direct} and {by_call}");
    }

    #[test]
    #[ignore = "needs the arm64 guest"]
    fn a_call_may_be_left_in_any_way() {
        for way in ["signal", "longjmp", "exit", "cancel", "fork"] {
            let (job, _) = launch("", &format!("openmpi shm 1 leave.openmpi {way}"));
            job.mpi().assert_whole(1);
            assert_eq!(job.mpi().ranks[0].calls("MPI_Sendrecv"), 30, "{way}");
        }
    }

    /// The ranks share one CPU. The first has a third of the work, and spins until the second is
    /// done.
    #[test]
    #[ignore = "needs the arm64 guest"]
    fn probes_count_the_messages_and_find_who_waits() {
        let run = super::attach(
            "openmpi shm 2 --mca mpi_yield_when_idle 0 halo.openmpi 3000000000 5 uneven",
        );
        let mpi = run.job().mpi();
        if !super::has_probes() {
            return assert_eq!(mpi.codes(), ["mpi_unavailable"]);
        }
        assert_eq!(
            (mpi.messages_sent, mpi.bytes_sent),
            (Some(20), Some(20 * super::MESSAGE_BYTES))
        );
        check::within("load balance", mpi.load_balance.unwrap(), 0.75, 0.05);
        check::within("IPC outside MPI", mpi.ranks[0].metrics["ipc"].unwrap(), 1.0, 0.02);
    }
}

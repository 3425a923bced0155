//! Whose ranks are probed, wherever they run, and whose are not.

use std::time::{SystemTime, UNIX_EPOCH};

use trident_tests::{Cgroup, Collector, Process, require_root, wait_until};

use super::{Bench, LIBRARIES, is_probed, ledger::Ledger, ring};
use crate::confined;

#[test]
fn ranks_that_start_in_a_watched_cgroup_are_counted_from_their_first_call() {
    require_root!();
    for library in LIBRARIES {
        let bench = Bench::with(library, "traffic");
        let collector = Collector::watch(&bench.cgroup, "--mpi");
        bench.start(&format!("./launch {library} shm 4 ./traffic")).wait().expect_status(0);
        Ledger::read(&bench).assert_same(collector.stop().job().mpi());
    }
}

#[test]
fn ranks_that_were_running_already_are_counted_since_a_time_that_is_told() {
    require_root!();
    for library in LIBRARIES {
        let bench = Bench::with(library, "steps");
        let launcher =
            bench.start(&format!("./launch {library} shm 3 ./steps init ring=7 hold ring=30"));
        let pids = bench.held(&launcher, 3);
        let before = SystemTime::now();
        let collector = Collector::watch(&bench.cgroup, "--mpi -I 200ms");
        wait_until("the probes", || pids.iter().all(|&pid| is_probed(pid)));
        collector.wait_intervals(3);
        let after = SystemTime::now();
        bench.release();
        launcher.wait().expect_status(0);

        let run = collector.stop();
        let mpi = run.job().mpi();
        assert_eq!(mpi.codes(), ["mpi_late"], "{library}: {:?}", mpi.notes);
        assert_eq!(mpi.matrix(), ring(3, 30), "{library}");
        for (rank, pid) in mpi.ranks.iter().zip(pids) {
            let since = rank.since.as_ref().and_then(|time| humantime::parse_rfc3339(time).ok());
            assert!((before..after).contains(&since.unwrap_or(UNIX_EPOCH)), "{:?}", rank.since);
            assert_eq!((rank.pid, &*rank.fate), (pid, "finalized"));
        }
    }
}

#[test]
fn batch_jobs_that_run_side_by_side_each_get_their_own_ranks() {
    require_root!();
    let top = Cgroup::unique();
    let summaries = Bench::new();
    let collector = Collector::spawn(&mut summaries.trident(&format!(
        r"--mpi --format json --jobs -I 200ms --job-pattern {}/run-(?<id>\d+) --summary-dir kept",
        top.name()
    )));
    let cases = [("openmpi", 2, 40), ("openmpi", 3, 25), ("mpich", 2, 10)];
    let benches = cases.map(|(library, ..)| Bench::with(library, "steps"));
    let jobs = (0..).zip(cases).zip(&benches).map(|((id, (library, ranks, rounds)), bench)| {
        let cgroup = top.child(&format!("run-{id}"));
        let script = format!("./launch {library} shm {ranks} ./steps init ring={rounds}");
        (bench.start_in(&cgroup, &script), cgroup)
    });
    for (launcher, cgroup) in jobs.collect::<Vec<_>>() {
        launcher.wait().expect_status(0);
        cgroup.remove();
    }
    collector.wait_intervals(3);
    collector.stop();
    for (id, (_, ranks, rounds)) in cases.into_iter().enumerate() {
        let job = summaries.report(&format!("--job {id} --summary-dir kept"));
        job.mpi().assert_whole(ranks);
        assert_eq!(job.mpi().matrix(), ring(ranks, rounds));
    }
}

#[test]
fn ranks_in_a_container_are_probed_in_its_own_copy_of_the_library() {
    require_root!();
    for library in LIBRARIES {
        let bench = Bench::with(library, "traffic");
        let inside = format!(
            r#"mount -t tmpfs none private; cp $(ldd traffic | grep -o "/[^ ]*/libmpi[^ ]*") private
               export LD_LIBRARY_PATH=$PWD/private; ldd traffic | grep -q private/libmpi
               ./launch {library} shm 4 ./traffic"#
        );
        let unshare = "unshare --mount --pid --fork --mount-proc";
        let job = bench.measure("", &format!("mkdir private; {unshare} sh -ec '{inside}'"));
        Ledger::read(&bench).assert_same(job.mpi());
        for rank in &job.mpi().ranks {
            assert_eq!(job.task(rank.pid).comm, "traffic", "a pid is the host's");
        }
    }
}

#[test]
fn the_recordings_of_two_nodes_merge_into_the_whole_job() {
    require_root!();
    for library in LIBRARIES {
        let bench = Bench::with(library, "traffic");
        let nodes = ["east", "west"].map(|host| {
            let node = bench.cgroup.child(host);
            let job = node.child("job");
            let words = format!("--mpi --format json --cgroup {} -o {host}.trident", job.dir());
            let rename = format!(r#"hostname {host} && exec "$@""#);
            let unshare = ["unshare", "--uts", "sh", "-c", &rename, "sh"];
            let mut command = confined::under(&unshare, &bench.trident(&words));
            (Collector::spawn(command.current_dir(&bench.folder)), job, node)
        });
        let rank = format!(
            "case ${{PMI_RANK:-$PMIX_RANK}} in 0|3) node=east;; *) node=west;; esac
             echo $$ >{}/$node/job/cgroup.procs; exec ./traffic",
            bench.cgroup.dir()
        );
        bench.start(&format!("./launch {library} shm 4 sh -ec '{rank}'")).wait().expect_status(0);
        for (collector, job, node) in nodes {
            let run = collector.stop();
            assert_eq!(run.job().mpi().ranks.len(), 2);
            run.job().mpi().note("mpi_missing_ranks");
            job.remove();
            node.remove();
        }

        let job = bench.report("east.trident west.trident");
        Ledger::read(&bench).assert_same(job.mpi());
        let hosts: Vec<_> = job.mpi().ranks.iter().map(|rank| &rank.host).collect();
        assert_eq!(hosts, ["east", "west", "west", "east"]);
    }
}

#[test]
fn another_job_with_the_same_library_is_untouched_and_so_is_this_one_afterwards() {
    require_root!();
    let [ours, earlier, later] = [(); 3].map(|()| Bench::with("openmpi", "steps"));
    let start = |bench: &Bench| -> (Process, Vec<u32>) {
        let launcher = bench.start("./launch openmpi shm 2 ./steps init ring=10 hold ring=10");
        let pids = bench.held(&launcher, 2);
        (launcher, pids)
    };
    let before = start(&earlier);
    let collector = Collector::watch(&ours.cgroup, "--mpi");
    let (job, after) = (start(&ours), start(&later));
    assert!(job.1.iter().all(|&pid| is_probed(pid)));
    assert!(!before.1.iter().chain(&after.1).any(|&pid| is_probed(pid)));

    let run = collector.stop();
    assert!(!job.1.iter().any(|&pid| is_probed(pid)));
    assert_eq!(run.job().mpi().matrix(), ring(2, 10));
    assert!(run.job().mpi().ranks.iter().all(|rank| rank.fate == "running"));
    for (bench, (launcher, _)) in [(&ours, job), (&earlier, before), (&later, after)] {
        bench.release();
        launcher.wait().expect_status(0);
    }
}

//! Whose ranks are counted, wherever they run, and whose are not.

use std::fs;

use trident_tests::{Cgroup, Collector, Process, require_root};

use super::call_log::CallLog;
use super::{Fixture, LIBRARIES, entering, is_probed, ring, wait_for_probes};
use crate::confined;

#[test]
fn a_watched_cgroups_ranks_that_have_the_sites_wrapper_are_counted_whole_and_get_no_probes() {
    require_root!();
    for library in LIBRARIES {
        let fixture = Fixture::with(library, "traffic");
        let collector = Collector::watch(fixture.cgroup(), "--mpi -I 100ms");
        let job = format!("HOLD=1 ./launch {library} shm 4 ./traffic");
        let launcher = fixture.start(&format!("{}; {job}", fixture.site_wrapper()));
        let pids = fixture.held(&launcher, 4);
        collector.wait_intervals(3);
        assert!(!pids.into_iter().any(is_probed));
        fixture.finish(launcher);
        CallLog::read(&fixture).assert_same(collector.stop().job().mpi());
    }
}

#[test]
fn batch_jobs_that_run_side_by_side_each_get_their_own_ranks() {
    require_root!();
    let top = Cgroup::unique();
    let summaries = Fixture::new();
    let collector = Collector::spawn(&mut summaries.trident(&format!(
        r"--mpi --format json --jobs -I 200ms --job-pattern {}/run-(?<id>\d+) --summary-dir kept",
        top.name()
    )));
    let preload = summaries.site_wrapper();
    let cases = [("openmpi", 2, 40), ("openmpi", 3, 25), ("mpich", 2, 10)];
    let fixtures = cases.map(|(library, ..)| Fixture::with(library, "steps"));
    let jobs = (0..).zip(cases).zip(&fixtures).map(|((id, (library, ranks, rounds)), fixture)| {
        let cgroup = top.child(&format!("run-{id}"));
        let script =
            format!("{preload}; ./launch {library} shm {ranks} ./steps init ring={rounds}");
        (Process::spawn(&mut fixture.script(&entering(Some(&cgroup), &script))), cgroup)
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

/// A script that runs `job` with its own pids and its own copy of the library.
fn in_a_container(job: &str) -> String {
    let inside = format!(
        r#"mount -t tmpfs none private; cp $(ldd traffic | grep -o "/[^ ]*/libmpi[^ ]*") private
           export LD_LIBRARY_PATH=$PWD/private; ldd traffic | grep -q private/libmpi; {job}"#
    );
    format!("mkdir private; unshare --mount --pid --fork --mount-proc sh -ec '{inside}'")
}

#[test]
#[ignore = "slow"]
fn launched_ranks_in_a_container_are_counted_under_the_hosts_pids() {
    require_root!();
    for library in LIBRARIES {
        let fixture = Fixture::with(library, "traffic");
        let job =
            fixture.measure("", &in_a_container(&format!("./launch {library} shm 4 ./traffic")));
        CallLog::read(&fixture).assert_same(job.mpi());
        for rank in &job.mpi().ranks {
            assert_eq!(job.task(rank.pid).comm, "traffic");
        }
    }
}

#[test]
fn attached_ranks_in_a_container_are_probed_in_its_own_copy_of_the_library() {
    require_root!();
    let fixture = Fixture::with("mpich", "traffic");
    let launcher = fixture.start(&in_a_container("HOLD=1 ./launch mpich shm 4 ./traffic"));
    fixture.held(&launcher, 4);
    // The ranks know only their pids in the container.
    let members = fs::read_to_string(format!("{}/cgroup.procs", fixture.cgroup().dir())).unwrap();
    let is_rank =
        |pid: &&str| fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name == b"traffic\n");
    let pids: Vec<_> = members.lines().filter(is_rank).map(|pid| pid.parse().unwrap()).collect();
    let collector = fixture.attach("", &pids);
    fixture.finish(launcher);
    let run = collector.stop();
    CallLog::read(&fixture).assert_right_or_unknown(run.job().mpi());
    assert!(run.job().mpi().ranks.iter().all(|rank| pids.contains(&rank.pid)));
}

#[test]
fn the_recordings_of_two_nodes_merge_into_the_whole_job() {
    require_root!();
    let fixture = Fixture::with("openmpi", "traffic");
    let nodes = [("east", [0, 3]), ("west", [1, 2])].map(|(host, ranks)| {
        let node = fixture.cgroup().child(host);
        let job = node.child("job");
        let words =
            format!("--mpi -I 100ms --format json --cgroup {} -o {host}.trident", job.dir());
        let rename = format!(r#"hostname {host} && exec "$@""#);
        let unshare = ["unshare", "--uts", "sh", "-c", &rename, "sh"];
        let mut command = confined::under(&unshare, &fixture.trident(&words));
        (Collector::spawn(command.current_dir(fixture.dir())), ranks, job, node)
    });
    let rank = format!(
        "case $PMIX_RANK in 0|3) node=east;; *) node=west;; esac
         echo $$ >{}/$node/job/cgroup.procs; exec ./traffic",
        fixture.cgroup().dir()
    );
    let launcher = fixture.start(&format!("HOLD=1 ./launch openmpi shm 4 sh -ec '{rank}'"));
    let pids = fixture.held(&launcher, 4);
    for (collector, ranks, ..) in &nodes {
        wait_for_probes(collector, &ranks.map(|rank| pids[rank]));
    }
    fixture.finish(launcher);
    for (collector, _, job, node) in nodes {
        let run = collector.stop();
        assert_eq!(run.job().mpi().ranks.len(), 2);
        run.job().mpi().note("mpi_missing_ranks");
        job.remove();
        node.remove();
    }

    let job = fixture.report("east.trident west.trident");
    CallLog::read(&fixture).assert_right_or_unknown(job.mpi());
    let hosts: Vec<_> = job.mpi().ranks.iter().map(|rank| &rank.host).collect();
    assert_eq!(hosts, ["east", "west", "west", "east"]);
}

#[test]
fn other_jobs_with_the_same_library_are_untouched_and_so_is_this_one_afterwards() {
    require_root!();
    let [ours, earlier, later, wrapped] = [(); 4].map(|()| Fixture::with("openmpi", "steps"));
    let start = |fixture: &Fixture, setup: &str| -> (Process, Vec<u32>) {
        let job = "./launch openmpi shm 2 ./steps init ring=10 hold ring=10";
        let launcher = fixture.start(&format!("{setup}; {job}"));
        let pids = fixture.held(&launcher, 2);
        (launcher, pids)
    };
    let (job, before) = (start(&ours, "true"), start(&earlier, "true"));
    let collector = Collector::watch(ours.cgroup(), "--mpi -I 100ms");
    let after = start(&later, "true");
    let unrelated = start(&wrapped, &wrapped.site_wrapper());
    wait_for_probes(&collector, &job.1);
    assert!(
        ![&before, &after, &unrelated].iter().flat_map(|job| &job.1).any(|&pid| is_probed(pid))
    );
    for (fixture, (launcher, _)) in [(&earlier, before), (&later, after), (&wrapped, unrelated)] {
        fixture.finish(launcher);
    }

    let run = collector.stop();
    assert!(!job.1.iter().any(|&pid| is_probed(pid)));
    assert_eq!(run.job().mpi().matrix(), [].into(), "only the others have sent anything since");
    ours.finish(job.0);
}

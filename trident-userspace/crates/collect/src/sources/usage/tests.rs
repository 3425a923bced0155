use super::*;
use crate::host::cgroup::Version;
use crate::sources::example::{describe, write};

/// The second reading of the cgroup `/batch/job` on a node of 16 CPUs.
fn watch(mounts: &[(Version, &str)], before: &str, after: &str) -> String {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), before);
    let hierarchy = |&(version, name): &(Version, &str)| Hierarchy {
        version,
        mount: root.path().join(name),
        root: "/".into(),
    };
    let mounted: Vec<_> = mounts.iter().map(hierarchy).collect();
    let mut usage = Usage::new(16, vec!["8:0".to_owned()]);
    usage.add_cgroup(Folders::of_cgroup(&mounted, "/batch/job".as_ref()));
    write(root.path(), after);
    usage.clock += Duration::from_secs(1);
    describe(&usage.readings(JobId(1), &Turn::Taken))
}

#[test]
fn a_v2_job_is_bound_by_its_ancestors_and_counted_from_the_start() {
    let before = "v2/batch/cpu.max: 250000 100000
        v2/batch/cpu.stat: nr_periods 5|nr_throttled 1|throttled_usec 7
        v2/batch/cpuset.cpus.effective: 0-7
        v2/batch/memory.max: 4096
        v2/batch/job/memory.max: max
        v2/batch/job/memory.stat: anon 1|file 9000|shmem 0
        v2/batch/job/memory.events: oom 4|oom_kill 3
        v2/batch/job/cpu.pressure: some avg10=0.00 total=10|full avg10=0.00 total=1
        v2/batch/job/memory.pressure: some avg10=0.00 total=20
        v2/batch/job/io.pressure: some avg10=0.00 total=30
        v2/batch/job/io.stat: 8:0 rbytes=9 wbytes=9 rios=1 wios=2";
    let after = "v2/batch/cpu.stat: nr_periods 15|nr_throttled 5|throttled_usec 9
        v2/batch/job/memory.stat: anon 1000|file 9000|shmem 24|anon_thp 0
        v2/batch/job/memory.events: oom 9|oom_kill 4
        v2/batch/job/cpu.pressure: some avg10=0.00 total=15|full avg10=0.00 total=2
        v2/batch/job/io.stat: 253:0 rios=50 wios=50|8:0 rbytes=9 wbytes=9 rios=11 wios=22";
    assert_eq!(
        watch(&[(Version::V2, "v2")], before, after),
        "allowed-cpus=2.5 cpus-requested=1 quota-periods=10 throttled-periods=4 \
         throttled-time=2000 memory-held=1024 memory-limit=4096 oom-kills=1 cpu-stall-time=5000 \
         memory-stall-time=0 io-stall-time=0 cgroup-disk-reads=10 cgroup-disk-writes=20 \
         memory-peak=1024 memory-peak-min=1024 memory-peak-max=1024"
    );
}

#[test]
fn a_v1_job_is_found_in_each_sibling_hierarchy() {
    let before = "cpu/batch/job/cpu.cfs_quota_us: -1
        cpu/batch/job/cpu.cfs_period_us: 100000
        cpu/batch/job/cpu.stat: nr_periods 0|nr_throttled 0|throttled_time 0
        cpuset/batch/job/cpuset.effective_cpus: 0-1,8-9
        memory/batch/job/memory.stat: rss 1|hierarchical_memory_limit 9223372036854771712|total_cache 99|total_rss 500|total_shmem 12
        blkio/batch/job/blkio.throttle.io_serviced_recursive: Total 0";
    let after =
        "blkio/batch/job/blkio.throttle.io_serviced_recursive: 8:0 Read 3|8:0 Write 4|Total 7";
    let mounts = ["cpu", "cpuset", "memory", "blkio"].map(|name| (Version::V1(name), name));
    assert_eq!(
        watch(&mounts, before, after),
        "allowed-cpus=4 cpus-requested=1 quota-periods=0 throttled-periods=0 throttled-time=0 \
         memory-held=512 oom-kills=0 cgroup-disk-reads=3 cgroup-disk-writes=4 memory-peak=512 \
         memory-peak-min=512 memory-peak-max=512"
    );
}

#[test]
fn a_job_without_controllers_has_the_node_and_no_request() {
    let bare = watch(&[(Version::V2, "v2")], "v2/batch/job/cgroup.type: domain", "");
    assert_eq!(
        bare,
        "allowed-cpus=16 cpus-requested=0 process-memory=0 memory-peak=0 memory-peak-min=0 \
         memory-peak-max=0"
    );
}

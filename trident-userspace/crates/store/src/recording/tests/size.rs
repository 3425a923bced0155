//! The size of a value on disk. Simulated counts are written two intervals at a time.

use super::*;

const SECONDS: i64 = 3600;

/// Returns the bytes for each value and the MiB for a day. `job` and `node` give the typical counts
/// of each group, which vary by 10 % from second to second.
fn measure(what: &str, job: &[&[i64]], node: &[&[i64]]) -> (f64, f64) {
    let (_folder, path) = scratch();
    let (database, mut writer) = empty_recording(&path);
    let empty = path.metadata().unwrap().len();
    let groups = |pmu, sizes: &[&[i64]]| {
        (0..).zip(sizes).map(|(number, sizes)| group(pmu, number, sizes.len())).collect::<Vec<_>>()
    };
    let (job_groups, node_groups) = (groups("cpu", job), groups("uncore", node));
    let mut seed = 1_i64;
    let mut around = |size: i64| {
        seed = (seed * 1_103_515_245 + 12345) % (1 << 31);
        size + (size / 10_000) * (seed / 1024 % 1001 - 500) + seed % 7 % (size + 1)
    };

    database.execute_batch("BEGIN").unwrap();
    writer.write(&database, &opening(1)).unwrap();
    for first in (1..SECONDS).step_by(2) {
        let batch = [first, first + 1].map(|n| {
            let cpu_ns = around(job[0][0]).cast_unsigned();
            let length_ns = 1_000_000_000 + around(500_000).cast_unsigned();
            let mut readings = |groups: &[Arc<Group>], sizes: &[&[i64]], span_ns| -> Vec<_> {
                let reading = |(group, sizes): (&Arc<Group>, &&[i64])| Reading {
                    span_ns,
                    counted_ns: span_ns,
                    ..full_reading(group, sizes.iter().map(|size| around(*size)).collect())
                };
                groups.iter().zip(sizes).map(reading).collect()
            };
            let jobs = vec![(JobId(1), readings(&job_groups, job, cpu_ns))];
            let node = vec![(Place::Socket(0), readings(&node_groups, node, length_ns))];
            let length = Duration::from_nanos(length_ns);
            Record::Sample(Sample { length, jobs, node, ..second(n) })
        });
        writer.write(&database, &batch).unwrap();
    }
    writer.finish(&database).unwrap();
    database.execute_batch("COMMIT").unwrap();

    assert_eq!(samples(&read(&path, Selection::default())).count(), 3600);
    let bytes = (path.metadata().unwrap().len() - empty) as f64 / SECONDS as f64;
    let values: usize = job.iter().chain(node).map(|sizes| sizes.len()).sum();
    let figures = (bytes / values as f64, bytes * 86_400.0 / f64::from(1 << 20));
    println!("{what}: {values} values, {:.2} bytes each, {:.1} MiB a day", figures.0, figures.1);
    figures
}

#[test]
fn the_events_of_cerns_tool_take_6_bytes_a_value_and_under_20_mib_a_day() {
    // A busy node of 32 threads: Top-Down, eight ports, four memory channels and a disk.
    let core = [400, 700, 300, 600, 500, 9].map(|count| count * 100_000_000);
    let (ports, memory) = ([9_000_000_000; 8], [40_000_000; 16]);
    let disk = [200, 9_000_000, 40, 2_000_000, 300_000_000];
    let (bytes, mib) = measure("CERN's set", &[&core, &ports], &[&memory, &disk]);
    assert!(bytes <= 6.0 && mib < 20.0, "{bytes} bytes, {mib} MiB");
}

#[test]
fn a_servers_full_set_takes_6_bytes_a_value() {
    // One job on 64 cores with five rotating groups. The node has two sockets with six PCIe stacks
    // each, two disks and a network link.
    let sched = [64_000_000_000, 20_000_000, 5_000_000, 9000, 200];
    let rotating =
        [30_000, 40_000, 90_000, 20_000, 9000, 400, 30, 2].map(|count| count * 1_000_000);
    let steady: [&[i64]; 3] = [&sched, &[50_000], &[150_000_000_000, 200_000_000_000]];
    let job = [&steady[..], &[&rotating[..]; 5]].concat();
    let socket = [900_000_000, 300_000_000, 400_000_000, 100_000_000, 200_000_000];
    let pcie_stack = [30_000_000; 2];
    let device = [200, 9_000_000, 40, 2_000_000, 300_000_000];
    let node = [vec![&socket[..]; 2], vec![&pcie_stack[..]; 12], vec![&device[..]; 3]].concat();
    assert!(measure("a server's set", &job, &node).0 <= 6.0);
}

#[test]
fn a_new_file_is_not_yet_full_under_the_lowest_limit() {
    let (folder, path) = scratch();
    ten_seconds(&path);
    let keep_bytes = Some(1_000_000);
    let archive = Archive { folder: folder.path().into(), keep_for: None, keep_bytes };
    assert!(!archive.is_full(&path));
    std::fs::write(&path, vec![0; 200_000]).unwrap();
    assert!(archive.is_full(&path));
}

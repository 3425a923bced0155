use std::time::{Duration, Instant};

use tempfile::TempDir;
use trident_core::analysis::example::header;
use trident_core::model::{Interval, LiveJobs};

use crate::host::{Machine, pcie};
use crate::jobs::Target;
use crate::plan::Plan;
use crate::sources::example::{describe, write};
use crate::sources::{JobIndex, SOURCES, Setup, Source};

type Node = Vec<Box<dyn Source>>;

/// A machine of two sockets that also has these files.
fn machine(files: &str) -> (TempDir, Machine, Node) {
    let root = tempfile::tempdir().unwrap();
    let base = "devices/system/cpu/online: 0-1
        devices/system/cpu/cpu1/topology/physical_package_id: 1
        bus/event_source/devices/software/type: 1";
    write(root.path(), &format!("{base}\n{files}"));
    let machine = Machine::detect(root.path()).unwrap();
    let mut setup = Setup {
        target: &Target::Node,
        sysfs: root.path(),
        machine: &machine,
        plan: &mut Plan::default(),
        user: 0.into(),
        cpus: 2,
        node_groups: Vec::new(),
        mpi_kernel: None,
        preload: None,
    };
    let node = SOURCES.iter().filter_map(|kind| (kind.open)(&mut setup).unwrap()).collect();
    (root, machine, node)
}

fn read(node: &mut Node, seconds: u64) -> Vec<String> {
    let (live, (owners, exits)) = (LiveJobs::new(header(&[]), Vec::new()), Default::default());
    let jobs = JobIndex { live, owners, exits, command: None, is_last: false };
    let mut interval = Interval::default();
    interval.sample.length = Duration::from_secs(seconds);
    node.iter_mut().try_for_each(|source| source.read(&mut interval, &jobs)).unwrap();
    let places = interval.sample.node;
    places.iter().map(|(place, readings)| format!("{place} {}", describe(readings))).collect()
}

#[test]
fn only_whole_disks_that_worked_are_listed_and_their_times_may_wrap() {
    let stats = |stat: &str| {
        let names = ["sda", "sda/sda1", "dm-0", "nvme0n1"];
        names.map(|name| format!("block/{name}/stat: {stat}\n")).concat()
    };
    let devices = "block/sda/device: x\nblock/nvme0n1/device: x\nblock/nvme0c0n1/device: x
        block/nvme0c0n1/stat: 1 1 1 1 1 1 1 1 0 1 1";
    let (root, _, mut node) = machine(&(stats("1 0 8 4294967295 2 0 16 5 0 10 0") + devices));
    write(root.path(), &stats("4 0 32 1 3 0 18 6 0 17 0"));
    let expected = "disk:sda read-operations=3 read-bytes=12288 write-operations=1 \
                    write-bytes=1024 busy-time=7000000 request-time=3000000";
    assert_eq!(read(&mut node, 1), [expected]);
}

#[test]
fn a_link_that_appears_is_counted_from_then_on_and_virtual_ones_never() {
    let counts = |n: u32| {
        let net = ["eth0", "bond0", "ib0"].map(|name| {
            let at = format!("class/net/{name}/statistics");
            format!("{at}/rx_bytes: {n}\n{at}/tx_bytes: 5\n")
        });
        let at = "class/infiniband/mlx5_0/ports/1/counters";
        net.concat() + &format!("{at}/port_rcv_data: 5\n{at}/port_xmit_data: {n}")
    };
    let (root, _, mut node) = machine("");
    let kinds = "class/net/eth0/device: x\nclass/net/eth0/type: 1\nclass/net/bond0/type: 1
        class/net/ib0/device: x\nclass/net/ib0/type: 32";
    write(root.path(), kinds);
    write(root.path(), &counts(1000));
    assert!(read(&mut node, 60).is_empty());
    write(root.path(), &counts(1100));
    let expected = [
        "ethernet:eth0 ethernet-received-bytes=100 ethernet-sent-bytes=0",
        "infiniband:mlx5_0/1 infiniband-received-bytes=0 infiniband-sent-bytes=400",
    ];
    assert_eq!(read(&mut node, 1), expected);
}

#[test]
fn powercap_gives_each_sockets_energy_across_a_wrap() {
    let zones = |energy: u32| {
        let names =
            [(":1", "package-1"), (":1:0", "core"), (":1:1", "dram"), ("-mmio:0", "package-0")];
        let zone = |(id, name)| {
            let at = format!("class/powercap/intel-rapl{id}");
            format!(
                "{at}/name: {name}\n{at}/max_energy_range_uj: 9000000\n{at}/energy_uj: {energy}\n"
            )
        };
        names.map(zone).concat()
    };
    let (root, _, mut node) = machine(&zones(8_000_000));
    write(root.path(), &zones(1_000_000));
    assert_eq!(read(&mut node, 1), ["socket1 power/energy-pkg/=2 power/energy-ram/=2"]);
}

#[test]
fn a_platform_meters_watts_become_joules() {
    let (_root, _, mut node) = machine(
        "class/hwmon/hwmon0/name: amdgpu\nclass/hwmon/hwmon0/power1_average: 900000000
        class/hwmon/hwmon1/device/name: power_meter
        class/hwmon/hwmon1/device/power1_average: 250000000",
    );
    let deadline = Instant::now() + Duration::from_secs(20);
    while read(&mut node, 1) == ["node meter-energy=0"] && Instant::now() < deadline {
        std::thread::yield_now();
    }
    assert_eq!(read(&mut node, 2), ["node meter-energy=500"]);
}

#[test]
fn a_stack_is_named_by_the_devices_below_its_root_bus() {
    let (root, machine, _) = machine(
        "bus/event_source/devices/uncore_iio_2/cpumask: 0-1
        bus/event_source/devices/uncore_iio_2/die0: 0000:3a
        bus/event_source/devices/uncore_iio_2/die1: 0000:ae
        devices/pci0000:3a/0000:3a:05.0/class: 0x088000
        devices/pci0000:ae/0000:ae:00.0/class: 0x060400
        devices/pci0000:ae/0000:ae:00.0/0000:af:00.0/class: 0x010802
        devices/pci0000:ae/0000:ae:00.0/0000:af:00.0/nvme/nvme3/dev: 1
        devices/pci0000:ae/0000:ae:00.0/0000:b0:00.0/class: 0x030200",
    );
    let names = vec!["nvme3".to_owned(), "GPU 0000:b0:00.0".to_owned()];
    assert_eq!(pcie::devices(root.path(), &machine), [("socket1:stack2".into(), names)].into());
}

//! The counters' names, without their prefix and `_total`.

use trident_core::analysis::Amounts;

pub struct JobCounter {
    pub name: &'static str,
    pub help: &'static str,
    pub value: fn(&Amounts) -> Option<f64>,
}

const fn counter(
    name: &'static str,
    value: fn(&Amounts) -> Option<f64>,
    help: &'static str,
) -> JobCounter {
    JobCounter { name, help, value }
}

pub const JOB_COUNTERS: [JobCounter; 9] = [
    counter("cpu_seconds", |all| all.cpu_seconds, "Time on a CPU."),
    counter(
        "allocated_cpu_seconds",
        |all| all.allocated_cpu_seconds,
        "The CPUs that were allowed, times the time that passed.",
    ),
    counter(
        "run_queue_seconds",
        |all| all.run_queue_seconds,
        "Time that threads were ready to run, and waited for a CPU.",
    ),
    counter("io_wait_seconds", |all| all.io_wait_seconds, "Time that threads were blocked on I/O."),
    counter(
        "counted_seconds",
        |all| all.counted_seconds,
        "The CPU time during which events were counted.",
    ),
    counter("page_faults", |all| all.page_faults, "Page faults, as counted."),
    counter("instructions", |all| all.instructions, "Instructions completed, as counted."),
    counter("cycles", |all| all.cycles, "Clock cycles, as counted."),
    counter(
        "topdown_estimated_seconds",
        |all| all.top_down_estimated_seconds,
        "The CPU time whose Top-Down shares are estimates.",
    ),
];

/// One of the node's rates, and the counter that integrates it.
pub struct Flow {
    pub rate: &'static str,
    pub name: &'static str,
    pub help: &'static str,
}

const fn flow(rate: &'static str, name: &'static str, help: &'static str) -> Flow {
    Flow { rate, name, help }
}

pub const FLOWS: [Flow; 16] = [
    flow("memory_read_bytes_per_second", "memory_read_bytes", "Read from DRAM."),
    flow("memory_write_bytes_per_second", "memory_write_bytes", "Written to DRAM."),
    flow(
        "memory_total_bytes_per_second",
        "memory_traffic_bytes",
        "Moved to and from DRAM, where the two cannot be told apart.",
    ),
    flow("pcie_read_bytes_per_second", "pcie_read_bytes", "Read from memory by PCIe devices."),
    flow("pcie_write_bytes_per_second", "pcie_write_bytes", "Written to memory by PCIe devices."),
    flow("disk_read_bytes_per_second", "disk_read_bytes", "Read from disks."),
    flow("disk_write_bytes_per_second", "disk_write_bytes", "Written to disks."),
    flow("disk_reads_per_second", "disk_reads", "Reads that disks completed."),
    flow("disk_writes_per_second", "disk_writes", "Writes that disks completed."),
    flow("ethernet_received_bytes_per_second", "ethernet_received_bytes", "Received by Ethernet."),
    flow("ethernet_sent_bytes_per_second", "ethernet_sent_bytes", "Sent by Ethernet."),
    flow(
        "infiniband_received_bytes_per_second",
        "infiniband_received_bytes",
        "Received by InfiniBand.",
    ),
    flow("infiniband_sent_bytes_per_second", "infiniband_sent_bytes", "Sent by InfiniBand."),
    flow("package_watts", "package_joules", "Energy that the processors used."),
    flow("dram_watts", "dram_joules", "Energy that the memory used."),
    flow("platform_watts", "platform_joules", "Energy that the whole machine used."),
];

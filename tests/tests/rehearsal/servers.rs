//! The machines that are rehearsed.

use crate::server::{Pmu, Server};

type Names = &'static [&'static str];

const EVENT: (&str, &str) = ("event", "0-7");
const UMASK: (&str, &str) = ("umask", "8-15");
const CMASK: (&str, &str) = ("cmask", "24-31");
const CAS: Names = &["UNC_M_CAS_COUNT.RD", "UNC_M_CAS_COUNT.WR"];
const CAS_BY_SUBCHANNEL: Names = &[
    "UNC_M_CAS_COUNT_SCH0.RD",
    "UNC_M_CAS_COUNT_SCH1.RD",
    "UNC_M_CAS_COUNT_SCH0.WR",
    "UNC_M_CAS_COUNT_SCH1.WR",
];
const GOLDEN_COVE: Names = &[
    "CPU_CLK_UNHALTED.THREAD_P",
    "INST_RETIRED.ANY_P",
    "TOPDOWN.SLOTS_P",
    "INT_MISC.UOP_DROPPING",
    "TOPDOWN.BACKEND_BOUND_SLOTS",
    "UOPS_RETIRED.SLOTS",
];
const FOUR_WIDE: Names = &[
    "CPU_CLK_UNHALTED.THREAD_P",
    "INST_RETIRED.ANY_P",
    "IDQ_UOPS_NOT_DELIVERED.CORE",
    "UOPS_ISSUED.ANY",
    "UOPS_RETIRED.RETIRE_SLOTS",
    "CPU_CLK_UNHALTED.ONE_THREAD_ACTIVE",
];

const fn intel_core(name: &'static str, events: Names) -> Pmu {
    let format = &[EVENT, UMASK, CMASK, ("edge", "18-18"), ("any", "21-21"), ("inv", "23-23")];
    Pmu { name, instances: 0, format, events }
}

const fn amd_core(events: Names) -> Pmu {
    Pmu { name: "cpu", instances: 0, format: &[("event", "0-7,32-35"), UMASK, CMASK], events }
}

const fn plain(name: &'static str, instances: usize, events: Names) -> Pmu {
    Pmu { name, instances, format: &[EVENT, UMASK], events }
}

const PCIE_STACKS: Pmu = Pmu {
    name: "uncore_iio",
    instances: 3,
    format: &[EVENT, UMASK, ("ch_mask", "36-47"), ("fc_mask", "48-50")],
    events: &[
        "UNC_IIO_DATA_REQ_OF_CPU.MEM_READ.ALL_PARTS",
        "UNC_IIO_DATA_REQ_OF_CPU.MEM_WRITE.ALL_PARTS",
    ],
};

pub const BROADWELL: Server = Server {
    cpu_id: "GenuineIntel-6-4F-1",
    model: "broadwellx",
    definitions: ("intel/BDX/events", ""),
    cores: &[intel_core("cpu", FOUR_WIDE)],
    uncore: &[
        plain("uncore_imc", 5, CAS),
        plain("uncore_cbox", 10, &[]),
        plain("uncore_ha", 1, &[]),
    ],
    listing: Some("sysfs/bdx-2s-e5-2630v4.txt"),
    flows: &[("memory_read", 5 * 64), ("memory_write", 5 * 64)],
    nodes_per_socket: 1,
};

pub const SAPPHIRE_RAPIDS: Server = Server {
    cpu_id: "GenuineIntel-6-8F-8",
    model: "sapphirerapids",
    definitions: ("intel/SPR/events", ""),
    cores: &[intel_core("cpu", GOLDEN_COVE)],
    uncore: &[plain("uncore_imc", 8, CAS), plain("uncore_imc_free_running", 4, &[]), PCIE_STACKS],
    flows: &[
        ("memory_read", 8 * 64),
        ("memory_write", 8 * 64),
        ("pcie_read", 3 * 4),
        ("pcie_write", 3 * 4),
    ],
    nodes_per_socket: 1,
    listing: None,
};

pub const GRANITE_RAPIDS: Server = Server {
    cpu_id: "GenuineIntel-6-AD-1",
    model: "graniterapids",
    definitions: ("intel/GNR/events", ""),
    uncore: &[plain("uncore_imc", 8, CAS_BY_SUBCHANNEL), PCIE_STACKS],
    flows: &[
        ("memory_read", 8 * 2 * 64),
        ("memory_write", 8 * 2 * 64),
        ("pcie_read", 3 * 4),
        ("pcie_write", 3 * 4),
    ],
    ..SAPPHIRE_RAPIDS
};

pub const ALDER_LAKE: Server = Server {
    cpu_id: "GenuineIntel-6-9A-3",
    model: "alderlake",
    definitions: ("intel/ADL/events", ""),
    cores: &[
        intel_core(
            "cpu_core",
            &["TOPDOWN.SLOTS_P", "TOPDOWN.BACKEND_BOUND_SLOTS", "UOPS_RETIRED.SLOTS"],
        ),
        intel_core(
            "cpu_atom",
            &["TOPDOWN_FE_BOUND.ALL", "TOPDOWN_BE_BOUND.ALL", "TOPDOWN_RETIRING.ALL"],
        ),
    ],
    uncore: &[],
    flows: &[],
    ..SAPPHIRE_RAPIDS
};

/// A Milan with four NUMA nodes in a socket. The fabric's `cpumask` is unaffected, as the kernel
/// goes by CPUID's nodes and not by NUMA's.
pub const MILAN: Server = Server {
    cpu_id: "AuthenticAMD-25-1-1",
    model: "amdzen3",
    definitions: ("amd/amdzen3", ""),
    cores: &[amd_core(&[
        "ls_not_halted_cyc",
        "ex_ret_ops",
        "de_dis_uop_queue_empty_di0",
        "fp_ret_sse_avx_ops.all",
    ])],
    uncore: &[Pmu {
        name: "amd_df",
        instances: 0,
        format: &[("event", "0-7,32-35,59-60"), UMASK],
        events: &["dram_channel_data_controller_%"],
    }],
    flows: &[("memory_total", 8 * 64)],
    nodes_per_socket: 4,
    ..SAPPHIRE_RAPIDS
};

pub const NEOVERSE_N2: Server = Server {
    cpu_id: "0x410fd493",
    model: "neoverse-n2",
    definitions: ("arm", "neoverse-n2-r0p3"),
    cores: &[Pmu {
        name: "armv8_pmuv3",
        instances: 1,
        format: &[("event", "0-15")],
        events: &[
            "CPU_CYCLES",
            "INST_RETIRED",
            "STALL_SLOT",
            "OP_SPEC",
            "BR_MIS_PRED",
            "FP_FIXED_OPS_SPEC",
        ],
    }],
    uncore: &[],
    flows: &[],
    ..SAPPHIRE_RAPIDS
};

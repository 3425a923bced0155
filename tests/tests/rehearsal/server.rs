//! The servers that are rehearsed, and their sysfs trees.
//!
//! Every PMU has the software type and its fields in `config1`, so each event opens as a clock and
//! its encoding shows in the attribute. The fields' bits are those of the kernel's drivers.

use std::fs;

use tempfile::TempDir;

/// The CPU of each socket.
pub const CPUS: [u64; 2] = [0, 1];

pub struct Server {
    pub cpu_id: &'static str,
    pub model: &'static str,
    /// The vendor's files that define its events.
    pub definitions: &'static [&'static str],
    pub core: Pmu,
    pub uncore: &'static [Pmu],
}

pub struct Pmu {
    pub name: &'static str,
    /// Each has a folder `NAME_N`; with none, the one folder is `NAME`.
    pub instances: usize,
    pub format: &'static [(&'static str, &'static str)],
    /// The vendor's names for what the default set must open on it.
    pub events: &'static [&'static str],
}

const EVENT: (&str, &str) = ("event", "0-7");
const UMASK: (&str, &str) = ("umask", "8-15");
const CMASK: (&str, &str) = ("cmask", "24-31");
const CAS: &[&str] = &["UNC_M_CAS_COUNT.RD", "UNC_M_CAS_COUNT.WR"];

pub const SKYLAKE: Server = Server {
    cpu_id: "GenuineIntel-6-55-4",
    model: "skylakex",
    definitions: &["intel/SKX/events/skylakex_core.json", "intel/SKX/events/skylakex_uncore.json"],
    core: Pmu {
        name: "cpu",
        instances: 0,
        format: &[EVENT, UMASK, CMASK],
        events: &[
            "CPU_CLK_UNHALTED.THREAD_P",
            "INST_RETIRED.ANY_P",
            "IDQ_UOPS_NOT_DELIVERED.CORE",
            "UOPS_ISSUED.ANY",
            "UOPS_RETIRED.RETIRE_SLOTS",
            "INT_MISC.RECOVERY_CYCLES",
            "CPU_CLK_UNHALTED.ONE_THREAD_ACTIVE",
            "CPU_CLK_UNHALTED.REF_XCLK",
        ],
    },
    uncore: &[
        Pmu { name: "uncore_imc", instances: 6, format: &[EVENT, UMASK], events: CAS },
        Pmu {
            name: "uncore_iio",
            instances: 3,
            format: &[EVENT, UMASK, ("ch_mask", "36-43"), ("fc_mask", "44-46")],
            events: &[
                "UNC_IIO_DATA_REQ_OF_CPU.MEM_READ.PART#",
                "UNC_IIO_DATA_REQ_OF_CPU.MEM_WRITE.PART#",
            ],
        },
        Pmu { name: "uncore_iio_free_running", instances: 3, format: &[EVENT, UMASK], events: &[] },
    ],
};

pub const SAPPHIRE_RAPIDS: Server = Server {
    cpu_id: "GenuineIntel-6-8F-8",
    model: "sapphirerapids",
    definitions: &[
        "intel/SPR/events/sapphirerapids_core.json",
        "intel/SPR/events/sapphirerapids_uncore.json",
        "intel/SPR/events/sapphirerapids_uncore_experimental.json",
    ],
    core: Pmu {
        name: "cpu",
        instances: 0,
        format: &[EVENT, UMASK, CMASK],
        events: &[
            "CPU_CLK_UNHALTED.THREAD_P",
            "INST_RETIRED.ANY_P",
            "TOPDOWN.SLOTS_P",
            "IDQ_BUBBLES.CORE",
            "INT_MISC.UOP_DROPPING",
            "TOPDOWN.BACKEND_BOUND_SLOTS",
            "UOPS_RETIRED.SLOTS",
        ],
    },
    uncore: &[
        Pmu { name: "uncore_imc", instances: 8, format: &[EVENT, UMASK], events: CAS },
        Pmu { name: "uncore_imc_free_running", instances: 4, format: &[EVENT, UMASK], events: &[] },
        Pmu {
            name: "uncore_iio",
            instances: 3,
            format: &[EVENT, UMASK, ("ch_mask", "36-47"), ("fc_mask", "48-50")],
            events: &[
                "UNC_IIO_DATA_REQ_OF_CPU.MEM_READ.ALL_PARTS",
                "UNC_IIO_DATA_REQ_OF_CPU.MEM_WRITE.ALL_PARTS",
            ],
        },
    ],
};

pub const GENOA: Server = Server {
    cpu_id: "AuthenticAMD-25-11-1",
    model: "amdzen4",
    definitions: &[
        "amd/amdzen4/core.json",
        "amd/amdzen4/other.json",
        "amd/amdzen4/memory-controller.json",
        "amd/amdzen4/data-fabric.json",
    ],
    core: Pmu {
        name: "cpu",
        instances: 0,
        format: &[("event", "0-7,32-35"), UMASK, CMASK],
        events: &[
            "ls_not_halted_cyc",
            "ex_ret_instr",
            "ex_ret_ops",
            "de_src_op_disp.all",
            "de_no_dispatch_per_slot.no_ops_from_frontend",
            "de_no_dispatch_per_slot.backend_stalls",
            "de_no_dispatch_per_slot.smt_contention",
        ],
    },
    uncore: &[
        Pmu {
            name: "amd_umc",
            instances: 12,
            format: &[EVENT, ("rdwrmask", "8-9")],
            events: &["umc_cas_cmd.rd", "umc_cas_cmd.wr"],
        },
        Pmu {
            name: "amd_df",
            instances: 0,
            format: &[("event", "0-7,32-37"), ("umask", "8-15,24-27")],
            events: &[
                "local_socket_upstream_read_beats_iom#",
                "local_socket_upstream_write_beats_iom#",
                "remote_socket_upstream_read_beats_iom#",
                "remote_socket_upstream_write_beats_iom#",
            ],
        },
    ],
};

pub const NEOVERSE_N2: Server = Server {
    cpu_id: "0x410fd493",
    model: "neoverse-n2",
    definitions: &["arm/neoverse-n2-r0p3.json"],
    core: Pmu {
        name: "armv8_pmuv3",
        instances: 1,
        format: &[("event", "0-15")],
        events: &[
            "CPU_CYCLES",
            "INST_RETIRED",
            "STALL_SLOT",
            "STALL_SLOT_FRONTEND",
            "STALL_SLOT_BACKEND",
            "OP_SPEC",
            "OP_RETIRED",
            "BR_MIS_PRED",
        ],
    },
    uncore: &[],
};

impl Pmu {
    /// With `#` standing for each of 0 to 3.
    pub fn event_names(&self) -> impl Iterator<Item = String> {
        self.events.iter().flat_map(|name| {
            let parts = if name.contains('#') { 0..4 } else { 0..1 };
            parts.map(|part| name.replace('#', &part.to_string()))
        })
    }

    /// AMD numbers the memory controllers through both sockets; other PMUs span the sockets.
    fn is_in_one_socket(&self) -> bool {
        self.name == "amd_umc"
    }

    pub fn instances_per_socket(&self) -> usize {
        if self.is_in_one_socket() { self.instances / 2 } else { self.instances.max(1) }
    }
}

impl Server {
    pub fn sysfs(&self) -> TempDir {
        let tree = TempDir::new().unwrap();
        let write = |path: &str, content: &str| {
            let path = tree.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{content}\n")).unwrap();
        };
        let system =
            |path: &str, content: &str| write(&format!("devices/system/cpu/{path}"), content);
        for list in ["online", "possible", "present"] {
            system(list, "0-1");
        }
        system("smt/active", if self.core.name == "cpu" { "1" } else { "0" });
        for cpu in CPUS {
            system(&format!("cpu{cpu}/topology/physical_package_id"), &cpu.to_string());
        }
        write("bus/event_source/devices/software/type", "1");
        for pmu in self.uncore.iter().chain([&self.core]) {
            for instance in 0..pmu.instances.max(1) {
                let number =
                    if pmu.instances == 0 { String::new() } else { format!("_{instance}") };
                let folder = format!("bus/event_source/devices/{}{number}", pmu.name);
                let file = |name: &str, content: &str| write(&format!("{folder}/{name}"), content);
                file("type", "1");
                for (term, bits) in pmu.format {
                    file(&format!("format/{term}"), &format!("config1:{bits}"));
                }
                match pmu.name {
                    "cpu" => {}
                    "armv8_pmuv3" => file("cpus", "0-1"),
                    _ if pmu.is_in_one_socket() => {
                        file("cpumask", &(instance / pmu.instances_per_socket()).to_string());
                    }
                    _ => file("cpumask", "0,1"),
                }
            }
        }
        tree
    }
}

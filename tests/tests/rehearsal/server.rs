//! A server that is rehearsed, and its sysfs tree.
//!
//! Every PMU has the software type, so each event opens as a clock. A core's fields are in `config1`
//! and the others' in `config2`, where the encoding shows in the attribute.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

/// The CPU of each socket, or of each kind of core.
pub const CPUS: [u64; 2] = [0, 1];

pub struct Server {
    pub cpu_id: &'static str,
    pub model: &'static str,
    /// The vendor's files that define its events, as a folder and the start of their names.
    pub definitions: (&'static str, &'static str),
    /// One core PMU, or on a hybrid machine one for each CPU.
    pub cores: &'static [Pmu],
    pub uncore: &'static [Pmu],
    pub nodes_per_socket: u64,
    /// A listing of a real machine's PMUs in the reference data, to take in place of made-up ones.
    pub listing: Option<&'static str>,
    /// For each of the node's `NAME_bytes_per_second`, one socket's bytes when every event counts
    /// one.
    pub flows: &'static [(&'static str, u32)],
}

pub struct Pmu {
    pub name: &'static str,
    /// Each instance has a folder `NAME_N`. With zero instances, the only folder is `NAME`.
    pub instances: usize,
    /// Each term and its bits, as in the kernel's driver.
    pub format: &'static [(&'static str, &'static str)],
    /// The vendor's names for the events that the default set must open on this PMU.
    pub events: &'static [&'static str],
}

impl Pmu {
    /// The events' names, with `%` expanded to each of 0 to 7.
    pub fn event_names(&self) -> impl Iterator<Item = String> {
        self.events.iter().flat_map(|name| {
            let parts = if name.contains('%') { 8 } else { 1 };
            (0..parts).map(|part| name.replace('%', &part.to_string()))
        })
    }

    /// AMD numbers the memory controllers through both sockets; other PMUs span the sockets.
    fn is_in_one_socket(&self) -> bool {
        self.name == "amd_umc"
    }

    pub fn instances_per_socket(&self) -> usize {
        if self.is_in_one_socket() { self.instances / 2 } else { self.instances.max(1) }
    }

    /// The PMU's sysfs files, as `path:content`.
    fn files(&self) -> Vec<String> {
        let mut files = Vec::new();
        for instance in 0..self.instances.max(1) {
            let cpus = match self.name {
                "cpu" => None,
                "cpu_core" => Some("cpus:0".to_owned()),
                "cpu_atom" => Some("cpus:1".to_owned()),
                "armv8_pmuv3" => Some("cpus:0-1".to_owned()),
                _ if self.is_in_one_socket() => {
                    Some(format!("cpumask:{}", instance / self.instances_per_socket()))
                }
                _ => Some("cpumask:0,1".to_owned()),
            };
            let number = if self.instances == 0 { String::new() } else { format!("_{instance}") };
            let format =
                self.format.iter().map(|(term, bits)| format!("format/{term}:config:{bits}"));
            let contents = format.chain(cpus).chain(["type:1".to_owned()]);
            files.extend(contents.map(|file| format!("{}{number}/{file}", self.name)));
        }
        files
    }
}

/// A real machine's core and uncore PMUs, moved to our two CPUs and made clocks.
fn listed_files(listing: &str) -> Vec<String> {
    let files = listing.lines().filter_map(|line| line.strip_prefix("/sys/devices/"));
    let files = files.filter(|file| file.starts_with("cpu/") || file.starts_with("uncore_"));
    let moved = |file: &str| match file.split_once(':') {
        Some((path, _)) if path.ends_with("/type") => format!("{path}:1"),
        Some((path, "0,10")) => format!("{path}:0,1"),
        _ => file.to_owned(),
    };
    files.map(moved).collect()
}

impl Server {
    pub fn sockets(&self) -> u64 {
        if self.cores.len() == 1 { 2 } else { 1 }
    }

    pub fn sysfs(&self, reference: &Path) -> TempDir {
        let tree = TempDir::new().unwrap();
        let write = |path: &str, content: &str| {
            let path = tree.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{content}\n")).unwrap();
        };
        let system = |path: &str, content: &str| write(&format!("devices/system/{path}"), content);
        for list in ["online", "possible", "present"] {
            system(&format!("cpu/{list}"), "0-1");
        }
        system("cpu/smt/active", if self.cores[0].name.starts_with("cpu") { "1" } else { "0" });
        for cpu in CPUS {
            let socket = cpu % self.sockets();
            system(&format!("cpu/cpu{cpu}/topology/physical_package_id"), &socket.to_string());
        }
        for node in 0..self.sockets() * self.nodes_per_socket {
            let cpus =
                CPUS.iter().filter(|cpu| *cpu % self.sockets() * self.nodes_per_socket == node);
            let cpus: Vec<_> = cpus.map(u64::to_string).collect();
            system(&format!("node/node{node}/cpulist"), &cpus.join(","));
        }
        write("bus/event_source/devices/software/type", "1");
        let files = match self.listing {
            Some(path) => listed_files(&fs::read_to_string(reference.join(path)).unwrap()),
            None => self.cores.iter().chain(self.uncore).flat_map(Pmu::files).collect(),
        };
        for (path, content) in files.iter().map(|file| file.split_once(':').unwrap()) {
            let is_core = self.cores.iter().any(|core| path.starts_with(core.name));
            let content = content.replace("config:", if is_core { "config1:" } else { "config2:" });
            write(&format!("bus/event_source/devices/{path}"), &content);
        }
        tree
    }
}

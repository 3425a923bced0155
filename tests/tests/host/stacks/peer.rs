//! Debian's programs, sampled in one run by us and by `perf record --call-graph dwarf`.

use std::collections::HashMap;
use std::ops::Range;
use std::process::Command;

use trident_tests::{Folder, figure, require_root};

use super::sample;

/// Sample counts, by the function that was running.
#[derive(Default)]
struct Sampled {
    functions: HashMap<String, f64>,
    whole: f64,
}

impl Sampled {
    fn all(&self) -> f64 {
        self.functions.values().sum()
    }

    fn share(&self, function: &str) -> f64 {
        self.functions.get(function).unwrap_or(&0.0) / self.all()
    }

    fn hottest(&self) -> Vec<&str> {
        let mut names: Vec<_> = self.functions.keys().map(String::as_str).collect();
        names.sort_by(|a, b| self.share(b).total_cmp(&self.share(a)));
        names.into_iter().take(10).collect()
    }
}

/// The address ranges of a binary's functions according to binutils, and the address of its first
/// byte.
fn functions(folder: &Folder, binary: &str) -> (Vec<Range<u64>>, u64) {
    let words = ["-lW", "--debug-dump=frames,no-follow-links", binary];
    let text = folder.succeed(Command::new("readelf").args(words));
    let hex = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap();
    let ranges = text.lines().filter_map(|line| line.split_once(" pc=")?.1.split_once(".."));
    let first = text.lines().find(|line| line.trim().starts_with("LOAD")).unwrap();
    (
        ranges.map(|(start, end)| hex(start)..hex(end)).collect(),
        hex(first.split_whitespace().nth(2).unwrap()),
    )
}

fn of_perf(folder: &Folder, comm: &str) -> Sampled {
    let script =
        folder.shell(&format!("perf script -i perf.data --no-inline --comms {comm} -F ip,sym,dso"));
    let (mut sampled, mut binaries) = (Sampled::default(), HashMap::new());
    for sample in script.split("\n\n").map(str::trim) {
        let frames: Vec<Vec<_>> =
            sample.lines().map(|line| line.split_whitespace().collect()).collect();
        let Some([address, symbol, .., binary]) = frames.first().map(Vec::as_slice) else {
            continue;
        };
        let binary = binary.trim_matches(['(', ')']);
        // Drop the symbol's version, and the suffix of a compiler's clone.
        let mut name = symbol.split(['@', '.']).next().unwrap().to_owned();
        // Each of these functions has both names.
        name = name.replace("__memmove_", "__memcpy_").replace("__random", "random");
        if symbol.ends_with("@plt") {
            name += "@plt";
        }
        // perf has only addresses for a function without a symbol.
        if name == "[unknown]" && binary.starts_with('/') {
            let (ranges, base) =
                binaries.entry(binary).or_insert_with(|| functions(folder, binary));
            let address = *base + u64::from_str_radix(address, 16).unwrap();
            let start =
                ranges.iter().find(|range| range.contains(&address)).map_or(0, |range| range.start);
            name = format!("{}+{start:#x}", binary.rsplit('/').next().unwrap());
        }
        *sampled.functions.entry(name).or_default() += 1.0;
        let roots = ["__libc_start_main", "start_thread", "_dl_start"];
        let is_root = |frame: &Vec<&str>| roots.iter().any(|root| frame[1].starts_with(root));
        sampled.whole += f64::from(u8::from(frames.iter().any(is_root)));
    }
    sampled
}

fn ours(folder: &Folder, comm: &str) -> Sampled {
    let sql = "WITH running AS (
                   SELECT path_id, min(distance), function AS name FROM path_frames
                   WHERE kind IN ('function', 'kernel', 'mark') GROUP BY path_id)
               SELECT name, samples, whole FROM running JOIN call_paths USING (path_id) WHERE comm = ?";
    let database = rusqlite::Connection::open(folder.path("run.trident")).unwrap();
    let (mut query, mut sampled) = (database.prepare(sql).unwrap(), Sampled::default());
    for row in query.query_map([comm], |row| <(String, f64, f64)>::try_from(row)).unwrap() {
        let (name, count, whole) = row.unwrap();
        *sampled.functions.entry(name).or_default() += count;
        sampled.whole += count * whole;
    }
    sampled
}

fn agrees(comm: &str, preparation: &str, command: &str) {
    let folder = Folder::new();
    folder.shell(preparation);
    let record = "perf record -o perf.data --quiet --no-buildid-cache -e cpu-clock -F 1009 --call-graph dwarf";
    sample(&folder, &format!("{record} -- {command} >/dev/null"));
    let (perf, ours) = (of_perf(&folder, comm), ours(&folder, comm));
    let samples = [perf.all(), ours.all()];
    assert!(samples.iter().all(|all| *all > 2000.0), "{samples:?} samples");

    let mut names = perf.hottest();
    names.extend(ours.hottest().into_iter().filter(|name| !perf.hottest().contains(name)));
    figure!("{} of the ten hottest are the same", 20 - names.len());
    let mut worst = 0.0_f64;
    for name in names {
        let (a, b) = (ours.share(name), perf.share(name));
        let error =
            (a.midpoint(b) * (1.0 - a.midpoint(b)) * (1.0 / ours.all() + 1.0 / perf.all())).sqrt();
        figure!("{:5.1} % against perf's {:5.1} %  {name}", a * 100.0, b * 100.0);
        worst = worst.max((a - b).abs() / error);
    }
    figure!("the largest difference is {worst:.1} standard errors");
    assert!(worst < 4.0);

    let [a, b] = [&ours, &perf].map(|tool| tool.whole / tool.all());
    figure!("whole paths: {:.2} % against perf's {:.2} %", a * 100.0, b * 100.0);
    // The two tools sample different moments, and at some moments a process has no stack.
    assert!(a >= b - 3.0 / ours.all() && a > 0.99);
}

#[test]
#[ignore = "slow"]
fn hpcc() {
    require_root!();
    // One process, and a matrix of 2,200 rows.
    let input = "sed '6s/^[0-9]*/2200/; 11,12s/^2/1/' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt";
    agrees("hpcc", input, "env OMPI_MCA_ess_singleton_isolated=1 hpcc");
}

#[test]
#[ignore = "slow"]
fn xz() {
    require_root!();
    agrees("xz", "cat /usr/bin/* 2>/dev/null | head -c 20M >input", "xz -T2 -6 --stdout input");
}

#[test]
#[ignore = "slow"]
fn python() {
    require_root!();
    let script = "cat >work.py <<END
import ast, inspect, json, pydoc, re
text = inspect.getsource(pydoc)
for _ in range(60):
    words = re.findall('[a-z]+', ast.dump(ast.parse(text)))
    json.loads(json.dumps(sorted(words), indent=1))
END";
    agrees("python3", script, "/usr/bin/python3 work.py");
}

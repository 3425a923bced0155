//! The limits of `docs/limits.md`, each tried under a cap on memory and CPU time.

use std::fs;
use std::process::Command;

use trident_tests::{Ended, Folder, Process, trident_path};

const ROW: &str = "5,,cs,9,100.00,,\n";
const FORMAT: &str = "[time]\ncolumn = 't'\nformat = 'unix'\n[entity]\ncolumn = 'job'\n[gauges]\n";
const TRACE: &str = "import rows --trace-format own.toml -o new.trident";

/// A folder with a small recording, `a.trident`, in which commands run under the caps.
struct Limited(Folder);

impl Limited {
    fn new() -> Self {
        let folder = Self(Folder::new());
        folder.with("rows", ROW).run("import rows -o a.trident", &[]).expect_status(0);
        folder
    }

    fn with(&self, name: &str, text: &str) -> &Self {
        self.0.write(name, text);
        self
    }

    /// The caps leave room for a build without optimisation.
    fn run(&self, words: &str, more: &[&str]) -> Ended {
        let mut command = Command::new("prlimit");
        command.args(["--as=1073741824", "--cpu=20", "--core=0"]).arg(trident_path());
        Process::run(command.args(words.split(' ')).args(more).current_dir(&self.0))
    }

    #[track_caller]
    fn refuses(&self, words: &str, more: &[&str], status: i32, cause: &str) {
        let stderr = self.run(words, more).expect_status(status).stderr;
        assert!(stderr.contains(cause) && stderr.len() < 1000, "{cause}: {stderr:.1000}");
        assert!(!self.0.path("new.trident").exists());
    }
}

fn each(count: usize, text: impl Fn(usize) -> String) -> String {
    (0..count).map(text).collect()
}

fn events(count: usize) -> String {
    each(count, |n| format!("{n},,e{n},9,100.00,,\n"))
}

#[test]
fn a_file_past_a_limit_is_refused() {
    let folder = Limited::new();
    let cern = "Trident with specs,st=2026-03-01T12:00:00Z,nc=8,ht=2,ns=1,in=1000\nTIMESTAMP;EPOCH";
    for (text, cause) in [
        ("x".repeat((1 << 20) + 1), "longer than 1 MiB"),
        (events(4097), "4096 events"),
        (events(4096) + &each(1024, |n| format!("5,,e0,job{n},9,100.00,,\n")), "times cgroups"),
        (format!("# started on Mon Mar  2 10:00:00 2026\n{ROW}").repeat(10_001), "10000 runs"),
        (format!("{cern}{}\n", ";INST".repeat(4095)), "4096 columns"),
        // These two would make a naive parser recurse deeply, or search again from each word.
        (format!("timestamp, power.draw [W{}]\n", "/s".repeat(400_000)), "declares W"),
        (format!("S0-D{}\n", " a-D".repeat(100_000)), "holds no counts"),
    ] {
        folder.with("rows", &text).refuses("import rows -o new.trident", &[], 1, cause);
    }
    let far = "import rows --append -o a.trident --start 9026-03-01T12:00:00Z";
    let recording = || fs::read(folder.0.path("a.trident")).unwrap();
    let before = recording();
    folder.with("rows", ROW).refuses(far, &[], 1, "4,400 years");
    assert!(recording() == before);
    folder.refuses("import /dev/zero -o new.trident", &[], 1, "not UTF-8 text");
}

#[test]
fn a_run_with_the_most_events_is_stored_whole() {
    let folder = Limited::new();
    folder.with("rows", &events(4096)).run("import rows -o new.trident", &[]).expect_status(0);
    let sql = "SELECT count(*), sum(value) FROM job_counters";
    let stdout = folder.run("query --format csv new.trident", &[sql]).expect_status(0).stdout;
    assert_eq!(stdout.lines().last(), Some(&*format!("4096,{}", 4095 * 4096 / 2)));
}

#[test]
fn a_trace_or_its_format_past_a_limit_is_refused() {
    let folder = Limited::new();
    let gauges = |count| format!("{FORMAT}{}", each(count, |n| format!("g{n} = {{}}\n")));
    let jobs = |count| format!("t,job,g0\n{}", each(count, |n| format!("1,{n},1\n")));
    let words = format!("missing = [{}]\n", "'x',".repeat(65));
    for (format, rows, status, cause) in [
        (gauges(257), jobs(1), 2, "256 series"),
        (words + &gauges(1), jobs(1), 2, "64 words"),
        (gauges(0) + &format!("g0.column = [{}]", "'x',".repeat(65)), jobs(1), 2, "64 words"),
        (gauges(1), jobs(65_537), 1, "65536 jobs or devices"),
        (gauges(256), jobs(16_385), 1, "series times jobs"),
        (gauges(1), "title\n".repeat(101) + &jobs(1), 1, "no line near its top"),
        (gauges(1), r#"{"t":"#.repeat(100_000), 1, "recursion limit"),
    ] {
        folder.with("own.toml", &format).with("rows", &rows).refuses(TRACE, &[], status, cause);
    }
}

#[test]
fn metrics_past_a_limit_are_refused() {
    let folder = Limited::new();
    let report = "report a.trident --metrics own.toml";
    let sum = |count| format!("m = '{}1'\n", "1+".repeat(count));
    let long = |letter: &str| letter.repeat(400_000);
    for (text, cause) in [
        ("#".repeat((1 << 20) + 1), "larger than 1 MiB"),
        (format!("m = {}", "[".repeat(100_000)), "max recursion depth"),
        (format!("m = '{}'", "(".repeat(100_000)), "nests more than 32 deep"),
        (sum(512), "more than 1024 parts"),
        (each(17, |n| format!("m{n} = 'm{}'\n", n + 1)) + "m17 = '1'", "nest more than 16 deep"),
        (sum(500) + &each(4000, |n| format!("m{n} = 'm'\n")), "65536 parts in all"),
        (each(4097, |n| format!("m{n} = '1'\n")), "4096 metrics"),
        (format!("[events]\ne = '{}'", long("e")), "longer than 512 bytes"),
        (format!("m = '{}'\n[constants]\n{} = 1", long("a"), long("b")), "unknown name"),
    ] {
        folder.with("own.toml", &text).refuses(report, &[], 2, cause);
    }
    folder.refuses("report a.trident --metrics /dev/zero", &[], 2, "larger than 1 MiB");
}

#[test]
fn a_file_of_perfmon_past_the_limit_is_refused() {
    let folder = Limited::new();
    folder.with("mapfile.csv", "Family-model,Filename,EventType\nGenuineIntel-6-8F,/a.json,core\n");
    fs::File::create(folder.0.path("a.json")).unwrap().set_len(65 << 20).unwrap();
    folder.refuses("list --cpu GenuineIntel-6-8F --perfmon .", &[], 2, "larger than 64 MiB");
}

#[test]
fn a_thousand_metrics_are_derived() {
    let folder = Limited::new();
    folder.with("own.toml", &each(1000, |n| format!("m{n} = 'cs + {n}'\n")));
    let ended = folder.run("report a.trident --format json --metrics own.toml", &[]);
    let summary: serde_json::Value = serde_json::from_str(&ended.expect_status(0).stdout).unwrap();
    assert_eq!(summary["jobs"][0]["metrics"]["m999"], 1004.0);
}

#[test]
fn an_argument_past_a_limit_is_refused() {
    let folder = Limited::new();
    for (option, value, cause) in [
        ("-I", "999us".to_owned(), "between 1ms and ten years"),
        ("-d", "11years".to_owned(), "between 1ms and ten years"),
        ("-e", "cs,".repeat(257), "more than 256 events"),
        ("-e", "e".repeat(513), "longer than 512 bytes"),
    ] {
        folder.refuses(option, &[&value, "--", "true"], 2, cause);
    }
    folder.refuses("--config /dev/zero", &[], 2, "larger than 1 MiB");
    folder.refuses("query a.trident", &["SELECT zeroblob(900000000)"], 1, "too big");
}

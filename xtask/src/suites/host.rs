//! Runs test executables on this machine, with or without root.

use std::ffi::OsStr;

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::cargo::{self, Built};
use crate::failures::run_tests;
use crate::{debian, folders, sudo};

/// The test targets that need root on this kernel.
const AS_ROOT: [&str; 2] = ["host", "rehearsal"];
/// The Python packages that read exported datasets.
const ENGINES: [&str; 2] = ["duckdb-cli==2.0.1", "pyspark==4.3.0"];
/// The tests as root that may run beside each other, as filters on their names.
///
/// All others run alone. List a test here only if it needs no quiet machine, does not keep the CPUs
/// busy, and makes no cgroup that another test's `--jobs` would take for a scheduler's job.
const CONCURRENT: [&str; 15] = [
    "archive::",
    "command::",
    "errors::",
    "formats::",
    "mpi::bystanders::",
    "mpi::signatures::",
    "other_users::",
    "outputs::",
    "own_metrics::",
    "prometheus::token::",
    "report::",
    "service::",
    "summaries::",
    "table::",
    "unit::",
];
/// Those tests mostly wait, so this many share two CPUs well.
const CONCURRENT_THREADS: usize = 3;

/// Runs every step, and then fails if any of them did.
pub fn all(outcomes: impl Iterator<Item = Result<()>>) -> Result<()> {
    let failures: Vec<_> = outcomes.filter_map(Result::err).map(|e| format!("{e:#}")).collect();
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    Ok(())
}

/// One build serves every suite on the host: choosing packages would change their dependencies'
/// features, and compile those again.
fn build_for_host(sh: &Shell) -> Result<Built> {
    cargo::build(cmd!(sh, "cargo build --locked --workspace --all-targets"))
}

/// Runs the unit tests of every crate in the workspace, and the end-to-end tests that need no root.
pub fn unprivileged(sh: &Shell, filter: &[String]) -> Result<()> {
    let built = build_for_host(sh)?;
    let _trident = sh.push_env("TRIDENT_BIN", built.binary("trident-bpf")?);
    let _workload = sh.push_env("TRIDENT_WORKLOAD", built.binary("workload")?);
    let mut count = 0;
    let tests =
        built.tests.iter().filter(|test| test.name != "guest" && !AS_ROOT.contains(&&*test.name));
    all(tests.map(|test| {
        let _inside = sh.push_dir(&test.package);
        let command = || sh.cmd(&test.path).env("CARGO_MANIFEST_DIR", &test.package).args(filter);
        let selected = list_tests(command())?.len();
        count += selected;
        if selected > 0 {
            run_tests(command())?;
        }
        Ok(())
    }))?;
    ensure!(count > 0, "no test matches {filter:?}");
    Ok(())
}

pub fn with_engines(sh: &Shell, filter: &[String]) -> Result<()> {
    let environment = folders::cache()?.join("engines");
    cmd!(sh, "python3 -m venv {environment}").run()?;
    cmd!(sh, "{environment}/bin/pip install --quiet").args(ENGINES).run()?;
    let _engines = sh.push_env("TRIDENT_ENGINES", environment.join("bin"));
    unprivileged(sh, &[filter, &["--ignored".to_owned()]].concat())
}

pub fn with_pprof(sh: &Shell, filter: &[String]) -> Result<()> {
    let folder = folders::cached("pprof", |folder| {
        // Debian ships only pprof's source, in a GOPATH with all that it needs.
        let build = cmd!(sh, "go build -o {folder}/pprof github.com/google/pprof");
        let settings =
            [("GO111MODULE", "off"), ("GOPATH", "/usr/share/gocode"), ("CGO_ENABLED", "0")];
        Ok(build.envs(settings).run()?)
    })?;
    let _pprof = sh.push_env("TRIDENT_PPROF", folder.join("pprof"));
    unprivileged(sh, &[filter, &["--ignored".to_owned()]].concat())
}

pub fn as_root(
    sh: &Shell,
    ignored: bool,
    optimised: bool,
    more_variables: &[(&str, &OsStr)],
    filter: &[String],
) -> Result<()> {
    let built = build_for_host(sh)?;
    let release = optimised.then(|| cargo::build(cargo::binaries(sh, "release"))).transpose()?;
    let binaries = release.as_ref().unwrap_or(&built);
    let ignored = ignored.then_some("--ignored");
    // Prometheus is only unpacked, because installing the package would start its server.
    let architecture = cmd!(sh, "dpkg --print-architecture").quiet().read().ok();
    let prometheus = architecture.as_ref().map(|name| debian::unpacked(sh, "prometheus", name));
    let prometheus = prometheus.transpose()?.map(|files| files.join("usr/bin"));
    let older = architecture.map(|name| debian::unpacked_from_11(sh, &["dash", "libc6"], &name));
    let older = older.transpose()?;
    let mut count = 0;
    all(AS_ROOT.into_iter().map(|name| {
        let test = built.test(name)?;
        let mut variables = vec![
            ("TRIDENT_BIN", binaries.binary("trident-bpf")?.as_os_str()),
            ("TRIDENT_WORKLOAD", binaries.binary("workload")?.as_os_str()),
            ("CARGO_MANIFEST_DIR", test.package.as_os_str()),
        ];
        variables.extend(more_variables);
        variables.extend(prometheus.as_ref().map(|bin| ("TRIDENT_PROMETHEUS", bin.as_os_str())));
        variables.extend(older.as_ref().map(|files| ("TRIDENT_DEBIAN_11", files.as_os_str())));
        let _inside = sh.push_dir(&test.package);
        let selected = list_tests(sh.cmd(&test.path).args(ignored).args(filter))?;
        count += selected.len();
        let run = |arguments: &[String]| {
            // A shell starts background jobs with SIGINT ignored, which the tests would inherit.
            let command = sudo::as_root(sh, "env", &variables).arg("--default-signal");
            run_tests(command.arg(&test.path).args(ignored).args(arguments))
        };
        all(passes(&selected, filter).iter().map(|arguments| run(arguments)))
    }))?;
    ensure!(count > 0, "no test matches {filter:?}");
    Ok(())
}

/// The arguments for each run of an executable in which `filter` has `selected` these tests.
fn passes(selected: &[String], filter: &[String]) -> Vec<Vec<String>> {
    let alone = [filter, &["--test-threads=1".to_owned()]].concat();
    let has_tests = |start: &&str| selected.iter().any(|name| name.starts_with(start));
    if selected.is_empty() {
        Vec::new()
    } else if filter == [""] && CONCURRENT.iter().any(has_tests) {
        let threads = format!("--test-threads={CONCURRENT_THREADS}");
        let concurrent = CONCURRENT.map(str::to_owned).into_iter().chain([threads]);
        let others = CONCURRENT.map(|start| format!("--skip={start}")).into_iter().chain(alone);
        vec![concurrent.collect(), others.collect()]
    } else {
        vec![alone]
    }
}

/// The names of the tests that a test executable's arguments select.
fn list_tests(test: Cmd) -> Result<Vec<String>> {
    let list = test.arg("--list").read()?;
    Ok(list.lines().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned).collect())
}

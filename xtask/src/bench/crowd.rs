//! What the whole service costs among 1,000 live jobs, beside `perf stat --for-each-cgroup`.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::cgroups::Cgroups;
use super::collector::ChildGuard;
use super::figure::Figure;
use super::memory::Memory;
use super::{EVENTS, Setup, ping_pong};

const TOKEN: &str = "benchmark";
const JOBS: u32 = 1000;
const THREADS: u32 = 10;
const TURNS: usize = 5;
/// Long enough for every job to get its first summary, and for its cgroup's files to be opened.
const WARM_UP: Duration = Duration::from_secs(130);
/// The time between two scrapes.
const ROUND: Duration = Duration::from_secs(30);

const SWITCH_TARGET: f64 = 1.1;
const CPU_TARGET_PERCENT: f64 = 1.0;
const MEMORY_TARGET_MIB: f64 = 100.0;

/// Each turn's nanoseconds per switch: inside a job, and between two.
type Times = [Vec<f64>; 2];

pub fn run(setup: &Setup, cgroups: &Cgroups) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let [mut bare, mut alone, mut crowded, mut under_perf] = <[Times; 4]>::default();
    time(setup, cgroups, &mut bare)?;

    let mut service = start_service(setup, folder.path(), address)?;
    cgroups.add_collector(service.0.id())?;
    let mut crowd = None;
    for _ in 0..setup.plan.rounds.min(2) {
        drop(crowd.take());
        // Let the service write the summaries of the jobs that have just ended.
        sleep(Duration::from_secs(20));
        time(setup, cgroups, &mut alone)?;
        crowd = Some(Crowd::start(setup, cgroups)?);
        sleep(Duration::from_secs(2));
        time(setup, cgroups, &mut crowded)?;
    }
    sleep(WARM_UP);
    let scrape = || {
        let jobs = scrape(address)?.matches("\ntrident_job_cpu_seconds_total").count();
        ensure!(jobs > JOBS as usize, "the service knows {jobs} jobs, so its cost is void");
        Ok(())
    };
    let cpu = Figure::mean(&cgroups.collector_shares(2, ROUND, scrape)?);
    let memory = Memory::of(service.0.id())?;
    service.ensure_running("trident-bpf")?;
    drop(service);

    println!("{JOBS} jobs of {THREADS} threads, in each of which one thread wakes every second.");
    println!("The service records, keeps summaries, and is scraped every {} s.", ROUND.as_secs());
    println!("  trident-bpf: {cpu:.2} % of a core; {}", cpu.against(CPU_TARGET_PERCENT));
    let mib = memory.peak + memory.maps;
    let verdict = Figure::exact(mib).against(MEMORY_TARGET_MIB);
    println!("  trident-bpf: {mib:.1} MiB at its peak, with maps; {verdict}");
    if let Some(perf) = &setup.perf {
        let mut perf = start_perf(perf, cgroups)?;
        cgroups.add_collector(perf.0.id())?;
        sleep(Duration::from_secs(10));
        let is_running = || perf.ensure_running("perf");
        let cpu = Figure::mean(&cgroups.collector_shares(2, Duration::from_secs(5), is_running)?);
        let mib = Memory::of(perf.0.id())?.peak;
        println!(
            "  perf stat --for-each-cgroup: {cpu:.2} % of a core, {mib:.1} MiB without the kernel's"
        );
        time(setup, cgroups, &mut under_perf)?;
    }
    drop(crowd);
    time(setup, cgroups, &mut bare)?;

    println!("{:<44}{:>15}{:>18}", "Nanoseconds per switch", "inside a job", "between two jobs");
    let least = |times: &Times| times.each_ref().map(|turns| Figure::least(turns));
    let rows = [
        ("a bare switch", &bare),
        ("trident-bpf, with those jobs alone", &alone),
        ("trident-bpf, in the crowd", &crowded),
        ("perf stat --for-each-cgroup, in the crowd", &under_perf),
    ];
    for (label, times) in rows.into_iter().filter(|(_, times)| !times[0].is_empty()) {
        let [inside, between] = least(times);
        println!("  {label:<42}{inside:15}{between:18}");
    }
    for (case, label) in ["inside a job", "between two jobs"].into_iter().enumerate() {
        let ratio = least(&crowded)[case].over(least(&alone)[case]);
        println!("  in the crowd to alone, {label}: {ratio:.3}; {}", ratio.against(SWITCH_TARGET));
    }
    Ok(())
}

fn time(setup: &Setup, cgroups: &Cgroups, times: &mut Times) -> Result<()> {
    let [first, second] = &cgroups.batch_jobs;
    for _ in 0..TURNS {
        for (turns, partner) in times.iter_mut().zip([first, second]) {
            turns.push(ping_pong::time(&ping_pong::timed_words(setup, [first, partner])?)?);
        }
    }
    Ok(())
}

fn start_service(setup: &Setup, folder: &Path, address: SocketAddr) -> Result<ChildGuard> {
    let mut command = Command::new(&setup.trident);
    command.args(["--jobs", "--quiet", "-I", "1s", "-e", EVENTS, "--listen", &address.to_string()]);
    for name in ["output-dir", "summary-dir", "control-dir"] {
        command.arg(format!("--{name}")).arg(folder.join(name));
    }
    // A scrape needs the token to get every job's series. The service reads the file at its start.
    let mut token = tempfile::NamedTempFile::new()?;
    token.write_all(TOKEN.as_bytes())?;
    let service = ChildGuard::spawn(command.arg("--listen-token").arg(token.path()))?;
    let deadline = Instant::now() + Duration::from_secs(10);
    while let Err(error) = scrape(address) {
        ensure!(Instant::now() < deadline, "the service does not answer: {error}");
        sleep(Duration::from_millis(100));
    }
    Ok(service)
}

fn scrape(address: SocketAddr) -> Result<String> {
    let mut server = TcpStream::connect(address)?;
    let request = format!("GET /metrics HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n");
    server.write_all(request.as_bytes())?;
    Ok(io::read_to_string(server)?)
}

fn start_perf(perf: &Path, cgroups: &Cgroups) -> Result<ChildGuard> {
    let crowd = (1..=JOBS).map(|id| cgroups.scope.join(format!("job_{id}")));
    let folders: Vec<PathBuf> = crowd.chain(cgroups.batch_jobs.clone()).collect();
    let name = |folder: &PathBuf| Ok(cgroups.below_mount(folder)?.display().to_string());
    let names: Vec<_> = folders.iter().map(name).collect::<Result<_>>()?;
    let mut command = Command::new(perf);
    command.args(["stat", "-a", "-x,", "-I", "1000", "-o", "/dev/null", "-e", EVENTS]);
    ChildGuard::spawn(command.arg("--for-each-cgroup").arg(names.join(",")))
}

/// The process that runs the [`JOBS`]. On drop they end, and their cgroups are removed.
struct Crowd(Child);

impl Crowd {
    fn start(setup: &Setup, cgroups: &Cgroups) -> Result<Self> {
        // Keep the jobs off the last CPU, where switches are timed.
        let cpu = ping_pong::cpus()?.first().context("found no CPU to run on")?.to_string();
        let mut command = Command::new(&setup.workload);
        command.args(["--cpu", &cpu, "crowd"]).arg(&cgroups.scope);
        command.args([format!("--count={JOBS}"), format!("--threads={THREADS}")]);
        let mut crowd = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let mut output = BufReader::new(crowd.0.stdout.as_mut().context("it has no stdout")?);
        ensure!(output.read_line(&mut String::new())? > 0, "the crowd ended early");
        Ok(crowd)
    }
}

impl Drop for Crowd {
    fn drop(&mut self) {
        // Waiting closes the child's stdin, which ends it. It fails only if the child is gone.
        let _ = self.0.wait();
    }
}

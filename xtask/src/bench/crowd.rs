//! What the whole service costs among 1,000 live jobs, beside `perf stat --for-each-cgroup`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::cgroups::Cgroups;
use super::collector::Running;
use super::figure::Figure;
use super::footprint::{Memory, share_of_a_core};
use super::switch::printed_time;
use super::{EVENTS, Setup, ping_pong};

const TOKEN: &str = "benchmark";
const JOBS: u32 = 1000;
const THREADS: u32 = 10;
const TURNS: usize = 5;
const BATCHES: u32 = 75;
/// Until every job has had its first summary, and its cgroup's files have been opened.
const STARTING: Duration = Duration::from_secs(130);
/// Between two scrapes.
const ROUND: Duration = Duration::from_secs(30);

const SWITCH_TARGET: f64 = 1.1;
const CPU_TARGET_PERCENT: f64 = 1.0;
const MEMORY_TARGET_MIB: f64 = 100.0;

/// Each turn's nanoseconds per switch: inside a job, and between two.
#[derive(Default)]
struct Times([Vec<f64>; 2]);

pub fn run(setup: &Setup, cgroups: &Cgroups) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let [mut bare, mut alone, mut crowded, mut under_perf] = Default::default();
    time(setup, cgroups, &mut bare)?;

    let mut service = start_service(setup, folder.path(), address)?;
    cgroups.account_for(service.0.id())?;
    let mut crowd = None;
    for _ in 0..setup.plan.rounds.min(2) {
        drop(crowd.take());
        // Until the ends of the last crowd have been written.
        sleep(Duration::from_secs(20));
        time(setup, cgroups, &mut alone)?;
        crowd = Some(Crowd::start(setup, cgroups)?);
        sleep(Duration::from_secs(2));
        time(setup, cgroups, &mut crowded)?;
    }
    sleep(STARTING);
    let scrape = || {
        let jobs = scrape(address)?.matches("\ntrident_job_cpu_seconds_total").count();
        ensure!(jobs > JOBS as usize, "the service knows {jobs} jobs, so its cost is void");
        Ok(())
    };
    let own_cpu = share_of_a_core(cgroups, 2, ROUND, scrape)?;
    let own = Memory::of(service.0.id())?;
    ensure!(service.0.try_wait()?.is_none(), "trident-bpf ended early");
    drop(service);

    println!("{JOBS} jobs of {THREADS} threads, in each of which one thread wakes every second.");
    println!("The service records, keeps summaries, and is scraped every {} s.", ROUND.as_secs());
    let verdict = own_cpu.verdict(CPU_TARGET_PERCENT);
    println!("  trident-bpf: {own_cpu:.2} % of a core; at most {CPU_TARGET_PERCENT}: {verdict}");
    let mib = own.peak + own.maps;
    let verdict = Figure::exact(mib).verdict(MEMORY_TARGET_MIB);
    println!(
        "  trident-bpf: {mib:.1} MiB at its peak, with maps; at most {MEMORY_TARGET_MIB}: {verdict}"
    );
    if let Some(perf) = &setup.perf {
        let mut perf = start_perf(perf, cgroups)?;
        cgroups.account_for(perf.0.id())?;
        sleep(Duration::from_secs(10));
        let is_running = || {
            ensure!(perf.0.try_wait()?.is_none(), "perf ended early");
            Ok(())
        };
        let cpu = share_of_a_core(cgroups, 2, Duration::from_secs(5), is_running)?;
        let mib = Memory::of(perf.0.id())?.peak;
        println!(
            "  perf stat --for-each-cgroup: {cpu:.2} % of a core, {mib:.1} MiB without the kernel's"
        );
        time(setup, cgroups, &mut under_perf)?;
    }
    drop(crowd);
    time(setup, cgroups, &mut bare)?;

    println!("{:<44}{:>15}{:>18}", "Nanoseconds per switch", "inside a job", "between two jobs");
    let least = |times: &Times| times.0.each_ref().map(|turns| Figure::least(turns));
    let rows = [
        ("a bare switch", &bare),
        ("trident-bpf, with those jobs alone", &alone),
        ("trident-bpf, in the crowd", &crowded),
        ("perf stat --for-each-cgroup, in the crowd", &under_perf),
    ];
    for (label, times) in rows.into_iter().filter(|(_, times)| !times.0[0].is_empty()) {
        let [inside, between] = least(times);
        println!("  {label:<42}{inside:15}{between:18}");
    }
    for (case, label) in ["inside a job", "between two jobs"].into_iter().enumerate() {
        let ratio = least(&crowded)[case].over(least(&alone)[case]);
        let verdict = ratio.verdict(SWITCH_TARGET);
        println!(
            "  in the crowd to alone, {label}: {ratio:.3}; at most {SWITCH_TARGET}: {verdict}"
        );
    }
    Ok(())
}

fn time(setup: &Setup, cgroups: &Cgroups, times: &mut Times) -> Result<()> {
    let cpu = ping_pong::cpus()?.pop().context("found no CPU to run on")?;
    let [first, second] = &cgroups.batch_jobs;
    for _ in 0..TURNS {
        for (turns, partner) in times.0.iter_mut().zip([first, second]) {
            turns.push(printed_time(&ping_pong::words(setup, cpu, BATCHES, [first, partner]))?);
        }
    }
    Ok(())
}

fn start_service(setup: &Setup, folder: &Path, address: SocketAddr) -> Result<Running> {
    let mut command = Command::new(&setup.trident);
    command.args(["--jobs", "--quiet", "-I", "1s", "-e", EVENTS, "--listen", &address.to_string()]);
    for name in ["output-dir", "summary-dir", "control-dir"] {
        command.arg(format!("--{name}")).arg(folder.join(name));
    }
    // So that a scrape gets every job's series. It is read at the start.
    let mut token = tempfile::NamedTempFile::new()?;
    token.write_all(TOKEN.as_bytes())?;
    let service = Running(command.arg("--listen-token").arg(token.path()).spawn()?);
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
    let mut page = String::new();
    server.read_to_string(&mut page)?;
    Ok(page)
}

fn start_perf(perf: &Path, cgroups: &Cgroups) -> Result<Running> {
    let crowd = (1..=JOBS).map(|id| cgroups.scope.join(format!("job_{id}")));
    let folders: Vec<PathBuf> = crowd.chain(cgroups.batch_jobs.clone()).collect();
    let name = |folder: &PathBuf| Ok(cgroups.below_mount(folder)?.display().to_string());
    let names: Vec<_> = folders.iter().map(name).collect::<Result<_>>()?;
    let mut command = Command::new(perf);
    command.args(["stat", "-a", "-x,", "-I", "1000", "-o", "/dev/null", "-e", EVENTS]);
    Ok(Running(command.arg("--for-each-cgroup").arg(names.join(",")).spawn()?))
}

/// Its jobs end, and their cgroups go, when it is dropped.
struct Crowd(Child);

impl Crowd {
    fn start(setup: &Setup, cgroups: &Cgroups) -> Result<Self> {
        // Away from the CPU that is timed.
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
        // This closes its stdin first, and fails only if it is gone already.
        let _ = self.0.wait();
    }
}

//! What the manual's commands take for granted: programs, recordings, jobs and the service.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use trident_tests::{Cgroup, Process, Site, Workload, set_mode, succeed, trident_path};

use super::page::{Page, checkout};

/// Scripts that replace programs on the `PATH`. The test is root already, and must pause no
/// collector but its own.
const SCRIPTS: [(&str, &str); 4] = [
    ("sudo", r#"exec env "$@""#),
    ("mpicc", r#"exec mpicc.openmpi "$@""#),
    ("mpirun", r#"shift; exec "$CHECKOUT/tests/programs/launch.sh" openmpi shm "$@""#),
    (
        "trident-bpf",
        r#"case "$1 ${2-}" in
           pause* | resume*) set -- "$@" --control-dir "$SITE/control" ;;
           "mpi-wrapper "*) set -- mpi-wrapper "$SITE/wrapper" ;;
           "report --job") set -- "$@" --summary-dir "$SITE/summaries" ;;
           esac
           echo $$ > collector.pid
           exec "$TRIDENT_BIN" "$@""#,
    ),
];

/// Makes the files that each page starts with.
const FILES: &str = r#"
    cc -O2 -g -fopenmp "$CHECKOUT/tests/programs/simulate.c" -o simulate
    mpicc -O2 "$CHECKOUT/tests/programs/halo.c" -o ring
    printf '#!/bin/sh\nexec ./ring 1000000 5\n' > solver && chmod +x solver
    touch input.dat
    ln -s "$CHECKOUT/tests" tests
    for name in prmon.txt gpu.csv queue.jsonl queue.toml; do cp "tests/tests/traces/samples/$name" .; done
    trident-bpf --stacks --quiet -o run.trident -- ./simulate
    for name in job before after node1; do cp run.trident $name.trident; done
    printf '2000,,cycles,1000,100.00,,\n3000,,instructions,1000,100.00,,\n9,msec,task-clock,1000,100.00,,\n' > counts
    trident-bpf import counts -o main.trident && cp main.trident branch.trident
    ln -s "$SITE/recordings" nodes
    for job in "--job 4242" "--job 1234.0" "nodes --job 4711"; do
        until trident-bpf report $job; do sleep 0.2; done
    done
    mkdir "$SITE/ranks" && ln -s "$SITE/ranks" ranks
    trident-bpf --mpi --quiet -o ranks/0.trident -- mpirun -n 1 ./solver
    rm collector.pid
    if [ "${TRIDENT_REFERENCE-}" ]; then ln -s "$TRIDENT_REFERENCE/vendor/intel" perfmon; fi
"#;

pub struct Fixture {
    /// A process in the cgroup `job42`.
    pub running: Workload,
    _service: Process,
    _job42: Cgroup,
    pub site: Site,
}

impl Fixture {
    pub fn new() -> Self {
        let site = Site::new("");
        let batch = site.batch.name();
        let summaries = site.path("summaries");
        let keys = format!("job-pattern = ['{batch}/job42', '{batch}/ended-(?<id>.+)']");
        site.configure(&format!(
            "{keys}\ninterval = '1s'\nsummary-dir = '{}'",
            summaries.display()
        ));
        let service = site.start();

        let job42 = site.batch.child("job42");
        let running = Workload::held_in(&job42, "faults 1");
        for id in ["4242", "4711", "1234.0"] {
            let cgroup = site.batch.child(&format!("ended-{id}"));
            Workload::held_in(&cgroup, "faults 100").finish();
            cgroup.remove();
        }
        let fixture = Self { running, _service: service, _job42: job42, site };
        fixture.write_scripts();
        fixture.write_files();
        fixture
    }

    fn write_scripts(&self) {
        fs::create_dir(self.site.path("bin")).unwrap();
        for (name, script) in SCRIPTS {
            let path = self.site.path("bin").join(name);
            fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
            set_mode(path, 0o755);
        }
    }

    fn write_files(&self) {
        let files = self.site.path("files");
        fs::create_dir(&files).unwrap();
        succeed(&mut self.shell(FILES, &files));
        let sql = Page::read("docs/sql.md");
        fs::write(files.join("fleet.sql"), sql.blocks("sql").last().unwrap()).unwrap();
        let config = fs::read_to_string(checkout().join("dist/config.toml")).unwrap();
        let config = config.replace("/var/lib/trident-bpf", "lib");
        fs::write(files.join("config.toml"), config + "control-dir = 'control'\n").unwrap();
    }

    /// Copies those files into a page's folder, except the recordings that the page makes itself.
    pub fn copy_files(&self, folder: &Path, commands: &[String]) {
        let files = fs::read_dir(self.site.path("files")).unwrap();
        for file in files.map(Result::unwrap) {
            let output = format!("-o {}", file.file_name().display());
            let makes = |line: &String| line.contains(&output) && !line.contains("--append");
            if commands.iter().any(makes) {
                continue;
            }
            let copy = folder.join(file.file_name());
            match fs::read_link(file.path()) {
                Ok(target) => symlink(target, copy).unwrap(),
                Err(_) => drop(fs::copy(file.path(), copy).unwrap()),
            }
        }
    }

    pub fn shell(&self, script: &str, folder: &Path) -> Command {
        let inherited = env::var_os("PATH").unwrap();
        let path = [self.site.path("bin")].into_iter().chain(env::split_paths(&inherited));
        let mut command = Command::new("bash");
        command.args(["-e", "-o", "pipefail", "-c", script]).current_dir(folder);
        command.env("PATH", env::join_paths(path).unwrap()).env("OMP_NUM_THREADS", "2");
        command.env("CHECKOUT", checkout()).env("SITE", self.site.path(""));
        command.env("TRIDENT_BIN", trident_path()).env_remove("SUDO_UID").env_remove("SUDO_USER");
        command
    }
}

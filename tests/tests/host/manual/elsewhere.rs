//! The manual's commands that this test cannot run, by their first lines.

/// Each entry has the suite that covers some commands, or the reason why none does, and then those
/// commands.
pub const ELSEWHERE: &[(&str, &[&str])] = &[
    ("no suite: it builds a release", &["cargo xtask run"]),
    (
        "cargo xtask accept slow, with a --root of its own",
        &[
            r#"cargo install --locked --git "file://$PWD" trident-userspace"#,
            "sudo install ~/.cargo/bin/trident-bpf /usr/local/bin",
        ],
    ),
    (
        "cargo xtask accept service, which builds the .deb alike and installs it with dpkg",
        &["cargo xtask dist", "sudo apt install ./target/dist/trident-bpf_0.1.0_amd64.deb"],
    ),
    (
        "cargo xtask accept service, which asks systemd the same by `systemctl show`",
        &["systemctl status trident-bpf"],
    ),
    ("cargo xtask accept service", &["sudo systemctl reload trident-bpf"]),
    (
        "cargo xtask accept fuzz, for less time",
        &["TRIDENT_FUZZ_SECONDS=600 cargo xtask accept fuzz -- import"],
    ),
    (
        "no suite: no guest has dnf, and the tarball holds the files of the .deb",
        &[
            "sudo dnf install ./target/dist/trident-bpf-0.1.0-1.x86_64.rpm",
            "sudo tar -xf trident-bpf-0.1.0-x86_64.tar.gz -C / --strip-components=1 --no-overwrite-dir",
            "sudo systemctl daemon-reload && sudo systemctl enable --now trident-bpf",
        ],
    ),
    (
        "cargo xtask accept slurm-v1 slurm-v2",
        &[
            "sudo install -D -m 644 /dev/null /etc/systemd/system/trident-bpf.service.d/sys-admin.conf",
            "sudo systemctl daemon-reload && sudo systemctl restart trident-bpf",
            "sbatch --constraint=counters job.sh",
        ],
    ),
    (
        "cargo xtask test host, with a collector for each rank under mpirun",
        &["srun sh -c 'exec trident-bpf --mpi --quiet -o ranks/$SLURM_PROCID.trident -- ./solver'"],
    ),
    ("cargo xtask accept htcondor", &["/usr/share/trident-bpf/htcondor/summary"]),
    ("no suite: it is HTCondor's own, and only waits", &["condor_wait job.log"]),
    (
        "cargo xtask accept fleet, which takes them from the page",
        &[
            r#"duckdb -csv -c "CREATE VIEW job_counters AS"#,
            r#"SPARK_LOCAL_IP=127.0.0.1 spark-sql --master 'local[2]' --conf spark.ui.enabled=false -e ""#,
        ],
    ),
    (
        "cargo xtask test pprof, on a profile of its own",
        &["pprof -top -lines -tagfocus=rank=0 job.pb.gz"],
    ),
    (
        "no suite: both come from the internet",
        &[
            "git clone --depth 1 https://github.com/intel/perfmon",
            "flamegraph.pl job.folded > job.svg",
        ],
    ),
];

//! Checks the service's unit against the oldest systemd that it supports: 239, of Enterprise Linux
//! 8.

use std::collections::BTreeSet;
use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::{Pid, Signal, kill_process};
use trident_tests::{Process, Site, Workload, require_root};

use crate::confined;

const UNIT: &str = include_str!("../../../dist/trident-bpf.service");

/// The directives in `src/core/load-fragment-gperf.gperf.m4`. Look a new word up in that version's
/// source before adding it to one of these lists.
const DIRECTIVES: &str = "After Before CapabilityBoundingSet Description Documentation ExecReload \
    ExecStart InaccessiblePaths LimitMEMLOCK LimitNOFILE LockPersonality MemoryDenyWriteExecute Nice \
    NoNewPrivileges PrivateDevices PrivateTmp ProtectControlGroups ProtectHome ProtectKernelModules \
    ProtectKernelTunables ProtectSystem Restart RestartPreventExitStatus RestartSec \
    RestrictAddressFamilies RestrictNamespaces RestrictRealtime RuntimeDirectory \
    RuntimeDirectoryPreserve StateDirectory SystemCallArchitectures SystemCallErrorNumber \
    SystemCallFilter Type WantedBy WatchdogSec";
/// The system calls that `src/shared/seccomp-util.c` has in `@system-service`.
const SYSTEM_SERVICE: &str = "\
    accept4 access arch_prctl bind brk capget capset chdir chmod clock_gettime clock_nanosleep \
    clone close connect dup2 dup3 epoll_create1 epoll_ctl epoll_pwait epoll_wait eventfd2 execve \
    exit exit_group faccessat fallocate fchmod fchown fchownat fcntl fdatasync flock fstat fstatfs \
    fsync ftruncate futex getcwd getdents64 getegid geteuid getgid getgroups getpid getpriority \
    getrandom getrusage getsockname getsockopt gettid getuid getxattr ioctl kill linkat listen lseek \
    lstat madvise memfd_create mkdir mkdirat mmap mprotect mremap munmap newfstatat open openat \
    pipe2 poll ppoll prctl pread64 prlimit64 pwrite64 read readlink readlinkat recvfrom recvmsg \
    rename renameat renameat2 restart_syscall rt_sigaction rt_sigprocmask rt_sigreturn \
    sched_getaffinity sched_getparam sched_getscheduler sched_setscheduler sched_yield sendmsg \
    sendto set_robust_list set_tid_address setfsgid setfsuid setgroups setpgid setpriority \
    setresgid setresuid setsockopt shutdown sigaltstack signalfd4 socket socketpair stat statfs \
    statx tgkill umask uname unlink unlinkat vfork wait4 waitid write writev";
/// System calls that only a newer C library makes, or that the service can do without.
const DISPENSABLE: &str = "clone3 close_range faccessat2 rseq";

fn settings() -> impl Iterator<Item = (&'static str, &'static str)> {
    UNIT.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once('='))
}

fn words_of(directive: &str) -> impl Iterator<Item = &'static str> {
    let lines = settings().filter(move |(key, value)| *key == directive && !value.starts_with('~'));
    lines.flat_map(|(_, value)| value.split(' '))
}

#[test]
fn systemd_239_knows_every_directive_and_capability() {
    for (key, _) in settings() {
        assert!(DIRECTIVES.split(' ').any(|known| known == key), "{key}");
    }
    // Linux has gained these capabilities since 4.18.
    let newer = ["CAP_PERFMON", "CAP_BPF", "CAP_CHECKPOINT_RESTORE"];
    assert!(!words_of("CapabilityBoundingSet").any(|name| newer.contains(&name)));
}

#[test]
fn the_units_filter_allows_every_call_of_the_service() {
    require_root!();
    let site = Site::new("");
    let (summaries, log) = (site.path("summaries"), site.path("calls"));
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let keys =
        format!("stacks = true\nlisten = '{address}'\nsummary-dir = '{}'", summaries.display());
    site.configure(&keys);
    let strace = ["strace", "--follow-forks", "--quiet=all", "--output", log.to_str().unwrap()];
    let mut command = confined::under(&strace, &site.command());
    let traced = site.ready(Process::spawn(&mut command));
    let first = fs::read_to_string(&log).unwrap();
    let service = Pid::from_raw(first.split(' ').next().unwrap().parse().unwrap()).unwrap();

    let job = site.batch.child("run-2");
    Workload::held_in(&job, "spin 1s").finish();
    drop(job);
    traced.wait_for("a summary", || {
        fs::read_dir(&summaries).is_ok_and(|mut all| all.next().is_some())
    });
    let mut scrape = TcpStream::connect(address).unwrap();
    scrape.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    scrape.read_to_end(&mut Vec::new()).unwrap();
    site.control("pause");
    site.control("resume");
    kill_process(service, Signal::HUP).unwrap();
    site.wait_for_state(&traced, "RELOADING=1");
    kill_process(service, Signal::TERM).unwrap();
    traced.wait().expect_status(0);

    let log = fs::read_to_string(&log).unwrap();
    let calls = log.lines().filter_map(|line| line.split_whitespace().nth(1)?.split_once('('));
    let mut calls: BTreeSet<_> = calls.map(|(name, _)| name).collect();
    assert!(calls.contains("openat2") && calls.contains("setresuid"), "{calls:?}");
    let known = [SYSTEM_SERVICE, DISPENSABLE].into_iter().flat_map(|list| list.split(' '));
    known.chain(words_of("SystemCallFilter")).for_each(|name| _ = calls.remove(name));
    assert!(calls.is_empty(), "{calls:?}");
}

//! Correct programs that a tool could break: each prints `OK`, and has its calls counted exactly.
//!
//! The programs of one test run under one collector, each in a folder and a launcher of its own.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use trident_tests::mpi::Mpi;
use trident_tests::require_root;

use super::{Fixture, held_in, source_word};

/// The number of ranks, the command, and each rank's calls beyond [`CALLS_OF_ALL`].
type Case = (u32, &'static str, &'static [(&'static str, u64)]);

const CASES: [Case; 11] = [
    (1, "coro", &[("MPI_Wait", 2)]),
    (1, "coro up", &[("MPI_Wait", 2)]),
    (1, "throw_main", &[("MPI_Send", 1)]),
    (2, "throw_op", &[("MPI_Allreduce", 1)]),
    (1, "leave signal", &[("MPI_Recv", 1), ("MPI_Send", 1)]),
    (1, "leave longjmp", &[("MPI_Send", 1)]),
    (1, "leave exit", &[("MPI_Wait", 1)]),
    (1, "leave cancel", &[("MPI_Wait", 1)]),
    (1, "leave fork", &[("MPI_Wait", 1)]),
    (1, "seccomp before $(cat ../before)", &[]),
    (1, "seccomp after $(cat ../after)", &[]),
];
const CALLS_OF_ALL: [(&str, u64); 2] = [("MPI_Sendrecv", 30), ("MPI_Finalize", 1)];

struct Programs {
    fixture: Fixture,
    library: &'static str,
}

impl Programs {
    fn build(library: &'static str) -> Self {
        let (fixture, harm) = (Fixture::new(), source_word("harm"));
        fixture.run_unwatched(&format!(
            r"for name in coro leave seccomp; do
                  mpicc.{library} -O2 -fexceptions {harm}/$name.c -o $name
              done
              cxx='mpicxx.{library} -O2 -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX'
              $cxx -shared -fPIC {harm}/throw_lib.cc -o throw_lib.so
              $cxx {harm}/throw_main.cc $PWD/throw_lib.so -o throw_main
              $cxx {harm}/throw_op.cc -o throw_op

              # A filter allows what the program does from that point on, when nothing watches it.
              touch go
              for when in before after; do
                  HOLD=1 ./launch {library} shm 1 strace -f -n -o trace ./seccomp $when
                  sed -n '/NO_NEW_PRIVS/,$ s/^[0-9 ]*\[ *\([0-9]*\)\].*/\1/p' trace | sort -u >$when
                  test -s $when
              done
              rm go held.0"
        ));
        Self { fixture, library }
    }

    fn folder(&self, index: usize) -> PathBuf {
        self.fixture.path(&index.to_string())
    }

    /// A script that starts all the cases at once, and waits for them.
    fn script(&self) -> String {
        let start = |(index, (ranks, command, _)): (usize, &Case)| {
            // Launchers of Open MPI that start together must not share a temporary folder.
            format!(
                "(mkdir {index}; cd {index}; ln -s ../go; export TMPDIR=$PWD
                  ../launch {} shm {ranks} ../{command} >printed 2>&1 || echo status $? >>printed) &",
                self.library
            )
        };
        CASES.iter().enumerate().map(start).collect::<String>() + "wait"
    }

    fn pids(&self) -> Option<Vec<Vec<u32>>> {
        CASES.iter().enumerate().map(|(index, case)| held_in(&self.folder(index), case.0)).collect()
    }

    #[track_caller]
    fn check(&self, mpi: &Mpi) {
        let (mut wrong, mut all_ranks) = (Vec::new(), 0);
        for (index, (ranks, command, own_calls)) in CASES.into_iter().enumerate() {
            all_ranks += ranks as usize;
            let printed = fs::read_to_string(self.folder(index).join("printed")).unwrap();
            // The launcher may mix the lines of two ranks.
            let rest = ["caught", "A resumed in A", "B resumed in B", "\n"]
                .iter()
                .fold(printed.clone(), |rest, usual| rest.replace(usual, ""));
            if rest != "OK".repeat(ranks as usize) {
                wrong.push(format!("{command} printed: {printed:.600}"));
                continue;
            }
            let expected: BTreeMap<_, _> = own_calls.iter().copied().chain(CALLS_OF_ALL).collect();
            for pid in held_in(&self.folder(index), ranks).unwrap() {
                let measured = mpi.ranks.iter().filter(|rank| rank.pid == pid);
                let calls = measured.clone().flat_map(|rank| &rank.operations);
                let calls = calls.filter(|op| op.calls > 0 && !op.name.starts_with("MPI_Init"));
                let calls: BTreeMap<_, _> = calls.map(|op| (&*op.name, op.calls)).collect();
                let fates: Vec<_> = measured.map(|rank| &rank.fate).collect();
                if calls != expected || fates != ["finalized"] {
                    wrong.push(format!("{command} is {fates:?} with {calls:?}, not {expected:?}"));
                }
            }
        }
        assert!(wrong.is_empty(), "{}\n{:?}", wrong.join("\n"), mpi.notes);
        assert_eq!(mpi.ranks.len(), all_ranks, "a forked child is no rank");
    }

    fn launch(&self) {
        let job = self.fixture.measure("", &self.script());
        self.check(job.mpi());
        assert_eq!(job.mpi().codes(), ["mpi_several_runs"]);
    }

    fn attach(&self) {
        let launcher = self.fixture.start(&format!("export HOLD=1; {}", self.script()));
        launcher.wait_for("its ranks", || self.pids().is_some());
        let collector = self.fixture.attach("", &self.pids().unwrap().concat());
        self.fixture.finish(launcher);
        self.check(collector.stop().job().mpi());
    }
}

#[test]
fn launched_programs_are_right_and_counted_with_open_mpi() {
    Programs::build("openmpi").launch();
}

#[test]
#[ignore = "slow"]
fn launched_programs_are_right_and_counted_with_mpich() {
    Programs::build("mpich").launch();
}

#[test]
#[ignore = "slow"]
fn attached_programs_are_right_and_counted_with_open_mpi() {
    require_root!();
    Programs::build("openmpi").attach();
}

#[test]
fn attached_programs_are_right_and_counted_with_mpich() {
    require_root!();
    Programs::build("mpich").attach();
}

/// Three processes, each in another kind of wait while its second thread loads MPI.
const WAITS: &str = "for wait in epoll signal read; do
        (mkdir $wait; cd $wait; ln -s ../go; exec ../eintr $wait) &
    done; wait";

fn with_eintr() -> Fixture {
    let fixture = Fixture::new();
    fixture.build("gcc -O2", "harm/eintr.c", "-o eintr");
    fixture
}

#[test]
fn no_wait_of_a_launched_program_is_interrupted() {
    assert_eq!(with_eintr().attempt("", WAITS).1.expect_status(0).stdout, "OK\n".repeat(3));
}

#[test]
fn no_wait_of_an_attached_program_is_interrupted() {
    require_root!();
    let fixture = with_eintr();
    let job = fixture.start(&format!("export HOLD=1; {WAITS}"));
    let is_held = |wait| held_in(&fixture.path(wait), 1).is_some();
    job.wait_for("its programs", || ["epoll", "signal", "read"].into_iter().all(is_held));
    let collector = fixture.attach("", &[]);
    fixture.release();
    assert_eq!(job.wait().expect_status(0).stdout, "OK\n".repeat(3));
    collector.stop();
}

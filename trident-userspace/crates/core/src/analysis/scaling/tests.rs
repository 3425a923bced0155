use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::profile::{Frame, FrameKind, Thread, Weight};
use crate::testing::seeded;

const MAIN: &str = "_start;__libc_start_main@libc.so.6;main";
const TEAM: &str = "__clone3@libc.so.6;start_thread@libc.so.6;libgomp.so.1+0x1d00@libgomp.so.1";
const FORK: &str = "solve;GOMP_parallel@libgomp.so.1";
const REGION: &str = "solve._omp_fn.0;#30";

/// A run that was sampled 100 times a second.
#[derive(Default)]
struct Run {
    profile: Profile,
    seconds: f64,
    has_ranks: bool,
}

impl Run {
    fn lasting(seconds: f64) -> Self {
        Self { seconds, ..Self::default() }
    }

    /// A frame is `NAME`, `NAME@MODULE`, or `#LINE` for a loop.
    fn charge(&mut self, tid: u32, path: &str, weight: &Weight) {
        let (mut end, mut frame) = (None, Frame::mark(""));
        for text in path.split(';') {
            let (name, module) = text.split_once('@').unwrap_or((text, "app"));
            frame = match text.strip_prefix('#').map(|line| line.parse().unwrap()) {
                Some(line) => Frame { kind: FrameKind::Loop, file: "a.c".into(), line, ..frame },
                None => Frame::named(FrameKind::Function, name, module.into()),
            };
            end = Some(self.profile.path(end, &frame));
        }
        let rank = Some(tid).filter(|tid| self.has_ranks && *tid < 100);
        let thread = Thread { pid: 1, tid, rank, ..Thread::default() };
        self.profile.charge(end.unwrap(), &thread, weight);
    }

    fn runs(&mut self, tid: u32, path: &str, samples: u64) {
        self.charge(tid, path, &Weight { samples, events: samples, ..Weight::default() });
    }

    fn blocks(&mut self, tid: u32, path: &str, samples: u64) {
        self.charge(tid, path, &Weight { blocked_ns: samples * 10_000_000, ..Weight::default() });
    }

    fn region(&mut self, tid: u32, samples: u64) {
        let root = if tid == 0 { &format!("{MAIN};{FORK}") } else { TEAM };
        self.runs(tid, &format!("{root};{REGION}"), samples);
    }

    fn side(&self) -> Side<'_> {
        let samples: u64 = self.profile.weights.values().map(|weight| weight.samples).sum();
        Side { profile: &self.profile, seconds: self.seconds, cpu_seconds: samples as f64 / 100.0 }
    }
}

/// 6 s in `prepare`, and `work` samples shared by the threads.
fn openmp(threads: u32, work: u64, spins: bool) -> Run {
    let share = work / u64::from(threads);
    let mut run = Run::lasting(6.0 + share as f64 / 100.0);
    for part in ["read", "sort;qsort@libc.so.6", "index"] {
        run.runs(0, &format!("{MAIN};prepare;#12;{part}"), 200);
    }
    for tid in 0..threads {
        run.region(tid, share);
        let idle = if spins { Run::runs } else { Run::blocks };
        idle(&mut run, tid, &format!("{TEAM};syscall@libc.so.6"), if tid == 0 { 0 } else { 600 });
    }
    run.blocks(99, "start_thread@libc.so.6;logger;poll@libc.so.6", 600);
    run
}

fn compare<'a>(a: &'a Run, b: &'a Run, kind: Kind) -> Scaling<'a> {
    Scaling::between([a.side(), b.side()], Question { kind, workers: None }).unwrap()
}

fn listed(places: &[Place]) -> Vec<String> {
    let rest = |place: &Place| if place.rest { "rest of " } else { "" };
    let line = |at: &Place| format!("{}{} {:.3}", rest(at), at.path.join(";"), at.loss);
    places.iter().map(line).collect()
}

#[test]
fn a_serial_section_has_the_loss_of_amdahls_law_however_the_others_wait() {
    for (few, spins) in [(1, true), (2, true), (2, false)] {
        let (a, b) = (openmp(few, 6400, spins), openmp(16, 6400, spins));
        let loss = 6.0 * (1.0 - f64::from(few) / 16.0) / 10.0;
        for scaling in [compare(&a, &b, Kind::Strong), compare(&b, &a, Kind::Strong)] {
            assert_eq!(scaling.workers_a + scaling.workers_b, few + 16);
            assert!((scaling.loss - loss).abs() < 1e-9);
            let serial = format!("_start;main;prepare;loop at a.c:12 {loss:.3}");
            assert_eq!(listed(&scaling.places), [serial]);
            let [idle] = &scaling.idleness[..] else { panic!("{scaling:?}") };
            assert!(idle.runtime == Some(Runtime::OpenMp) && (idle.loss - loss).abs() < 1e-9);
        }
    }
}

#[test]
fn weak_scaling_blames_only_what_takes_longer() {
    let (a, mut b) = (openmp(2, 800, true), openmp(16, 6400, true));
    b.blocks(0, &format!("{MAIN};save;write@libc.so.6"), 250);
    b.seconds += 2.5;
    assert_eq!(listed(&compare(&a, &b, Kind::Weak).places), ["_start;main;save 0.200"]);
}

#[test]
fn an_uneven_region_and_the_rest_of_main_are_ranked_beside_a_serial_section() {
    let (mut a, mut b) = (openmp(2, 6400, true), openmp(16, 6400, true));
    a.runs(0, MAIN, 400);
    b.runs(0, MAIN, 400);
    b.region(7, 600);
    b.seconds = 20.0;
    assert_eq!(
        listed(&compare(&a, &b, Kind::Strong).places),
        [
            "solve._omp_fn.0;loop at a.c:30 0.300",
            "_start;main;prepare;loop at a.c:12 0.263",
            "rest of _start;main 0.175"
        ]
    );
}

#[test]
fn ranks_are_counted_without_their_launcher_and_replicated_work_is_a_cause() {
    let mpi = |ranks: u32| {
        let (share, talk) = (6400 / u64::from(ranks), 10 * u64::from(ranks));
        let mut run = Run { has_ranks: true, ..Run::lasting((share + talk + 440) as f64 / 100.0) };
        for rank in 0..ranks {
            run.runs(rank, &format!("{MAIN};step;mesh"), 440);
            run.runs(rank, &format!("{MAIN};step;flux"), share);
            let reduce = format!("{MAIN};step;PMPI_Allreduce@libmpi.so.40;poll@libucp.so");
            run.runs(rank, &reduce, talk);
        }
        run.runs(100, "_start;mpirun", 500);
        run
    };
    let (a, b) = (mpi(4), mpi(16));
    let scaling = compare(&a, &b, Kind::Strong);
    assert_eq!((scaling.unit, scaling.workers_a, scaling.workers_b), ("ranks", 4, 16));
    assert_eq!(listed(&scaling.places), ["_start;main;step;mesh 0.330"]);
    assert_eq!(listed(&scaling.idleness), ["_start;main;step;PMPI_Allreduce 0.150"]);
}

#[test]
fn work_that_moves_from_main_to_threads_is_no_loss() {
    let (mut a, mut b) = (Run::lasting(40.0), Run::lasting(10.0));
    a.runs(0, &format!("{MAIN};work"), 4000);
    b.blocks(0, &format!("{MAIN};__pthread_clockjoin_ex@libc.so.6"), 1000);
    (1..=4).for_each(|tid| b.runs(tid, "start_thread@libc.so.6;work", 1000));
    let scaling = compare(&a, &b, Kind::Strong);
    assert!(scaling.workers_b == 4 && scaling.places.is_empty(), "{scaling:?}");
}

#[test]
fn a_short_run_that_clearly_loses_has_its_likely_cause_listed_as_unsure() {
    let [a, b] = [1, 2].map(|threads| {
        let mut run = Run::lasting(0.2 + 0.4 / f64::from(threads));
        run.runs(0, &format!("{MAIN};prepare"), 20);
        (0..threads).for_each(|tid| run.region(tid, 40 / u64::from(threads)));
        run
    });
    let places = compare(&a, &b, Kind::Strong).places;
    assert_eq!(listed(&places), ["_start;main;prepare 0.250"]);
    assert!(places[0].error > places[0].loss && (places[0].excess_seconds - 0.2).abs() < 1e-9);
}

#[test]
fn runs_of_one_size_need_their_workers_given() {
    let run = openmp(2, 6400, true);
    let ask =
        |workers| Scaling::between([run.side(); 2], Question { workers, ..Question::default() });
    assert_eq!(ask(None).unwrap_err(), Unanswered::SameSize(2));
    assert!((ask(Some([1, 4])).unwrap().loss - 0.75).abs() < 1e-9);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(3), ..seeded() })]

    #[test]
    fn samples_that_fall_at_random_on_even_work_are_no_finding(hits in vec((0..16u32, 0..5u8), 2000)) {
        let (mut a, mut b) = (Run::lasting(5.0), Run::lasting(0.625));
        for (n, (tid, part)) in hits.into_iter().enumerate() {
            let (run, threads) = if n % 2 == 0 { (&mut a, 2) } else { (&mut b, 16) };
            run.runs(tid % threads, &format!("{TEAM};{REGION};part{part}"), 1);
        }
        prop_assert_eq!(listed(&compare(&a, &b, Kind::Strong).places), [""; 0]);
    }
}

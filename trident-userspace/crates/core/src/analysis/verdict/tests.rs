use super::Bottleneck::{self, *};
use super::{Confidence, Facts, Verdict};
use crate::analysis::Figures;
use crate::model::Value;

type Numbers<'a> = &'a [(&'a str, f64)];

fn figures(numbers: Numbers) -> Figures<'static> {
    let find = |wanted| numbers.iter().find(|(name, _)| *name == wanted).map(|found| found.1);
    Figures {
        cpu_seconds: find("cpu"),
        run_queue_seconds: find("cpu").map(|_| find("queue").unwrap_or(0.0)),
        metrics: numbers.iter().map(|&(name, n)| (name.into(), Value::Measured(n))).collect(),
        ..Figures::default()
    }
}

/// Ten seconds on a node of two CPUs, unless `change` says otherwise.
fn judge(job: Numbers, node: Numbers, change: impl Fn(&mut Facts)) -> Verdict {
    let (job, node) = (&figures(job), &figures(node));
    let mut facts =
        Facts { job, node, seconds: 10.0, hosts: 1, node_cpus: 2, others_cpu_seconds: 0.0 };
    change(&mut facts);
    let verdict = facts.verdict(&[]);
    assert!((1..=3).contains(&verdict.evidence.len()), "{verdict:?}");
    assert!(!verdict.text.contains("NaN") && !verdict.text.contains("inf "), "{verdict:?}");
    verdict
}

#[track_caller]
fn expect(bottleneck: Bottleneck, job: Numbers, node: Numbers) -> Verdict {
    let verdict = judge(job, node, |_| {});
    assert_eq!(verdict.bottleneck, bottleneck, "{}", verdict.text);
    verdict
}

fn top_down(shares: [f64; 4], more: Numbers<'static>) -> Vec<(&'static str, f64)> {
    let names = ["retiring", "bad_speculation", "frontend_bound", "backend_bound"];
    names.into_iter().zip(shares).chain(more.iter().copied()).collect()
}

const STALLED: [f64; 4] = [0.2, 0.05, 0.05, 0.7];

#[test]
fn a_busy_job_without_counters_and_a_brief_one_are_unknown() {
    expect(Unknown, &[("cpu", 9.9)], &[]);
    expect(Unknown, &[], &[]);
    for seconds in [0.0, 0.01] {
        let brief = judge(&[("cpu", 0.0)], &[], |facts| facts.seconds = seconds);
        assert_eq!(brief.bottleneck, Unknown);
    }
}

#[test]
fn some_queueing_hides_neither_sleep_nor_a_disk() {
    expect(Idle, &[("cpu", 0.5), ("queue", 2.5)], &[]);
    expect(IoLatency, &[("cpu", 1.0), ("queue", 4.0), ("disk_wait_seconds", 5.0)], &[]);
    expect(CpuWait, &[("cpu", 3.0), ("queue", 6.0), ("disk_wait_seconds", 1.0)], &[]);
}

#[test]
fn many_threads_are_not_blamed_for_cpus_that_the_job_never_got() {
    let advice = |cpu| expect(CpuWait, &[("cpu", cpu), ("queue", 25.0)], &[]).advice;
    assert!(advice(19.0).starts_with("Run fewer threads"));
    assert!(advice(6.0).starts_with("Look for other work"));
}

#[test]
fn a_quota_is_named_and_counts_sooner_than_a_queue() {
    expect(Unknown, &[("cpu", 8.0), ("queue", 2.0)], &[]);
    let verdict = expect(CpuWait, &[("cpu", 8.0), ("queue", 2.0), ("throttled_seconds", 2.0)], &[]);
    assert!(verdict.text.contains("quota stopped it for 2.00 s"), "{}", verdict.text);
}

#[test]
fn a_shortage_of_memory_does_not_crowd_out_the_cause_of_a_queue() {
    let job = [("cpu", 8.0), ("queue", 2.0), ("throttled_seconds", 2.0), ("oom_kills", 1.0)];
    let text = expect(CpuWait, &job, &[]).text;
    assert!(text.contains("quota stopped it") && text.contains("lack of memory"), "{text}");
}

#[test]
fn the_size_of_requests_tells_latency_from_bandwidth_at_any_speed() {
    let disk = |bottleneck, rate: f64, requests: f64, per_wait: f64| {
        let job = [
            ("cpu", 1.0),
            ("disk_wait_seconds", 9.0),
            ("disk_read_bytes_per_second", rate),
            ("disk_write_bytes_per_second", 0.0),
            ("disk_reads_per_second", requests),
            ("disk_writes_per_second", 0.0),
            ("disk_bytes_per_wait", per_wait),
        ];
        expect(bottleneck, &job, &[]);
    };
    disk(IoBandwidth, 2e6, 2.0, 1e6);
    // Asynchronous, with 64 requests in a wait.
    disk(IoLatency, 2e9, 5e5, 256e3);
    // Throttled, so that few requests are seen.
    disk(IoLatency, 4e5, 1.0, 4e3);
    disk(IoBandwidth, 2e6, 0.0, 1e6);
}

#[test]
fn threads_that_wait_for_a_poller_wait_for_remote_data() {
    let waits = [("socket_wait_seconds", 9.5), ("lock_wait_seconds", 36.0)];
    expect(RemoteIo, &[&[("cpu", 4.0)], &waits[..]].concat(), &[]);
    expect(LockWait, &[&[("cpu", 11.0)], &waits[..]].concat(), &[]);
}

#[test]
fn waits_do_not_limit_a_job_whose_cpus_are_full() {
    expect(Unknown, &[("cpu", 19.5), ("socket_wait_seconds", 10.0)], &[]);
}

#[test]
fn one_thread_underuses_eight_cpus_unless_other_jobs_fill_them() {
    let on_eight = |job: Numbers, others: f64| {
        judge(job, &[], |facts| (facts.node_cpus, facts.others_cpu_seconds) = (8, others))
    };
    assert_eq!(on_eight(&[("cpu", 10.0)], 0.0).bottleneck, Underused);
    assert_eq!(on_eight(&[("cpu", 10.0)], 60.0).bottleneck, Unknown);
    assert_eq!(on_eight(&[("cpu", 10.0), ("cpus_allocated", 1.0)], 0.0).bottleneck, Unknown);
    let asked = on_eight(&top_down(STALLED, &[("cpu", 10.0), ("cpus_allocated", 4.0)]), 40.0);
    assert_eq!((asked.bottleneck, asked.confidence), (Underused, Confidence::High));
    assert!(asked.text.contains("limited by memory latency"), "{}", asked.text);
}

#[test]
fn level_one_alone_gives_a_verdict() {
    expect(Efficient, &top_down([0.8, 0.05, 0.05, 0.1], &[]), &[]);
    expect(Frontend, &top_down([0.3, 0.1, 0.35, 0.25], &[]), &[]);
    expect(Speculation, &top_down([0.3, 0.4, 0.2, 0.1], &[]), &[]);
    assert_eq!(expect(MemoryLatency, &top_down(STALLED, &[]), &[]).confidence, Confidence::Low);
}

#[test]
fn without_top_down_ipc_and_misses_give_a_verdict() {
    expect(Efficient, &[("ipc", 3.0)], &[]);
    expect(Unknown, &[("ipc", 1.5)], &[]);
    expect(MemoryLatency, &[("ipc", 0.5), ("last_level_misses_per_kilo_instruction", 5.0)], &[]);
    expect(Speculation, &[("ipc", 1.5), ("branch_misses_per_kilo_instruction", 20.0)], &[]);
}

#[test]
fn a_loss_is_judged_against_the_slots_that_the_other_thread_left() {
    expect(Frontend, &top_down([0.3, 0.02, 0.12, 0.06], &[("smt_contention", 0.5)]), &[]);
}

#[test]
fn the_evidence_says_what_went_to_the_cores_other_thread() {
    let shared = &[("smt_contention", 0.25)];
    for (bottleneck, shares) in
        [(Efficient, [0.6, 0.02, 0.03, 0.1]), (Frontend, [0.2, 0.05, 0.4, 0.1])]
    {
        let text = expect(bottleneck, &top_down(shares, shared), &[]).text;
        assert!(text.contains("useful work; 25% went to its other hardware thread."), "{text}");
    }
    let alone =
        expect(Efficient, &top_down([0.8, 0.05, 0.05, 0.1], &[("smt_contention", 0.0)]), &[]);
    assert!(!alone.text.contains("other hardware thread"), "{}", alone.text);
}

#[test]
fn a_near_tie_names_the_rival_and_is_not_sure() {
    let clear = expect(Frontend, &top_down([0.3, 0.05, 0.44, 0.21], &[]), &[]);
    assert!(clear.confidence == Confidence::High && !clear.text.contains("21%"), "{}", clear.text);
    let tie = expect(Frontend, &top_down([0.1, 0.05, 0.44, 0.41], &[]), &[]);
    assert_eq!(tie.confidence, Confidence::Medium);
    assert!(tie.text.contains("for instructions, 41% waiting for data"), "{}", tie.text);
    let halves = top_down(STALLED, &[("memory_bound", 0.34), ("core_bound", 0.36)]);
    assert_eq!(expect(Compute, &halves, &[]).confidence, Confidence::Medium);
}

#[test]
fn a_job_that_hardly_runs_is_not_told_to_shorten_its_locks() {
    let advice = |cpu| expect(LockWait, &[("cpu", cpu), ("lock_wait_seconds", 10.0)], &[]).advice;
    assert!(advice(8.0).starts_with("Hold locks") && advice(0.1).contains("has work at all"));
}

#[test]
fn the_back_end_is_split_by_level_two_or_misses_or_ports() {
    expect(Compute, &top_down(STALLED, &[("memory_bound", 0.1), ("core_bound", 0.6)]), &[]);
    let ports = &[("memory_port_utilization", 0.1), ("arithmetic_port_utilization", 0.5)];
    expect(Compute, &top_down(STALLED, ports), &[]);
    let zen = &[("last_level_misses_per_kilo_instruction", 20.0), ("dispatch_stall_share", 0.8)];
    assert!(expect(MemoryLatency, &top_down(STALLED, zen), &[]).text.contains("80% of its cycles"));
}

#[test]
fn saturated_memory_is_bandwidth_and_may_be_a_neighbours() {
    let (busy, quiet) = ([("memory_utilization", 0.75)], [("memory_utilization", 0.05)]);
    let source = top_down(STALLED, &[("memory_traffic_share", 0.9)]);
    assert!(!expect(MemoryBandwidth, &source, &busy).text.contains("neighbours"));
    expect(MemoryLatency, &source, &quiet);
    let victim = top_down(STALLED, &[("memory_traffic_share", 0.05)]);
    assert!(expect(MemoryBandwidth, &victim, &busy).text.contains("neighbours"));
    let stream = top_down(STALLED, &[("cpu", 10.0), ("memory_bytes_per_second", 12e9)]);
    expect(MemoryBandwidth, &stream, &quiet);
    // On four hosts, each busy CPU draws only 3 GB/s.
    assert_eq!(judge(&stream, &quiet, |facts| facts.hosts = 4).bottleneck, MemoryLatency);
}

#[test]
fn a_shortage_of_memory_is_always_mentioned() {
    let job = [("cpu", 9.9), ("oom_kills", 2.0), ("memory_peak_share", 0.99)];
    let text = expect(Unknown, &job, &[]).text;
    for sign in ["lost 2 of its processes", "99% of its memory"] {
        assert!(text.contains(sign), "{text}");
    }
}

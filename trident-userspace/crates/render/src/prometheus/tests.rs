use trident_core::analysis::Per;
use trident_core::analysis::example::{self, JOB, SECOND};
use trident_core::model::{Batch, Group as Events, Scheduler, Series, SeriesKind, usage};

use super::*;

struct Scraped {
    run: Accumulator,
    state: PrometheusState,
}

impl Scraped {
    fn new(by: By, records: Vec<Record>) -> Self {
        let catalog = Arc::new(Catalog::builtin());
        let run = Accumulator::new(Per::Job, catalog.clone()).with_timelines();
        let mut scraped = Self { run, state: PrometheusState::new(by, catalog) };
        scraped.push(records);
        scraped
    }

    fn push(&mut self, records: impl IntoIterator<Item = Record>) {
        for record in records {
            self.run.push(&record);
            self.state.push(&record, &self.run);
        }
    }

    fn page(&mut self) -> BTreeMap<String, f64> {
        let (text, mut page) = (self.state.snapshot(&self.run).render(), BTreeMap::new());
        for line in text.lines().filter_map(|line| line.strip_prefix("trident_")) {
            let (series, value) = line.rsplit_once(' ').unwrap();
            assert!(page.insert(series.to_owned(), value.parse().unwrap()).is_none(), "{line}");
        }
        page
    }

    fn count(&mut self, part: &str) -> usize {
        self.page().keys().filter(|series| series.contains(part)).count()
    }
}

#[track_caller]
fn assert_near(page: &BTreeMap<String, f64>, series: &str, expected: f64) {
    let found = page.get(series).unwrap_or_else(|| panic!("no {series} in {page:#?}"));
    assert!((found - expected).abs() <= expected * 1e-9, "{series} is {found}, not {expected}");
}

fn job(id: u64, name: &str, user: &str, has_ended: bool) -> Record {
    let batch = Batch { scheduler: Scheduler::Slurm, user: Some(user.into()), ..Batch::default() };
    Record::Job(Job {
        id: JobId(id),
        name: name.into(),
        end: has_ended.then(Default::default),
        batch: Some(batch.into()),
        ..Job::default()
    })
}

/// A sample of this `length`, in which each of `jobs` ran for one second.
fn busy(jobs: impl IntoIterator<Item = u64>, length: Duration) -> Record {
    let times =
        example::reading(&example::scheduler(), SECOND, SECOND, &[1_000_000_000, 0, 0, 0, 0]);
    let jobs = jobs.into_iter().map(|id| (JobId(id), vec![times.clone()])).collect();
    Record::Sample(Sample { length, jobs, ..example::sample(Vec::new()) })
}

fn started(by: By) -> Scraped {
    Scraped::new(by, vec![Record::Header(example::header(&[&example::scheduler()]).into())])
}

const ONE: Duration = Duration::from_secs(1);

#[test]
fn a_job_with_everything_measured_has_sixteen_series_that_add_up() {
    let mut records = example::server(&["athena"]);
    let Some(Record::Sample(mut sample)) = records.pop() else { unreachable!() };
    let level = |number, event: &str, kind, value| {
        let series = vec![Series { kind, ..Series::counter(event) }];
        let group = Arc::new(Events { pmu: usage::PMU.into(), number, series });
        example::reading(&group, 1, 1, &[value])
    };
    let faults = example::group("software", 0, &["page-faults"]);
    sample.jobs[0].1.extend([
        level(0, usage::ALLOWED_CPUS, SeriesKind::Gauge, 4),
        level(1, "memory-held", SeriesKind::Peak, 1 << 30),
        example::reading(&faults, SECOND, SECOND, &[7]),
    ]);
    assert_eq!(sample.jobs[0].0, JOB);
    let mut scraped = Scraped::new(By::Job, records);
    scraped.push([Record::Sample(sample.clone())]);
    scraped.page();
    scraped.push([Record::Sample(sample.clone()), Record::Sample(sample)]);
    assert_eq!(scraped.count("job42"), 16);
    let page = scraped.page();
    let shares = [("retiring", 0.4), ("bad_speculation", 0.05), ("frontend_bound", 0.15)];
    for (name, share) in shares.into_iter().chain([("backend_bound", 0.4)]) {
        let series = format!(r#"job_topdown_seconds_total{{name="job42",category="{name}"}}"#);
        assert_near(&page, &series, 3.0 * share);
    }
    // Top-Down's events were counted for half of the time, and cycles for all of it.
    assert_near(&page, r#"job_topdown_estimated_seconds_total{name="job42"}"#, 3.0);
    assert_near(&page, r#"job_instructions_total{name="job42"}"#, 9e9);
    assert_near(&page, r#"job_cycles_total{name="job42"}"#, 6e9);
    assert_near(&page, r#"job_allocated_cpu_seconds_total{name="job42"}"#, 12.0);
    assert_near(&page, r#"job_memory_bytes{name="job42"}"#, f64::from(1 << 30));
    assert_near(&page, "all_jobs_counted_seconds_total", 3.0);
    assert_near(&page, "node_memory_read_bytes_total", 3.0 * 64.0 * 200e6);
    assert_near(&page, "collector_cpu_seconds_total", 0.0015);
}

#[test]
fn smt_contention_is_a_fifth_category_and_the_others_wait_for_its_turn() {
    let slots = ["no_ops_from_frontend", "backend_stalls", "smt_contention"];
    let [front, back, smt] = slots.map(|name| format!("de_no_dispatch_per_slot.{name}"));
    let four =
        example::group("cpu", 1, &["cycles", "ex_ret_ops", "de_src_op_disp.all", &front, &back]);
    let (fifth, times) = (example::group("cpu", 2, &["cycles", &smt]), example::scheduler());
    let mut header = example::header(&[&times, &four, &fifth]);
    header.host.model = Some("amdzen4".into());
    // Zen 4 has 600 slots in 100 cycles.
    let second = |[of_four, of_fifth]: [u64; 2]| {
        let turn = |group, turns: u64, values: &[i64]| {
            let values: Vec<_> = values.iter().map(|value| value * turns.cast_signed()).collect();
            example::reading(group, SECOND, turns * SECOND, &values)
        };
        let readings = vec![
            turn(&times, 1, &[1_000_000_000, 0, 0, 0, 0]),
            turn(&four, of_four, &[100, 240, 270, 60, 120].map(|count| count * 10_000_000)),
            turn(&fifth, of_fifth, &[100, 150].map(|count| count * 10_000_000)),
        ];
        Record::Sample(Sample { jobs: vec![(JOB, readings)], ..example::sample(Vec::new()) })
    };
    let records = vec![Record::Header(header.into()), example::job(JOB, "job42"), second([1, 0])];
    let mut scraped = Scraped::new(By::Job, records);
    assert_eq!(scraped.count("topdown"), 0);
    scraped.push([second([0, 1])]);
    let page = scraped.page();
    for (name, share) in trident_core::catalog::LEVEL_1.into_iter().zip([0.1, 0.05, 0.4, 0.2, 0.25])
    {
        let series = format!(r#"all_jobs_topdown_seconds_total{{category="{name}"}}"#);
        assert_near(&page, &series, 2.0 * share);
    }
    assert_near(&page, "all_jobs_topdown_estimated_seconds_total", 0.0);
}

#[test]
fn what_is_not_measured_has_no_series() {
    let mut scraped = Scraped::new(By::Job, example::virtual_machine("athena"));
    assert_near(&scraped.page(), r#"job_page_faults_total{name="athena"}"#, 1234.0);
    for absent in ["cycles", "instructions", "topdown", "memory", "joules"] {
        assert_eq!(scraped.count(absent), 0, "{absent}");
    }
}

#[test]
fn an_ended_job_stays_five_minutes_beside_a_new_one_of_its_name_and_for_ever_in_the_totals() {
    let mut scraped = started(By::Job);
    scraped.push([job(1, "slot1", "ann", false), job(1, "job_7", "ann", false), busy([1], ONE)]);
    scraped.push([job(1, "job_7", "ann", true), job(2, "job_7", "ann", false)]);
    scraped.push([busy([2], ONE), busy([2], Duration::from_secs(298))]);
    let page = scraped.page();
    assert_near(&page, r#"job_info{name="job_7",scheduler="slurm",user="ann",state="ended"}"#, 1.0);
    assert_near(&page, r#"job_cpu_seconds_total{name="job_7"}"#, 1.0);
    assert_near(&page, r#"job_cpu_seconds_total{name="job_7#2"}"#, 2.0);
    assert_eq!(scraped.count("slot1"), 0);
    scraped.push([busy([], ONE)]);
    assert_eq!(scraped.count("\"job_7\""), 0);
    assert_near(&scraped.page(), "all_jobs_cpu_seconds_total", 3.0);
}

#[test]
fn ended_jobs_and_groups_are_capped_and_the_totals_stay_whole() {
    for by in [By::Job, By::User] {
        let mut scraped = started(by);
        let ids = 1..=MAX_ENDED as u64 + 5;
        let all = |ended| ids.clone().map(move |id| job(id, "same", &id.to_string(), ended));
        scraped.push(all(false).chain([busy(ids.clone(), ONE)]).chain(all(true)));
        let page = scraped.page();
        assert_near(&page, "all_jobs_cpu_seconds_total", 2005.0);
        if by == By::Job {
            assert_eq!(scraped.state.labels.len(), MAX_ENDED);
            assert_near(&page, "collector_dropped_jobs_total", 5.0);
        } else {
            assert_near(&page, r#"user_cpu_seconds_total{user="[further]"}"#, 1005.0);
        }
        scraped.push([busy([], LINGER)]);
        scraped.page();
        assert!(scraped.state.labels.is_empty() && scraped.state.groups.is_empty());
    }
}

#[test]
fn a_scrape_renews_few_verdicts_and_the_stalest_first() {
    let mut scraped = started(By::Job);
    scraped.push((1..=100).map(|id| job(id, &format!("job_{id}"), "ann", false)));
    scraped.push([busy(1..=100, ONE)]);
    assert_eq!(scraped.count("job_verdict"), MAX_VERDICTS_AT_ONCE);
    assert_eq!(scraped.count("job_verdict"), 100);
}

#[test]
fn totals_by_user_keep_ended_jobs_and_leave_out_the_rest_of_the_node() {
    let mut scraped = started(By::User);
    let rest = Record::Job(Job { id: JobId(4), name: "other".into(), ..Job::default() });
    scraped.push([job(1, "a", "ann", false), job(2, "b", "ann", false), job(3, "c", "bob", false)]);
    scraped.push([rest, busy(1..=4, ONE), job(1, "a", "ann", true), busy(2..=4, ONE)]);
    let page = scraped.page();
    assert_near(&page, r#"user_cpu_seconds_total{user="ann"}"#, 3.0);
    assert_near(&page, r#"user_cpu_seconds_total{user="bob"}"#, 2.0);
    assert_near(&page, "all_jobs_cpu_seconds_total", 5.0);
    assert_eq!(scraped.count("name="), 0);
}

#[test]
fn declared_names_are_valid_and_differ_from_every_other_family() {
    let built_in = ["info", "verdict", "running", "topdown_seconds", "memory_bytes"];
    let of_jobs = page::JOB_COUNTERS.iter().map(|(name, ..)| *name).chain(built_in);
    for (scope, taken) in [(Scope::Job, of_jobs.collect()), (Scope::Node, vec!["info", "cpus"])] {
        let declared = Catalog::builtin().presentation().exported(scope);
        let mut taken: HashSet<&str> = taken.into_iter().collect();
        for name in declared.iter().map(|show| &show.prometheus.as_ref().unwrap().name) {
            let is_valid = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_';
            assert!(name.chars().all(is_valid) && !name.ends_with("_total"), "{name}");
            assert!(taken.insert(name), "{name}");
        }
    }
}

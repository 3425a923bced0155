//! Recordings with invented call stacks, whose sums can be worked out by hand.

use std::collections::HashMap;
use std::fmt::Write;
use std::ops::Deref;

use rusqlite::{Connection, ToSql, params, params_from_iter};
use serde_json::json;

use crate::{Ended, Folder, Imported, sql};

/// What was sampled on one call stack.
///
/// The frames of `path` are separated by `;`. `name` is a function in `name.c`, `+name` an inlined
/// function, `!name` a kernel function, `c/name` a libc function, and `[name]` a mark. `@7` is a
/// loop and `:8` a line in the preceding function.
#[derive(Clone, Default)]
pub struct Sampled {
    pub path: String,
    /// Each rank has one thread.
    pub rank: u32,
    pub samples: u32,
    pub blocked_seconds: u32,
    /// The percentage of the slots that does work. The back end loses the rest.
    pub retiring: Option<u32>,
}

impl Sampled {
    pub fn ran(path: &str, samples: u32) -> Self {
        Self { path: path.to_owned(), samples, ..Self::default() }
    }

    pub fn blocked(path: &str, blocked_seconds: u32) -> Self {
        Self { path: path.to_owned(), blocked_seconds, ..Self::default() }
    }
}

/// A job with ten seconds of CPU time, in `out.trident`.
pub struct Synthetic(Folder);

impl Synthetic {
    /// Of 1,000 samples, `dot` has 650, `solve` 260 and `main` 50. Rank 1 alone runs `check`.
    pub fn solver() -> Self {
        let ran = |path, rank, samples, retiring| Sampled {
            rank,
            retiring: Some(retiring),
            ..Sampled::ran(path, samples)
        };
        Self::new(&[
            ran("main;:5;solve;@10;+dot;:21", 0, 250, 10),
            ran("main;:5;solve;@10;+dot;:21", 1, 250, 10),
            ran("main;:5;solve;@10;:12", 0, 100, 90),
            ran("main;:5;solve;@10;:12", 1, 100, 90),
            ran("main;:6;check;:31;dot;:21", 1, 150, 10),
            ran("main;:7", 0, 50, 90),
            ran("[truncated];solve;@10;:12", 0, 60, 90),
            Sampled::ran("[lost]", 40),
            Sampled::blocked("main;:8;load;:40;c/read;!io_schedule;!schedule", 3),
            Sampled::blocked("main;:9;c/pthread_mutex_lock;!futex_wait;!schedule", 1),
        ])
    }

    /// A job on a Zen 4, whose other hardware thread takes a quarter of the slots. Useful work
    /// takes 30 % of the slots in the whole job and 40 % in `dot`. `rare` has too few samples for a
    /// share.
    pub fn on_a_shared_core() -> Self {
        let ran = |path, samples| Sampled { retiring: Some(40), ..Sampled::ran(path, samples) };
        Self::on("amdzen4", zen_4, &[ran("main;dot", 990), ran("main;rare", 10)])
    }

    pub fn new(sampled: &[Sampled]) -> Self {
        Self::on("skylakex", skylake, sampled)
    }

    fn on(model: &str, counts: Counts, sampled: &[Sampled]) -> Self {
        let mut log = String::new();
        for second in 1..=10 {
            writeln!(log, "{second}.000000000,1000.00,msec,task-clock,1000000000,100.00,,")
                .unwrap();
            for (event, count) in counts(30) {
                let count = 10_000_000 * count;
                writeln!(log, "{second}.000000000,{count},,{event},1000000000,100.00,,").unwrap();
            }
        }
        let Imported { ended, folder } = Imported::text(log, &format!("--cpu {model}"));
        ended.expect_status(0);
        let recording = Self(folder);
        let mut database = sql::open(&recording.path("out.trident"));
        insert_samples(&mut database, counts, sampled)
            .expect("the recording has the tables for call stacks");
        recording
    }

    pub fn report(&self, options: &str) -> Ended {
        self.run(&format!("report out.trident {options}"))
    }
}

impl Deref for Synthetic {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.0
    }
}

/// Each event's count in 100 cycles, given the percentage of the slots that does work.
type Counts = fn(u64) -> Vec<(&'static str, u64)>;

fn skylake(retiring: u64) -> Vec<(&'static str, u64)> {
    vec![
        ("cycles", 100),
        ("instructions", 4 * retiring),
        ("UOPS_ISSUED.ANY", 4 * retiring),
        ("UOPS_RETIRED.RETIRE_SLOTS", 4 * retiring),
        ("IDQ_UOPS_NOT_DELIVERED.CORE", 0),
        ("INT_MISC.RECOVERY_CYCLES", 0),
    ]
}

fn zen_4(retiring: u64) -> Vec<(&'static str, u64)> {
    vec![
        ("cycles", 100),
        ("instructions", 6 * retiring),
        ("ex_ret_ops", 6 * retiring),
        ("de_src_op_disp.all", 6 * retiring),
        ("de_no_dispatch_per_slot.no_ops_from_frontend", 6 * 10),
        ("de_no_dispatch_per_slot.backend_stalls", 6 * (65 - retiring)),
        ("de_no_dispatch_per_slot.smt_contention", 6 * 25),
    ]
}

fn insert_samples(
    database: &mut Connection,
    counts: Counts,
    sampled: &[Sampled],
) -> rusqlite::Result<()> {
    let database = database.transaction()?;
    let events: u32 = sampled.iter().map(|stack| stack.samples).sum();
    let sql = "UPDATE stored_jobs SET sample_event = 'cycles', timed_events = ? RETURNING job_id";
    let job: i64 = database.query_row(sql, [events], |row| row.get(0))?;
    let sql = "SELECT group_key, group_concat(event, ' ' ORDER BY position) FROM stored_series
               GROUP BY group_key HAVING sum(event = 'cpu-time') = 0";
    let groups: Vec<(i64, String)> =
        database.prepare(sql)?.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?;

    let mut rows = Rows { database: &database, known: HashMap::new() };
    for Sampled { path, rank, samples, blocked_seconds, retiring } in sampled {
        let sql =
            "INSERT OR IGNORE INTO stored_threads VALUES (?1 + 1, ?2, ?1 + 40, ?1 + 40, 'app', ?1)";
        database.prepare_cached(sql)?.execute((rank, job))?;
        let reading = |(key, events): &(i64, String)| {
            let counts = counts((*retiring)?.into());
            let values = events.split(' ').map(|event| {
                let found = counts.iter().find(|(name, _)| name.eq_ignore_ascii_case(event));
                json!(u64::from(*samples) * found.map_or(0, |(_, count)| *count))
            });
            Some([json!(key), json!(samples), json!(0)].into_iter().chain(values).collect())
        };
        let counts = json!(groups.iter().filter_map(reading).collect::<Vec<Vec<_>>>()).to_string();
        let sql = "INSERT INTO stored_weights VALUES (?1 + 1, ?2, ?3, ?3, ?4 * 1000000000, 0, ?5)";
        let path = rows.path(job, path)?;
        database.prepare_cached(sql)?.execute(params![
            rank,
            path,
            samples,
            blocked_seconds,
            counts
        ])?;
    }
    database.commit()
}

struct Rows<'a> {
    database: &'a Connection,
    known: HashMap<(&'static str, [i64; 5], String), i64>,
}

impl Rows<'_> {
    fn path(&mut self, job: i64, path: &str) -> rusqlite::Result<i64> {
        let (mut parent, mut function) = (-job, "");
        for step in path.split(';') {
            let number = |line: &str| line.parse().expect("a line's number");
            let (kind, name, line, module) = match step.split_at(1) {
                ("+", name) => (1, name, 1, "app"),
                ("@", line) => (2, function, number(line), "app"),
                (":", line) => (3, function, number(line), "app"),
                ("!", name) => (4, name, 0, "[kernel]"),
                ("[", _) => (5, step, 0, ""),
                _ => step
                    .strip_prefix("c/")
                    .map_or((0, step, 1, "app"), |name| (0, name, 0, "libc.so.6")),
            };
            function = name;
            let file = if line == 0 { String::new() } else { format!("/src/{name}.c") };
            let frame = [self.text(name)?, line, kind, self.text(&file)?, self.text(module)?];
            let frame = self.row("stored_frames VALUES (NULL, ?1, ?2, ?3, ?4, ?5)", frame, "")?;
            parent =
                self.row("stored_paths VALUES (NULL, ?1, ?2)", [parent, frame, 0, 0, 0], "")?;
        }
        Ok(parent)
    }

    fn text(&mut self, text: &str) -> rusqlite::Result<i64> {
        self.row("stored_texts VALUES (NULL, 0, ?6)", [0; 5], text)
    }

    /// Returns the row's id, after inserting the row if it is new.
    fn row(&mut self, into: &'static str, numbers: [i64; 5], text: &str) -> rusqlite::Result<i64> {
        let key = (into, numbers, text.to_owned());
        if let Some(id) = self.known.get(&key) {
            return Ok(*id);
        }
        let mut insert = self.database.prepare_cached(&format!("INSERT INTO {into}"))?;
        let all = numbers.iter().map(|number| number as &dyn ToSql).chain([&text as &dyn ToSql]);
        let used = all.take(insert.parameter_count());
        let id = insert.insert(params_from_iter(used))?;
        self.known.insert(key, id);
        Ok(id)
    }
}

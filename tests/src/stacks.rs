//! The call stacks in a recording, read with SQL.

use std::path::Path;

use rusqlite::{Connection, OpenFlags};

/// What one thread did on one call stack.
#[derive(Clone, Debug)]
pub struct CallStack {
    pub job: String,
    pub comm: String,
    pub rank: Option<u32>,
    /// The frames' labels, from the root.
    pub frames: Vec<String>,
    /// The binary or library of the last frame.
    pub module: String,
    pub whole: bool,
    pub samples: f64,
    pub events: f64,
    pub blocked_seconds: f64,
    pub run_queue_seconds: f64,
}

impl CallStack {
    /// Whether the stack has frames whose labels contain these texts, in this order.
    pub fn passes(&self, labels: &[&str]) -> bool {
        let mut frames = self.frames.iter();
        labels.iter().all(|label| frames.any(|frame| frame.contains(label)))
    }
}

#[derive(Debug)]
pub struct CallStacks(pub Vec<CallStack>);

impl CallStacks {
    pub fn of(recording: &Path) -> Self {
        let read = || -> rusqlite::Result<_> {
            let database =
                Connection::open_with_flags(recording, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
            let mut query = database.prepare("SELECT * FROM call_paths ORDER BY samples DESC")?;
            let rows = query.query_map([], |row| {
                Ok(CallStack {
                    job: row.get("job")?,
                    comm: row.get("comm")?,
                    rank: row.get("rank")?,
                    frames: row.get::<_, String>("path")?.split(';').map(str::to_owned).collect(),
                    module: row.get::<_, Option<_>>("module")?.unwrap_or_default(),
                    whole: row.get("whole")?,
                    samples: row.get("samples")?,
                    events: row.get("events")?,
                    blocked_seconds: row.get("blocked_seconds")?,
                    run_queue_seconds: row.get("run_queue_seconds")?,
                })
            })?;
            rows.collect()
        };
        Self(read().expect("the recording has call stacks"))
    }

    pub fn filter(&self, wanted: impl Fn(&CallStack) -> bool) -> Self {
        Self(self.0.iter().filter(|stack| wanted(stack)).cloned().collect())
    }

    /// The stacks that [pass](CallStack::passes) through these frames.
    pub fn through(&self, labels: &[&str]) -> Self {
        self.filter(|stack| stack.passes(labels))
    }

    pub fn sum(&self, value: impl Fn(&CallStack) -> f64) -> f64 {
        self.0.iter().map(value).sum()
    }

    pub fn samples(&self) -> f64 {
        self.sum(|stack| stack.samples)
    }

    /// The most sampled stacks as text, for a failure's message.
    pub fn folded(&self) -> String {
        let line = |stack: &CallStack| {
            format!(
                "{:.1500} {} {}\n",
                stack.frames.join(";"),
                stack.samples,
                stack.blocked_seconds
            )
        };
        self.0.iter().take(12).map(line).collect()
    }
}

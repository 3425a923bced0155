//! Writes whole runs at once: all of them, or on any failure none.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension};
use trident_core::model::Record;
use trident_files::caller::Caller;
use trident_files::outfile::{Draft, Readers, cannot_write, reopen_for};
use trident_files::rights::{Acting, Rights};

use super::cells::PERIOD_MS;
use super::write::Writer;
use super::{journal, schema};

/// The size of a batch, in 8-byte words. A period's samples take the least room when they are
/// written together, and the least time when they fit in the processor's cache.
const BATCH_VALUES: usize = 1 << 16;

/// Finds a run with an id above `?1` that repeats an earlier run. The counts must match too,
/// because perf dates a run only to the second.
const REPEATED_RUN: &str = "
    SELECT host, start_ms FROM stored_runs new CROSS JOIN stored_runs old
    USING (start_ms, first_ms, last_ms, host, source, job_groups, node_groups)
    WHERE new.run_id > ?1 AND old.run_id <= ?1 AND NOT EXISTS (
        SELECT name, cgroup, first_ms, totals FROM blocks b LEFT JOIN stored_jobs USING (job_id)
        WHERE b.run_id = new.run_id
        EXCEPT
        SELECT name, cgroup, first_ms, totals FROM blocks b LEFT JOIN stored_jobs USING (job_id)
        WHERE b.run_id = old.run_id)";

/// What to do if the file exists.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Refuse,
    Replace,
    Append,
}

pub struct Import {
    store: Background,
    path: PathBuf,
    existing: Existing,
    /// A new recording gets its name only when it is whole.
    draft: Option<Draft>,
    batch: Vec<Record>,
    values: usize,
    period: i64,
    /// The id of the last run that was stored before the current input file.
    earlier: i64,
}

impl Import {
    pub fn begin(path: &Path, existing: Existing, readers: Readers) -> Result<Self> {
        let appends = existing == Existing::Append && path.exists();
        if !appends {
            super::check_vacant(path, existing == Existing::Replace)?;
        }
        let caller = Caller::find()?;
        let open = || -> Result<_> {
            let draft = (!appends).then(|| Draft::beside(caller.as_ref(), path, readers));
            let draft = draft.transpose()?.map(|(_, draft)| draft);
            let (file, _acting) = match &draft {
                Some(draft) => (draft.path(), draft.rights.act()?),
                None => (path, reopen_for(caller.as_ref(), path, readers)?),
            };
            let database = schema::connect(file, Duration::from_secs(30))?;
            // Refuse another kind of file before locking it. The version is read again under the
            // lock, since another import may have migrated the file meanwhile.
            appends.then(|| schema::version(&database)).transpose()?;
            database.execute_batch("BEGIN IMMEDIATE")?;
            if appends {
                schema::migrate(&database, schema::version(&database)?)?;
            } else {
                schema::create(&database)?;
            }
            let earlier = last_run(&database)?;
            Ok((Background::new(database, Rights::present()?), draft, earlier))
        };
        let (store, draft, earlier) = open().with_context(|| cannot_write(path))?;
        let path = path.to_owned();
        Ok(Self { store, path, existing, draft, batch: Vec::new(), values: 0, period: 0, earlier })
    }

    /// Each header starts a run.
    pub fn push(&mut self, record: Record) -> Result<()> {
        match &record {
            Record::Header(_) => self.end_run()?,
            Record::Sample(sample) => {
                let period = sample.end.as_millisecond().div_euclid(PERIOD_MS);
                if std::mem::replace(&mut self.period, period) != period {
                    self.flush()?;
                }
            }
            _ => {}
        }
        // A batch must not end between a task's announcement and its sample.
        let is_task = matches!(record, Record::Task(_));
        self.values += super::queue::weight(&record) / size_of::<i64>();
        self.batch.push(record);
        if self.values > BATCH_VALUES && !is_task { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.values = 0;
        self.store.write(std::mem::take(&mut self.batch)).with_context(|| cannot_write(&self.path))
    }

    fn end_run(&mut self) -> Result<()> {
        self.flush()?;
        let finish = |store: &mut Store| std::mem::take(&mut store.writer).finish(&store.database);
        self.store.then(finish).with_context(|| cannot_write(&self.path))
    }

    /// Ends the runs of one input file. Fails if the recording already had one of them.
    pub fn end_file(&mut self, name: &str) -> Result<()> {
        self.end_run()?;
        let repeated: Option<(String, i64)> = self.store.then(|store| {
            let mut find = store.database.prepare_cached(REPEATED_RUN)?;
            Ok(find.query_row([self.earlier], |row| row.try_into()).optional()?)
        })?;
        if let Some((host, start_ms)) = repeated {
            bail!(
                "{name} would be counted twice, so nothing was stored: {} already has its run on \
                 {host} from {:.0}, with the same counts; leave the file out, or give --host or \
                 --start if it is another run",
                self.path.display(),
                Timestamp::from_millisecond(start_ms)?
            );
        }
        self.earlier = self.store.then(|store| last_run(&store.database))?;
        Ok(())
    }

    /// The recording is unchanged unless this is called.
    pub fn commit(mut self) -> Result<()> {
        self.end_run()?;
        let Self { mut store, path, existing, draft, .. } = self;
        let finish = || -> Result<()> {
            store.then(|store| Ok(store.database.execute_batch("COMMIT")?))?;
            drop(store);
            let Some(draft) = draft else { return Ok(()) };
            // SQLite would roll a journal of the old file back into the new one.
            draft.rights.act().and_then(|_acting| super::remove_if_there(&journal(&path)))?;
            Ok(draft.finish(&path, existing == Existing::Replace)?)
        };
        finish().with_context(|| cannot_write(&path))
    }
}

fn last_run(database: &Connection) -> Result<i64> {
    let select = "SELECT coalesce(max(run_id), 0) FROM stored_runs";
    Ok(database.query_row(select, [], |row| row.get(0))?)
}

struct Store {
    database: Connection,
    writer: Writer,
}

/// Stores one batch on a thread of its own, while the next is being read.
///
/// SQLite uses the file's and its journal's names with the rights of the thread that calls it.
struct Background {
    store: Arc<Mutex<Store>>,
    rights: Rights,
    /// The thread returns the batch, since freeing it there would contend for the allocator.
    writing: Option<JoinHandle<Result<Vec<Record>>>>,
    /// Keeps the rights for the rollback that dropping `store` causes. Fields are dropped in order.
    closing: Option<Acting>,
}

impl Background {
    fn new(database: Connection, rights: Rights) -> Self {
        let store = Arc::new(Mutex::new(Store { database, writer: Writer::default() }));
        Self { store, rights, writing: None, closing: None }
    }

    /// Does `work` once the last batch is in the store.
    fn then<T>(&mut self, work: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        self.join()?;
        let _acting = self.rights.act()?;
        work(&mut lock(&self.store))
    }

    fn join(&mut self) -> Result<Vec<Record>> {
        let joined = self.writing.take().map_or(Ok(Ok(Vec::new())), JoinHandle::join);
        joined.map_err(|_| anyhow!("its thread panicked"))?
    }

    fn write(&mut self, batch: Vec<Record>) -> Result<()> {
        let (_stored, store, rights) = (self.join()?, self.store.clone(), self.rights.clone());
        self.writing = Some(thread::Builder::new().name("import".to_owned()).spawn(move || {
            let _acting = rights.act()?;
            let Store { database, writer } = &mut *lock(&store);
            writer.write(database, &batch)?;
            writer.end_transaction(true);
            Ok(batch)
        })?);
        Ok(())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        // The transaction is about to be rolled back, whatever became of the batch.
        let _ = self.join();
        self.closing = self.rights.act().ok();
    }
}

fn lock(store: &Mutex<Store>) -> MutexGuard<'_, Store> {
    store.lock().unwrap_or_else(PoisonError::into_inner)
}

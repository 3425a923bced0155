//! Stores one batch on a thread of its own, while the next is being read.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
};

use anyhow::{Result, anyhow};
use rusqlite::Connection;
use trident_core::model::Record;
use trident_files::rights::{Acting, Rights};

use crate::recording::write::Writer;

pub struct Store {
    pub database: Connection,
    pub writer: Writer,
}

/// SQLite uses the file's and its journal's names with the rights of the thread that calls it.
pub struct Background {
    store: Arc<Mutex<Store>>,
    rights: Rights,
    /// The thread returns the batch, since freeing it there would contend for the allocator.
    writing: Option<JoinHandle<Result<Vec<Record>>>>,
    /// Keeps the rights for the rollback that dropping `store` causes. Fields are dropped in order.
    closing: Option<Acting>,
}

impl Background {
    pub fn new(database: Connection, rights: Rights) -> Self {
        let store = Arc::new(Mutex::new(Store { database, writer: Writer::default() }));
        Self { store, rights, writing: None, closing: None }
    }

    /// Does `work` once the last batch is in the store.
    pub fn then<T>(&mut self, work: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        self.join()?;
        let _acting = self.rights.act()?;
        work(&mut lock(&self.store))
    }

    fn join(&mut self) -> Result<Vec<Record>> {
        let joined = self.writing.take().map_or(Ok(Ok(Vec::new())), JoinHandle::join);
        joined.map_err(|_| anyhow!("its thread panicked"))?
    }

    pub fn write(&mut self, batch: Vec<Record>) -> Result<()> {
        let (_stored, store, rights) = (self.join()?, self.store.clone(), self.rights.clone());
        self.writing = Some(thread::Builder::new().name("import".to_owned()).spawn(move || {
            let _acting = rights.act()?;
            let Store { database, writer } = &mut *lock(&store);
            writer.write(database, &batch)?;
            writer.keep();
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

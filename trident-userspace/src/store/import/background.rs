//! Stores one batch on a thread of its own, while the next is being read.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
};

use anyhow::{Result, anyhow};
use rusqlite::Connection;

use crate::{model::Record, store::write::Writer};

pub struct Store {
    pub database: Connection,
    pub writer: Writer,
}

pub struct Background {
    store: Arc<Mutex<Store>>,
    /// The batch comes back, as freeing it on another thread would contend for the allocator.
    writing: Option<JoinHandle<Result<Vec<Record>>>>,
}

impl Background {
    pub fn new(database: Connection) -> Self {
        let store = Arc::new(Mutex::new(Store { database, writer: Writer::default() }));
        Self { store, writing: None }
    }

    /// The store, once the last batch is in it.
    pub fn wait(&mut self) -> Result<MutexGuard<'_, Store>> {
        self.join()?;
        Ok(lock(&self.store))
    }

    fn join(&mut self) -> Result<Vec<Record>> {
        let joined = self.writing.take().map_or(Ok(Ok(Vec::new())), JoinHandle::join);
        joined.map_err(|_| anyhow!("its thread panicked"))?
    }

    pub fn write(&mut self, batch: Vec<Record>) -> Result<()> {
        let (_stored, store) = (self.join()?, self.store.clone());
        self.writing = Some(thread::Builder::new().name("import".to_owned()).spawn(move || {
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
    }
}

fn lock(store: &Mutex<Store>) -> MutexGuard<'_, Store> {
    store.lock().unwrap_or_else(PoisonError::into_inner)
}

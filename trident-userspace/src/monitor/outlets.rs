//! The outputs that can be opened, changed and closed during a run: `--listen` and `--summary-dir`.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use trident_core::{
    analysis::Accumulator,
    catalog::Catalog,
    model::{Note, Record},
};
use trident_files::caller::Caller;
use trident_render::prometheus::{By, PrometheusState};

use super::{
    delivery::Delivery,
    listen::{Address, Listener, SharedToken},
    token::Token,
};

pub struct Settings {
    pub listen: Option<Address>,
    pub listen_by: By,
    pub listen_token: Option<Token>,
    pub summary_dir: Option<PathBuf>,
    /// How long summaries stay.
    pub keep_for: Option<Duration>,
}

pub struct Sinks {
    catalog: Arc<Catalog>,
    caller: Option<Caller>,
    listener: Option<Listener>,
    token: SharedToken,
    board: Option<PrometheusState>,
    delivery: Option<Delivery>,
}

impl Sinks {
    pub fn new(catalog: Arc<Catalog>, caller: Option<Caller>) -> Self {
        Self { catalog, caller, listener: None, token: <_>::default(), board: None, delivery: None }
    }

    pub fn are_open(&self) -> bool {
        self.listener.is_some() || self.delivery.is_some()
    }

    /// What is the same stays open, with its counters, and what is new is told what it has `missed`.
    pub fn configure(
        &mut self,
        settings: &Settings,
        missed: &[Record],
        run: &Accumulator,
    ) -> Result<()> {
        let delivery = (settings.summary_dir.as_ref())
            .filter(|folder| self.delivery.as_ref().is_none_or(|own| own.folder != **folder))
            .map(|folder| Delivery::start(folder.clone(), self.caller.clone()))
            .transpose()?;
        let before = self.token.replace(settings.listen_token.clone());
        self.listen(settings.listen).inspect_err(|_| _ = self.token.replace(before))?;

        if settings.listen.is_none() {
            self.board = None;
        } else if let Some(board) = &mut self.board {
            board.set_by(settings.listen_by);
        } else {
            let board =
                self.board.insert(PrometheusState::new(settings.listen_by, self.catalog.clone()));
            for record in missed {
                board.push(record, run);
            }
        }
        if delivery.is_some() || settings.summary_dir.is_none() {
            if let Some((new, old)) = delivery.as_ref().zip(self.delivery.as_ref()) {
                new.take_over(old);
            }
            self.delivery = delivery;
            if let Some(delivery) = &mut self.delivery {
                for record in missed {
                    delivery.push(record, run);
                }
            }
        }
        self.delivery.as_ref().inspect(|delivery| delivery.keep_for(settings.keep_for));
        Ok(())
    }

    fn listen(&mut self, address: Option<Address>) -> Result<()> {
        let old = self.listener.as_ref().map(|listener| listener.address);
        if old == address {
            return Ok(());
        }
        // One port on all interfaces cannot be had while it is open on one.
        if old.map(|old| old.0.port()) == address.map(|new| new.0.port()) {
            self.listener = None;
        }
        let start = |address| Listener::start(address, self.token.clone());
        let started = address.map(start).transpose();
        if started.is_err() && self.listener.is_none() {
            self.listener = old.map(start).transpose()?;
        }
        self.listener = started?;
        Ok(())
    }

    /// `run` has had the record already. Returns what the user should be told.
    pub fn push(&mut self, record: &Record, run: &Accumulator) -> Vec<Note> {
        if let Some(board) = &mut self.board {
            board.push(record, run);
        }
        self.delivery.as_mut().map(|delivery| delivery.push(record, run)).unwrap_or_default()
    }

    /// Returns when a scrape waits for [an answer](Self::answer).
    pub async fn are_asked(&self) {
        match &self.listener {
            Some(listener) => listener.is_asked().await,
            None => std::future::pending().await,
        }
    }

    pub fn answer(&mut self, run: &Accumulator) {
        if let Some((listener, board)) = self.listener.as_ref().zip(self.board.as_mut()) {
            listener.answer(board.snapshot(run));
        }
    }

    /// Delivers the jobs that are still running, and waits for the disk.
    pub fn finish(self, run: &Accumulator) -> Result<()> {
        drop(self.listener);
        self.delivery.map_or(Ok(()), |delivery| delivery.finish(run))
    }
}

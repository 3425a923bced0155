//! `--listen`: keeps the state that Prometheus is shown, and the server that shows it.

mod server;
mod token;

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Notify;
use trident_core::analysis::Accumulator;
use trident_core::model::{LiveJobs, Record};
use trident_render::prometheus::PrometheusState;

pub use self::server::Address;
use self::server::{Server, SharedToken};
pub use self::token::Token;
use super::{Needs, Options, Setup, Sink};

struct Prometheus {
    /// Both are `None` while the configuration names no address.
    server: Option<Server>,
    state: Option<PrometheusState>,
    token: SharedToken,
    wakeup: Arc<Notify>,
}

pub(super) fn open(setup: &mut Setup) -> Result<Option<Box<dyn Sink>>> {
    if setup.options.listen.is_none() && !setup.may_reload {
        return Ok(None);
    }
    let wakeup = setup.wakeup.clone();
    let mut sink = Prometheus { server: None, state: None, token: SharedToken::default(), wakeup };
    sink.configure(setup.options)?;
    Ok(Some(Box::new(sink)))
}

impl Prometheus {
    /// Keeps the counters if it was listening before. Returns the state if that is new.
    fn configure(&mut self, options: &Options) -> Result<Option<&mut PrometheusState>> {
        let old_token = self.token.replace(options.listen_token.clone());
        self.listen(options.listen).inspect_err(|_| _ = self.token.replace(old_token))?;
        if options.listen.is_none() {
            self.state = None;
        } else if let Some(state) = &mut self.state {
            state.set_by(options.listen_by);
        } else {
            let state = PrometheusState::new(options.listen_by, options.catalog.clone());
            return Ok(Some(self.state.insert(state)));
        }
        Ok(None)
    }

    fn listen(&mut self, address: Option<Address>) -> Result<()> {
        let old = self.server.as_ref().map(|server| server.address);
        if old == address {
            return Ok(());
        }
        // A port cannot be bound on all interfaces while it is open on one of them.
        if old.map(|old| old.0.port()) == address.map(|new| new.0.port()) {
            self.server = None;
        }
        let start = |address| Server::start(address, self.token.clone(), self.wakeup.clone());
        let started = address.map(start).transpose();
        if started.is_err() && self.server.is_none() {
            self.server = old.map(start).transpose()?;
        }
        self.server = started?;
        Ok(())
    }
}

impl Sink for Prometheus {
    fn needs(&self) -> Needs {
        Needs::Timelines
    }

    fn is_wanted(&self) -> bool {
        self.server.is_some()
    }

    fn observe(&mut self, record: &Record, run: &Accumulator) -> Result<()> {
        self.state.iter_mut().for_each(|state| state.push(record, run));
        Ok(())
    }

    fn serve(&mut self, run: &Accumulator) {
        if let Some((server, state)) = self.server.as_ref().zip(self.state.as_mut()) {
            server.answer(|| state.snapshot(run));
        }
    }

    fn reload(&mut self, options: &Options, live: &LiveJobs, run: &Accumulator) -> Result<()> {
        if let Some(state) = self.configure(options)? {
            live.opening_records().iter().for_each(|record| state.push(record, run));
        }
        Ok(())
    }

    fn finish(self: Box<Self>, _: &Accumulator) -> Result<()> {
        Ok(())
    }
}

//! Intel's published files, <https://github.com/intel/perfmon>, as layers over our tables.

mod events;
mod layer;
mod map;
#[cfg(test)]
mod tests;
mod translate;

use std::path::Path;

use anyhow::{Result, ensure};

use self::map::{Core, Processor};
use super::describe::example;
use super::file::File;
use super::table::matches;
use super::{Catalog, ConfigError, Source};

/// The table to extend for a processor that has no built-in table.
const BASE: &str = "intel";

impl Catalog {
    /// Adds Intel's files in `folder`: those for the processor `cpu_id`, or else for all.
    pub fn with_perfmon(
        mut self,
        folder: &Path,
        cpu_id: Option<&str>,
    ) -> Result<Self, ConfigError> {
        let wrong = |error| ConfigError(format!("--perfmon {}: {error:#}", folder.display()));
        self.add_folder(folder, cpu_id).map_err(wrong).map(|()| self)
    }

    fn add_folder(&mut self, folder: &Path, cpu_id: Option<&str>) -> Result<()> {
        let mut processors = map::read(folder)?;
        if let Some(cpu_id) = cpu_id {
            processors.retain(|processor| matches(&processor.cpu_ids, cpu_id));
            ensure!(
                !processors.is_empty(),
                "it has no files for this CPU ({cpu_id}); they cover Intel's only, and a new one \
                 needs a fresh copy"
            );
        }
        for processor in &processors {
            // One set of files may cover CPUs of several built-in tables, and CPUs that have none.
            let ids = processor.cpu_ids.iter().map(|pattern| example(pattern));
            let ids: Vec<_> = cpu_id.map_or_else(|| ids.collect(), |id| vec![id.to_owned()]);
            for id in ids {
                let model = match self.identify(&id) {
                    Some(model) => model,
                    None => self.add_source(&processor.cores[0], BASE, &processor.cpu_ids)?,
                };
                if self.source(model).is_some_and(|source| source.layer.is_none()) {
                    self.add_processor(model, processor)?;
                }
            }
        }
        Ok(())
    }

    /// The model's table gets the first kind of core, and each other kind gets a new table.
    fn add_processor(&mut self, model: &str, processor: &Processor) -> Result<()> {
        let builtin = self.inherit(model)?;
        let mut first = layer::build(&builtin, &processor.cores[0])?;
        for (index, core) in processor.cores.iter().enumerate() {
            let base = match builtin.hybrid.get(core.pmu) {
                Some(table) => table,
                None if index == 0 => continue,
                None => BASE,
            };
            let name = self.add_source(core, base, &[])?;
            let layer = layer::build(&self.inherit(base)?, core)?;
            // A job has only the metrics that the model's table names, so that table must list all.
            for (name, metric) in &layer.metrics {
                if !builtin.metrics.contains_key(name) && !first.metrics.contains_key(name) {
                    let placeholder =
                        layer::not_measured(metric.clone(), "only the other kind of core has it");
                    first.metrics.insert(name.clone(), placeholder);
                }
            }
            self.set_layer(name, layer)?;
            first.hybrid.insert(core.pmu.to_owned(), name.to_owned());
        }
        self.set_layer(model, first)
    }

    /// Adds an empty table, named after Intel's file. Its name and text are leaked, so that they
    /// are `'static` like those of the built-in tables.
    fn add_source(&mut self, core: &Core, base: &str, cpu_ids: &[String]) -> Result<&'static str> {
        let stem = core.events.file_stem().unwrap_or_default().to_string_lossy();
        let stem = stem.trim_end_matches("_core");
        let kind = if cpu_ids.is_empty() { format!("-{base}") } else { String::new() };
        let name: &str = format!("perfmon-{stem}{kind}").leak();
        let mut head = toml::Table::new();
        head.insert("title".into(), format!("Intel {stem}, from Intel's files").into());
        head.insert("extends".into(), base.into());
        head.insert("cpu_ids".into(), cpu_ids.to_vec().into());
        let text = toml::to_string(&head)?.leak();
        match self.sources.iter_mut().find(|source| source.name == name) {
            Some(source) => source.layer = None,
            None => self.sources.push(Source::new(name, text)),
        }
        Ok(name)
    }

    /// Compiles the table at once, so that a fault in Intel's files is an error, not a later panic.
    fn set_layer(&mut self, name: &str, mut layer: File) -> Result<()> {
        layer.title = self.inherit(name)?.title;
        let index = self.sources.iter().take_while(|source| source.name != name).count();
        self.sources[index].layer = Some(layer);
        self.sources[index].table = self.load(name)?.into();
        Ok(())
    }
}

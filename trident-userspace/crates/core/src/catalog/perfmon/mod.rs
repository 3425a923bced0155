//! Intel's published files, <https://github.com/intel/perfmon>, as layers over our tables.

mod events;
mod layer;
mod map;
#[cfg(test)]
mod tests;
mod translate;

use std::{path::Path, sync::OnceLock};

use anyhow::{Result, ensure};

use self::map::{Core, Processor};
use super::{Catalog, ConfigError, Source, describe::example, file::File, table::matches};

/// What a processor without a table of ours starts from.
const BASE: &str = "intel";

impl Catalog {
    /// With what `folder` holds for one processor, or for all.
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
            // One set of files may serve CPUs of several of our tables, and some of none.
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

    /// The model's own table takes the first kind of core, and each other kind gets a new one.
    fn add_processor(&mut self, model: &str, processor: &Processor) -> Result<()> {
        let ours = self.inherit(model)?;
        let mut first = layer::build(&ours, &processor.cores[0])?;
        for (index, core) in processor.cores.iter().enumerate() {
            let base = match ours.hybrid.get(core.pmu) {
                Some(table) => table,
                None if index == 0 => continue,
                None => BASE,
            };
            let name = self.add_source(core, base, &[])?;
            let layer = layer::build(&self.inherit(base)?, core)?;
            // A job's metrics are those that the model's own table names.
            for (name, metric) in &layer.metrics {
                if !ours.metrics.contains_key(name) && !first.metrics.contains_key(name) {
                    let lack = layer::lacking(metric.clone(), "only the other kind of core has it");
                    first.metrics.insert(name.clone(), lack);
                }
            }
            self.set_layer(name, layer)?;
            first.hybrid.insert(core.pmu.to_owned(), name.to_owned());
        }
        self.set_layer(model, first)
    }

    /// An empty table, named after Intel's file. Like those compiled in, it lasts as long as we do.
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
            None => self.sources.push(Source { name, text, layer: None, table: OnceLock::new() }),
        }
        Ok(name)
    }

    /// Compiles the table now, so that a fault in the files is an error.
    fn set_layer(&mut self, name: &str, mut layer: File) -> Result<()> {
        let title = self.inherit(name)?.title;
        let index = self.sources.iter().take_while(|source| source.name != name).count();
        layer.title = title;
        self.sources[index].layer = Some(layer);
        self.sources[index].table = self.load(name)?.into();
        Ok(())
    }
}

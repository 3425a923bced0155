//! Translates the output of likwid-perfctr and likwid-mpirun into the rows that perf would print.

mod block;
mod timeline;

use anyhow::{Result, ensure};
use block::{Block, Heading};
pub use timeline::Timeline;

use crate::import::perf::line::{Emit, Line, Machine, Scope, Title};
use crate::import::perf::spreadsheet::{self, CELL_ENDS};

/// Text in `CPU type` or `CPU name`, and the CPU table for it. The first match decides.
const MODELS: [(&str, &str); 26] = [
    ("Haswell", "haswellx"),
    ("Broadwell", "broadwellx"),
    ("Skylake SP", "skylakex"),
    ("Cascadelake", "cascadelakex"),
    ("Skylake", "skylake"),
    ("Kabylake", "skylake"),
    ("Coffeelake", "skylake"),
    ("Cometlake", "skylake"),
    ("Icelake SP", "icelakex"),
    ("Icelake", "icelake"),
    ("Tigerlake", "tigerlake"),
    ("Rocketlake", "rocketlake"),
    ("SapphireRapids", "sapphirerapids"),
    ("EmeraldRapids", "emeraldrapids"),
    ("GraniteRapids", "graniterapids"),
    ("SierraFor", "sierraforest"),
    ("Zen2", "amdzen2"),
    ("Zen3", "amdzen3"),
    ("Zen4", "amdzen4"),
    ("Zen5", "amdzen5"),
    ("Neoverse N1", "neoverse-n1"),
    ("Neoverse N2", "neoverse-n2"),
    ("Neoverse V1", "neoverse-v1"),
    ("Graviton3", "neoverse-v1"),
    ("Neoverse V2", "neoverse-v2"),
    ("Grace", "neoverse-v2"),
];

#[derive(Default)]
pub struct Tables {
    pub timeline: Timeline,
    pub has_gpus: bool,
    machine: Machine,
    region: String,
    block: Block,
    /// The heading of the current table, and the separator of its cells.
    heading: Option<(Heading, char)>,
}

impl Tables {
    /// Returns whether the line was likwid's.
    pub fn parse(&mut self, text: &str, emit: &mut Emit) -> Result<bool> {
        if text.starts_with("+--") || text.starts_with("-----") {
            self.heading.take_if(|(_, separator)| *separator != '|');
            return Ok(true);
        }
        if let Some(boxed) = text.strip_prefix('|') {
            return self.row(boxed.trim_end_matches(CELL_ENDS), '|', emit);
        }
        if self.timeline.parse(text, &self.machine, emit)? || self.label(text, emit)? {
            return Ok(true);
        }
        let is_heading = ["Event", "Metric", "Region Info"]
            .into_iter()
            .find_map(|word| text.strip_prefix(word)?.chars().next());
        let separator = is_heading.or(self.heading.as_ref().map(|(_, separator)| *separator));
        match separator.filter(|c| CELL_ENDS.contains(c) && text.contains(*c)) {
            Some(separator) => self.row(text, separator, emit),
            None => Ok(false),
        }
    }

    /// Parses the lines between the tables.
    fn label(&mut self, text: &str, emit: &mut Emit) -> Result<bool> {
        fn trim(text: &str) -> &str {
            text.trim_matches(|c: char| c == ' ' || CELL_ENDS.contains(&c))
        }
        let after = |start| text.strip_prefix(start).map(trim);
        let model = |name: &str| MODELS.iter().find(|row| name.contains(row.0)).map(|row| row.1);
        if let Some(name) = after("CPU name:") {
            self.finish(emit)?;
            self.machine = Machine { cpu: name.to_owned(), model: model(name) };
        } else if let Some(kind) = after("CPU type:") {
            self.machine.model = model(kind).or(self.machine.model);
        } else if let Some(title) = after("TABLE").filter(|title| title.contains("Group ")) {
            let (region, group) = title.rsplit_once("Group ").unwrap_or_default();
            if group.contains(" Raw") && !group.contains(" STAT") {
                self.finish(emit)?;
            }
            trim(region.trim_start_matches("Region ")).clone_into(&mut self.region);
        } else if let Some(title) =
            after("Region:").or_else(|| Some(trim(after("Region ")?.rsplit_once("Group ")?.0)))
        {
            self.finish(emit)?;
            title.clone_into(&mut self.region);
        } else if after("Group ").or_else(|| after("Group:")).is_some() {
            self.finish(emit)?;
        } else if after("STRUCT").or_else(|| after("CPU clock:")).is_none() {
            return Ok(false);
        }
        self.heading = None;
        Ok(true)
    }

    fn row(&mut self, text: &str, separator: char, emit: &mut Emit) -> Result<bool> {
        let cells = spreadsheet::cells(text, separator);
        let filled = cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        let cells: Vec<&str> = cells[..filled].iter().map(|cell| &**cell).collect();
        if let Some(heading) = Heading::of(&cells) {
            if self.block.ends_at(&heading) {
                self.finish(emit)?;
            }
            self.has_gpus |= heading.is_gpus;
            self.block.open(&heading);
            self.heading = Some((heading, separator));
            return Ok(true);
        }
        let open = self.heading.as_ref().filter(|(_, c)| *c == separator && !cells.is_empty());
        let Some((heading, _)) = open else { return Ok(false) };
        // Nothing marks the end of the last table of `-O`, and the program's output may follow.
        if cells.len() != heading.width && separator != '|' && !heading.has_events() {
            return Ok(false);
        }
        ensure!(cells.len() == heading.width, "it has not as many cells as its table's heading");
        if !self.block.add(heading, &cells)? {
            emit(Line::Foreign)?;
        }
        Ok(true)
    }

    /// Emits the run whose tables have been read.
    pub fn finish(&mut self, emit: &mut Emit) -> Result<()> {
        let block = std::mem::take(&mut self.block);
        self.heading = None;
        if block.is_empty() {
            return Ok(());
        }
        emit(title(&self.machine))?;
        block.emit(None, &std::mem::take(&mut self.region), emit)
    }
}

fn title(machine: &Machine) -> Line<'static> {
    Line::Title(Title { scope: Scope::Cpus, likwid: Some(machine.clone()) })
}

//! `trident-bpf query`.

use std::ffi::OsString;
use std::io::{BufWriter, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use trident_files::outfile::Readers;
use trident_render::write_rows;
use trident_store::query::{JobCommunicators, Query, Source, Table, Visit, each_run, may_read};
use trident_store::recording::{Detail, Selection};

use super::inventory::Inventory;
use super::{files, format, metrics, progress, selection};

#[derive(clap::Args)]
#[command(after_help = format!("The tables are {}.", Table::ALL.map(Table::name).join(", ")))]
#[command(mut_arg("format", |format| format.help("json has one object on each line")))]
// As clap allows no option before an argument that follows a list, the SQL is part of the list.
#[command(override_usage = "trident-bpf query [OPTIONS] <FILE>... <SQL>")]
#[command(mut_arg("files", |files| files.help(
    "The recordings, or folders of them; and then SQL: one statement in SQLite's dialect, such as \
     'SELECT * FROM jobs'"
)))]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    #[command(flatten)]
    form: format::Arguments,
}

/// The recordings and options from which `query` and `export` make their tables.
#[derive(clap::Args)]
pub struct Input {
    /// The recordings, or folders of them
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    selection: selection::Arguments,
    #[command(flatten)]
    metrics: metrics::Arguments,
}

impl Input {
    /// Who may read a file that is made from these recordings.
    pub fn readers(&self) -> Result<Readers> {
        Ok(Readers::of_sources(&files::recordings(&self.files)?))
    }

    /// Visits each run, and shows a progress bar. The columns that are slow to compute are filled only
    /// if they are `needed`.
    pub fn read(
        &self,
        doing: &'static str,
        tables: Vec<Table>,
        needed: &dyn Fn(&str) -> bool,
        mut visit: impl FnMut(&Source, &Visit) -> Result<()>,
    ) -> Result<()> {
        let selection = Selection {
            jobs: Some(&|job| self.selection.wants(job)),
            ..self.selection.window(Detail::Intervals)
        };
        let (catalog, job_totals, path_texts) =
            (self.metrics.catalog()?, needed("cpu_seconds"), needed("path"));
        let files = files::recordings(&self.files)?;
        let communicators = JobCommunicators::new(&files);
        let source = Source { catalog, selection, tables, job_totals, path_texts, communicators };
        let show = progress::of_share(doing);
        let mut inventory = Inventory::default();
        let is_new = |recording: &_, run: &_| inventory.add(recording, run, &self.selection);
        each_run(&files, &show, is_new, |run| visit(&source, run))?;
        inventory.check_jobs("the recordings", &self.selection.jobs, true)
    }
}

/// The program's arguments. SQL that starts with a `--` comment gets a space before it, or clap
/// would take it for an option.
pub fn words(program: &clap::Command) -> Vec<OsString> {
    let mut words: Vec<_> = std::env::args_os().collect();
    let task = words.get(1).filter(|task| *task == "query");
    let Some(query) = task.and_then(|task| program.find_subcommand(task)) else { return words };
    for word in &mut words {
        let Some(text) = word.to_str().and_then(|text| text.strip_prefix("--")) else { continue };
        let is_option = |(name, _)| query.get_arguments().any(|flag| flag.get_long() == Some(name));
        if text.contains('\n') && !text.split_once('=').is_some_and(is_option) {
            *word = format!(" --{text}").into();
        }
    }
    words
}

/// Removes the SQL from `words`: the last word, unless that is a file and another looks like SQL.
fn take_sql(words: &mut Vec<PathBuf>) -> Result<String> {
    if words.len() < 2 {
        let text = "give a recording and the SQL, as in: query run.trident 'SELECT * FROM jobs'\n";
        clap::Error::raw(clap::error::ErrorKind::MissingRequiredArgument, text).exit();
    }
    let last = words.len() - 1;
    let is_sql =
        |word: &PathBuf| !word.exists() && word.to_string_lossy().contains(char::is_whitespace);
    let elsewhere = words.iter().position(is_sql).filter(|_| words[last].exists());
    let sql = words.remove(elsewhere.unwrap_or(last));
    ensure!(
        !sql.exists(),
        "{} is a file; the last argument must be the SQL itself, such as 'SELECT * FROM jobs'",
        sql.display()
    );
    Ok(sql.to_str().context("the SQL is not UTF-8")?.to_owned())
}

pub fn run(Arguments { mut input, form }: Arguments) -> Result<u8> {
    let sql = &take_sql(&mut input.files)?;
    let mut query = Query::new(sql)?;
    input.read("Reading", query.tables(), &|column| may_read(sql, column), |source, run| {
        query.load(source, run)
    })?;
    write_rows(&mut query.start()?, form.format, &mut BufWriter::new(stdout().lock()))?;
    Ok(0)
}

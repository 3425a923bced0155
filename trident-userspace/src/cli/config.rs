//! `--config`: a file whose keys are turned into the flags of the same names.
//!
//! An option is therefore declared once, as a flag, and checked in one way wherever it is given.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;

use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};
use trident_core::catalog::{ConfigError, Declaration, did_you_mean};

/// Flags that cannot be keys of the file.
const NOT_KEYS: [&str; 3] = ["config", "help", "version"];

/// A command line that names a configuration file.
pub struct Configured {
    command: Command,
    words: Vec<OsString>,
    given: ArgMatches,
    pub path: PathBuf,
}

/// A key and its value.
struct Entry<'a> {
    /// The key, spelt as its flag is.
    name: String,
    written: Spanned<DeString<'a>>,
    value: Spanned<DeValue<'a>>,
}

/// One use of a flag, and its position in the file.
struct Setting<'a> {
    key: &'a str,
    value: Option<String>,
    span: Range<usize>,
}

impl Configured {
    pub fn find(mut command: Command, words: Vec<OsString>) -> Option<Self> {
        // Ignore errors, because a required option may be in the file.
        let given = command.clone().ignore_errors(true).try_get_matches_from(&words).ok()?;
        let path = given.get_one::<PathBuf>("config")?.clone();
        command.build();
        Some(Self { command, words, given, path })
    }

    /// Reads the file anew, and parses its keys together with the command line, which overrides them.
    pub fn read(&self) -> Result<ArgMatches, ConfigError> {
        self.parse_with(&Declaration::read(&self.path)?)
    }

    /// The values of each key, for telling what a reload has changed.
    pub fn values(&self, matches: &ArgMatches) -> BTreeMap<String, Vec<OsString>> {
        let values = |flag: &Arg| matches.get_raw(flag.get_id().as_str()).into_iter().flatten();
        let owned = |(key, flag): (&str, _)| (key.into(), values(flag).map(Into::into).collect());
        self.keys().map(owned).collect()
    }

    fn keys(&self) -> impl Iterator<Item = (&str, &Arg)> {
        let flags = self.command.get_arguments().filter_map(|flag| Some((flag.get_long()?, flag)));
        flags.filter(|(key, _)| !NOT_KEYS.contains(key))
    }

    fn parse_with(&self, file: &Declaration) -> Result<ArgMatches, ConfigError> {
        let settings = self.settings(file)?;
        let flags = settings.iter().map(|Setting { key, value, .. }| match value {
            Some(value) => OsString::from(format!("--{key}={value}")),
            None => format!("--{key}").into(),
        });
        let (program, given) = self.words.split_at(1);
        let words = program.iter().cloned().chain(flags).chain(given.iter().cloned());
        self.command.clone().try_get_matches_from(words).map_err(|e| explain(&e, &settings, file))
    }

    fn settings(&self, file: &Declaration) -> Result<Vec<Setting<'_>>, ConfigError> {
        let mut settings = Vec::new();
        for Entry { name, written, value } in entries(file)? {
            let wrong = |text: String| error_at(file, &written, &text);
            let Some((key, flag)) = self.keys().find(|(key, _)| *key == name) else {
                let hint = did_you_mean(&name, self.keys().map(|(key, _)| key));
                return Err(wrong(format!("there is no key {:?}{hint}", written.get_ref())));
            };
            let uses = uses(key, flag, &value).map_err(wrong)?;
            if !self.is_overridden(flag) {
                settings.extend(uses);
            }
        }
        Ok(settings)
    }

    /// Whether the command line has this flag, or one that excludes it.
    fn is_overridden(&self, flag: &Arg) -> bool {
        let excludes = |one, other| self.command.get_arg_conflicts_with(one).contains(&other);
        let are_alternatives = |other: &Arg| {
            self.command.get_groups().any(|group| {
                let has = |flag: &Arg| group.get_args().any(|id| id == flag.get_id());
                has(flag) && has(other) && !group.clone().is_multiple()
            })
        };
        let is_given = |other: &&Arg| {
            self.given.value_source(other.get_id().as_str()) == Some(ValueSource::CommandLine)
        };
        self.command.get_arguments().filter(is_given).any(|other| {
            other == flag
                || excludes(flag, other)
                || excludes(other, flag)
                || are_alternatives(other)
        })
    }
}

/// The value of one key, for a command that ignores the rest of the file.
pub fn value_of(file: &Declaration, key: &str) -> Result<Option<String>, ConfigError> {
    let entry = entries(file)?.into_iter().find(|entry| entry.name == key);
    let value = |Entry { written, value, .. }| {
        text(key, &value).map_err(|text| error_at(file, &written, &text))
    };
    entry.map(value).transpose()
}

fn entries(file: &Declaration) -> Result<Vec<Entry<'_>>, ConfigError> {
    let table = DeTable::parse(&file.text).map_err(|error| file.config_error(&error))?;
    let (mut entries, mut seen) = (Vec::new(), HashSet::new());
    for (written, value) in table.into_inner() {
        let name = written.get_ref().trim_start_matches('-').replace('_', "-").to_lowercase();
        if value.get_ref().is_table() {
            let text = format!("there are no sections; remove [{name}]");
            return Err(error_at(file, &written, &text));
        }
        if !seen.insert(name.clone()) {
            return Err(error_at(file, &written, &format!("{name} is set twice")));
        }
        entries.push(Entry { name, written, value });
    }
    Ok(entries)
}

fn error_at(file: &Declaration, key: &Spanned<DeString>, text: &str) -> ConfigError {
    ConfigError(format!("{}: {text}", file.origin(Some(key.span()))))
}

fn text(key: &str, value: &Spanned<DeValue>) -> Result<String, String> {
    match value.get_ref() {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) => Ok(number.to_string()),
        DeValue::Float(number) => Ok(number.to_string()),
        DeValue::Boolean(truth) => Ok(truth.to_string()),
        other => Err(format!("{key} takes no {}", other.type_str())),
    }
}

/// The uses of `flag` that a key's value stands for: none for `false`, and many for an array.
fn uses<'a>(
    key: &'a str,
    flag: &Arg,
    value: &Spanned<DeValue>,
) -> Result<Vec<Setting<'a>>, String> {
    let setting = |value: &Spanned<DeValue>| {
        Ok(Setting { key, value: Some(text(key, value)?), span: value.span() })
    };
    match (flag.get_action(), value.get_ref()) {
        (ArgAction::SetTrue, _) => match text(key, value)?.to_lowercase().as_str() {
            "true" => Ok(vec![Setting { key, value: None, span: value.span() }]),
            "false" => Ok(Vec::new()),
            _ => Err(format!("{key} is either true or false")),
        },
        (ArgAction::Append, DeValue::Array(values)) => values.iter().map(setting).collect(),
        _ => Ok(vec![setting(value)?]),
    }
}

/// clap's error message, with the line of the file that caused the error.
fn explain(error: &clap::Error, settings: &[Setting], file: &Declaration) -> ConfigError {
    let context = |kind| error.get(kind).map(ToString::to_string);
    let (flag, value) = (context(ContextKind::InvalidArg), context(ContextKind::InvalidValue));
    let key = flag.as_ref().and_then(|flag| flag.strip_prefix("--")?.split(' ').next());
    let culprit = settings
        .iter()
        .find(|setting| Some(setting.key) == key && (value.is_none() || setting.value == value));
    let rendered = error.render().to_string();
    let complaint = rendered.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    ConfigError(match culprit {
        Some(setting) => format!("{}: {complaint}", file.origin(Some(setting.span.clone()))),
        None if error.kind() == ErrorKind::MissingRequiredArgument => {
            format!("{}: {complaint}", file.name)
        }
        None => complaint.to_owned(),
    })
}

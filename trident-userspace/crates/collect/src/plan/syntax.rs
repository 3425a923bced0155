//! perf's syntax for lists of events.

use trident_core::catalog::{Term, parse_terms};
use trident_core::model::Series;

use super::EventError;

const MAX_EVENTS: usize = 256;
const MAX_EVENT_BYTES: usize = 512;

/// One event as the user spelled it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    /// The spelling without modifiers.
    pub text: String,
    pub modifiers: String,
    /// The value of the term `name=`.
    pub label: Option<String>,
    pub form: Form,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    Name,
    Tracepoint { subsystem: String, name: String },
    Terms { pmu: String, terms: Vec<Term> },
}

impl Spec {
    pub fn named(name: &str) -> Self {
        Self { text: name.to_owned(), modifiers: String::new(), label: None, form: Form::Name }
    }

    /// As with perf, `name=` gives the whole name: no modifiers are added to it.
    pub fn series(&self) -> Series {
        match &self.label {
            Some(label) => Series::counter(label),
            None => Series { modifiers: self.modifiers.clone(), ..Series::counter(&self.text) },
        }
    }

    pub fn error(&self, problem: impl std::fmt::Display) -> EventError {
        EventError(format!("event {:?}: {problem}", self.text))
    }
}

/// Returns one bundle for each pair of braces, and one for each event outside braces.
pub fn parse(arguments: &[String]) -> Result<Vec<Vec<Spec>>, EventError> {
    let mut groups = Vec::new();
    let mut events = 0;
    for argument in arguments {
        let items = split(argument)?;
        if items.is_empty() {
            return Err(EventError("-e needs an event, such as page-faults".to_owned()));
        }
        for item in items {
            let group = parse_group(item)?;
            events += group.len();
            if events > MAX_EVENTS {
                return Err(EventError(format!("more than {MAX_EVENTS} events; ask for fewer")));
            }
            groups.push(group);
        }
    }
    Ok(groups)
}

/// Splits at the commas that are outside slashes, quotes and braces.
fn split(text: &str) -> Result<Vec<&str>, EventError> {
    let mut open = Vec::new();
    let separates = |c: char| {
        match (open.last(), c) {
            (Some('\''), '\'') | (Some('/'), '/') | (Some('{'), '}') => drop(open.pop()),
            (Some('\''), _) => {}
            (_, '\'' | '/' | '{') => open.push(c),
            _ => {}
        }
        c == ',' && open.is_empty()
    };
    let items = text.split(separates).map(str::trim).filter(|item| !item.is_empty()).collect();
    match open.last() {
        Some(opening) => Err(EventError(format!("the \"{opening}\" in {text:?} is not closed"))),
        None => Ok(items),
    }
}

fn parse_group(item: &str) -> Result<Vec<Spec>, EventError> {
    let Some((members, suffix)) = item.strip_prefix('{').and_then(|rest| rest.rsplit_once('}'))
    else {
        return Ok(vec![parse_event(item, "")?]);
    };
    let modifiers = suffix.trim().trim_start_matches(':');
    let members = split(members)?;
    if members.is_empty() {
        return Err(EventError(format!("the group {item:?} is empty")));
    }
    members.into_iter().map(|member| parse_event(member, modifiers)).collect()
}

pub fn parse_event(text: &str, group_modifiers: &str) -> Result<Spec, EventError> {
    if text.len() > MAX_EVENT_BYTES {
        return Err(EventError(format!("an event is longer than {MAX_EVENT_BYTES} bytes")));
    }
    let error = |problem: &str| Spec::named(text).error(problem);
    if text.contains(['{', '}']) {
        return Err(error("braces go around whole events, as in {a,b}, and do not nest"));
    }
    if text.contains(char::is_control) {
        return Err(error("it holds a control character"));
    }
    let (mut spec, modifiers) = match text.rsplit_once('/') {
        Some((body, modifiers)) => {
            (parse_pmu_event(body).map_err(|e| error(&e))?, modifiers.trim_start_matches(':'))
        }
        None => parse_plain_event(text).map_err(error)?,
    };
    for modifier in modifiers.chars().chain(group_modifiers.chars()) {
        match modifier {
            'u' | 'k' if spec.modifiers.contains(modifier) => {}
            'u' | 'k' => spec.modifiers.push(modifier),
            _ => {
                let known = "there are u (user mode) and k (kernel mode)";
                return Err(error(&format!("modifier {modifier:?} is not supported; {known}")));
            }
        }
    }
    Ok(spec)
}

/// Parses `name[:modifiers]` or `subsystem:name[:modifiers]`.
fn parse_plain_event(text: &str) -> Result<(Spec, &str), &'static str> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
    };
    // No tracepoint is named with perf's modifier letters alone.
    let is_modifiers = |text: &str| text.chars().all(|c| "ukhpPGHSDIWebRUK".contains(c));
    let tracepoint = |subsystem: &str, name: &str| Spec {
        form: Form::Tracepoint { subsystem: subsystem.to_owned(), name: name.to_owned() },
        ..Spec::named(&format!("{subsystem}:{name}"))
    };
    match text.split(':').collect::<Vec<_>>()[..] {
        [name] if is_name(name) => Ok((Spec::named(name), "")),
        [name, suffix] if is_name(name) && is_modifiers(suffix) => Ok((Spec::named(name), suffix)),
        [a, b] if is_name(a) && is_name(b) => Ok((tracepoint(a, b), "")),
        [a, b, suffix] if is_name(a) && is_name(b) => Ok((tracepoint(a, b), suffix)),
        _ => Err("expected a name, subsystem:tracepoint or pmu/term=value/, with commas between"),
    }
}

/// Parses `pmu/terms`, without the closing slash.
fn parse_pmu_event(body: &str) -> Result<Spec, String> {
    let (pmu, list) = body.split_once('/').ok_or("expected pmu/term=value/")?;
    let (mut label, mut terms) = (None, Vec::new());
    for term in split(list).map_err(|error| error.0)? {
        match term.split_once('=') {
            Some((key, name)) if key.trim() == "name" => {
                label = Some(name.trim().trim_matches('\'').to_owned());
            }
            _ => terms.extend(parse_terms(term)?),
        }
    }
    if pmu.is_empty() || terms.is_empty() || label.as_deref() == Some("") {
        return Err("expected pmu/term=value/ or pmu/event/".to_owned());
    }
    let form = Form::Terms { pmu: pmu.to_owned(), terms };
    Ok(Spec { label, form, ..Spec::named(&format!("{body}/")) })
}

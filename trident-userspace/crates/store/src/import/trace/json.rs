//! JSON objects, each on one line or indented over several, and their members.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

const MAX_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Objects {
    /// The text so far of an object whose first line was a lone brace, and that line's indentation.
    open: Option<(String, usize)>,
}

impl Objects {
    /// The object that this line completes, if any. The objects may be the items of a list.
    pub fn take(&mut self, line: &str) -> Result<Option<Value>> {
        let text = line.trim();
        let indent = line.len() - line.trim_start().len();
        let parse = |text: &str| serde_json::from_str(text.trim_end_matches(',')).map(Some);
        let Some((lines, outer)) = &mut self.open else {
            match text {
                "[" | "]" => {}
                "{" => self.open = Some((text.to_owned(), indent)),
                _ => return parse(text).context("the line is not one JSON object"),
            }
            return Ok(None);
        };
        lines.push_str(text);
        ensure!(lines.len() <= MAX_BYTES, "the object is longer than 1 MiB, which is the limit");
        if indent > *outer || !text.starts_with('}') {
            return Ok(None);
        }
        let object = parse(lines).context("the lines up to here are not one JSON object");
        self.open = None;
        object
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }
}

/// The member `name`, in which dots may lead into objects.
pub fn text(object: &Value, name: &str) -> Result<Option<String>> {
    Ok(match member(object, name).or_else(|| name.split('.').try_fold(object, member)) {
        None => None,
        Some(Value::Null) => Some(String::new()),
        Some(Value::String(text)) => Some(text.trim().to_owned()),
        Some(Value::Array(_)) => bail!("{name} is a list, not one value"),
        Some(other) => Some(other.to_string()),
    })
}

fn member<'a>(object: &'a Value, key: &str) -> Option<&'a Value> {
    let object = object.as_object()?;
    let in_any_case = || object.iter().find(|(name, _)| name.trim().eq_ignore_ascii_case(key));
    object.get(key).or_else(|| in_any_case().map(|(_, value)| value))
}

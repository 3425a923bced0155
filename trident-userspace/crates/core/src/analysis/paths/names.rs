//! Names that fit a line.

use crate::model::profile::Frame;

/// Shortens `name` to `most` characters. It drops the arguments first, then the template arguments,
/// and then the middle, since the end of a name says the most.
pub fn brief(name: &str, most: usize) -> String {
    let mut name = name.to_owned();
    for brackets in [['(', ')'], ['<', '>']] {
        if name.chars().count() > most {
            name = emptied(&name, brackets).unwrap_or(name);
        }
    }
    let length = name.chars().count();
    if length <= most {
        return name;
    }
    let (head, tail) = (most / 3, (most - most / 3).saturating_sub(1));
    name.chars().take(head).chain(['…']).chain(name.chars().skip(length - tail)).collect()
}

/// Elides what is inside the brackets. `None` if they do not pair up, as in `operator<`.
fn emptied(name: &str, [open, close]: [char; 2]) -> Option<String> {
    // In Rust's `<Type as Trait>::method`, the outer brackets identify the method, so they stay.
    let kept = usize::from(name.starts_with('<') && open == '<');
    let (mut short, mut depth) = (String::new(), 0_usize);
    for c in name.chars() {
        depth = depth.checked_sub(usize::from(c == close))?;
        if depth <= kept {
            short.push(c);
        } else if short.ends_with(open) {
            short.push('…');
        }
        depth += usize::from(c == open);
    }
    (depth == 0).then_some(short)
}

/// Gives `solver.c:42`, or else the binary. Empty if the frame's name is just an offset in it.
pub fn source(frame: &Frame) -> String {
    match (frame.file.rsplit('/').next().unwrap_or_default(), frame.line) {
        ("", _) if frame.name.starts_with(&format!("{}+", frame.module)) => String::new(),
        ("", _) => frame.module.to_string(),
        (file, 0) => file.to_owned(),
        (file, line) => format!("{file}:{line}"),
    }
}

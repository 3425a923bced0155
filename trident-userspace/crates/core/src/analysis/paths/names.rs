//! Names that fit a line.

use crate::model::profile::Frame;

/// `name` in at most `most` characters. Arguments go first, then template arguments, then the
/// middle: the end of a name says the most.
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

/// `None` unless the brackets pair up, as those of `operator<` do not.
fn emptied(name: &str, [open, close]: [char; 2]) -> Option<String> {
    // Rust's `<Type as Trait>::method` is all that tells the method apart.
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

/// `solver.c:42`, or failing that the binary, unless the name is only an address in that.
pub fn source(frame: &Frame) -> String {
    match (frame.file.rsplit('/').next().unwrap_or_default(), frame.line) {
        ("", _) if frame.name.starts_with(&format!("{}+", frame.module)) => String::new(),
        ("", _) => frame.module.to_string(),
        (file, 0) => file.to_owned(),
        (file, line) => format!("{file}:{line}"),
    }
}

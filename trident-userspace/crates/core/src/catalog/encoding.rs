//! perf's way of spelling an encoding, `event=0x3c,umask=1,edge`: in tables, sysfs and `-e`.

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    pub name: String,
    /// `None` for a bare word: a flag, or the name of an event.
    pub value: Option<u64>,
}

pub fn parse_terms(text: &str) -> Result<Vec<Term>, String> {
    text.split(',').map(str::trim).filter(|term| !term.is_empty()).map(parse_term).collect()
}

fn parse_term(text: &str) -> Result<Term, String> {
    let (name, value) = text.split_once('=').map_or((text, None), |(a, b)| (a.trim(), Some(b)));
    // A term's name becomes a file's name in sysfs.
    let legal = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    if name.is_empty() || name.starts_with('.') || !name.chars().all(legal) {
        return Err(format!("{text:?} is not of the form term=value"));
    }
    let number = |value: &str| {
        let value = value.trim().to_ascii_lowercase();
        let parsed = match value.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => value.parse(),
        };
        parsed.map_err(|_| format!("{name} needs a number, such as 60 or 0x3c, not {value:?}"))
    };
    Ok(Term { name: name.to_owned(), value: value.map(number).transpose()? })
}

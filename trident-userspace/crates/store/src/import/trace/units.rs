//! Units as traces spell them.

/// Each base unit, with its spellings.
const BASES: [(&str, &[&str]); 6] = [
    ("bytes", &["B", "byte", "bytes"]),
    ("seconds", &["s", "sec", "second", "seconds"]),
    ("watts", &["W", "watt", "watts"]),
    ("joules", &["J", "joule", "joules"]),
    ("hertz", &["Hz", "hertz"]),
    ("celsius", &["C", "°C", "celsius"]),
];

const PREFIXES: [(&str, f64); 14] = [
    ("", 1.0),
    ("n", 1e-9),
    ("u", 1e-6),
    ("µ", 1e-6),
    ("m", 1e-3),
    ("k", 1e3),
    ("K", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("Ki", 1024.0),
    ("Mi", 1_048_576.0),
    ("Gi", 1_073_741_824.0),
    ("Ti", 1_099_511_627_776.0),
];

/// The base unit, and how many of it make one `unit`. An unknown unit is its own base.
pub fn base(unit: &str) -> (String, f64) {
    let (unit, rate) = unit.split_at(unit.trim_end_matches("/s").len());
    let prefixed = |&(prefix, factor): &(&str, f64)| {
        let rest = unit.strip_prefix(prefix)?;
        let (base, _) = BASES.iter().find(|(_, spellings)| spellings.contains(&rest))?;
        Some(((*base).to_owned(), factor))
    };
    let (base, factor) = match unit {
        "%" | "percent" => ("share".to_owned(), 0.01),
        "min" => ("seconds".to_owned(), 60.0),
        "h" => ("seconds".to_owned(), 3600.0),
        _ => PREFIXES.iter().find_map(prefixed).unwrap_or_else(|| (unit.to_owned(), 1.0)),
    };
    (base + rate, factor)
}

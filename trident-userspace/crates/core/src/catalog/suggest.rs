//! Help with a misspelt name.

/// Longer names get no suggestion, as the edit distance takes quadratic time.
const MAX_LENGTH: usize = 256;

/// `; did you mean "x"?` for the candidate closest to `name`, or nothing if none is close.
pub fn did_you_mean(name: &str, candidates: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    if name.len() > MAX_LENGTH {
        return String::new();
    }
    let name = name.to_ascii_lowercase();
    let allowed = name.len().div_ceil(3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.as_ref().len().abs_diff(name.len()) <= allowed)
        .map(|candidate| {
            (strsim::osa_distance(&name, &candidate.as_ref().to_ascii_lowercase()), candidate)
        })
        .filter(|(distance, _)| *distance <= allowed)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| format!("; did you mean {:?}?", candidate.as_ref()))
        .unwrap_or_default()
}

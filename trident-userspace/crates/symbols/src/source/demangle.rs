//! Turns a symbol into the name that the programmer wrote.

use cpp_demangle::DemangleOptions;

/// Compilers append these, often with a number, to a part or a specialised copy of a function.
const CLONE_SUFFIXES: [&str; 9] = [
    "cold",
    "part",
    "isra",
    "constprop",
    "lto_priv",
    "localalias",
    "llvm",
    "specialized",
    "__uniq",
];

/// Leaves out parameters, hashes and versions. A clone gets the name of the original function, but
/// an OpenMP region keeps its suffix.
pub fn demangle(symbol: &str) -> String {
    let symbol = symbol.split('@').next().filter(|name| !name.is_empty()).unwrap_or(symbol);
    let symbol = without_clones(symbol);
    // Rust's older mangling is valid C++ that ends in a hash.
    if (symbol.starts_with("_R") || symbol.starts_with("_ZN") && symbol.contains("17h"))
        && let Ok(name) = rustc_demangle::try_demangle(&symbol)
    {
        return format!("{name:#}");
    }
    let (base, suffix) = symbol.split_at(symbol.find('.').unwrap_or(symbol.len()));
    // GCC numbers nested functions, such as those that a Fortran procedure contains.
    let suffix = if suffix.get(1..).is_some_and(is_number) { "" } else { suffix };
    cpp(base).or_else(|| fortran(base)).unwrap_or_else(|| base.to_owned()) + suffix
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn without_clones(symbol: &str) -> String {
    let mut parts = symbol.split('.').peekable();
    let mut kept = Vec::from_iter(parts.next());
    while let Some(part) = parts.next() {
        if CLONE_SUFFIXES.contains(&part) {
            parts.next_if(|next| is_number(next));
        } else {
            kept.push(part);
        }
    }
    kept.join(".")
}

fn cpp(symbol: &str) -> Option<String> {
    let symbol = symbol.starts_with("_Z").then(|| cpp_demangle::Symbol::new(symbol))?.ok()?;
    let options = DemangleOptions::new().no_params().no_return_type();
    let name = symbol.demangle_with_options(&options).ok()?;
    // A method's reference qualifier is dropped along with its parameters.
    Some(name.trim_end_matches(" &&").trim_end_matches(" &").to_owned())
}

fn fortran(symbol: &str) -> Option<String> {
    if symbol == "MAIN__" {
        return Some("MAIN".to_owned());
    }
    let (module, procedure) = symbol.strip_prefix("__")?.split_once("_MOD_")?;
    Some(format!("{module}::{procedure}"))
}

//! Data flows one way: a module, with its tests, imports only those above it in `main.rs`.

use std::{fs, path::Path};

use regex_lite::Regex;
use walkdir::WalkDir;

/// The first names of the paths that start at the crate's root, in a module `depth` below it.
fn imports(source: &str, depth: usize) -> Vec<&str> {
    let root = Regex::new(&format!(r"\b(crate::|(super::){{{depth}}})")).unwrap();
    let token = Regex::new(r"\w+|[{},]").unwrap();
    let mut names = Vec::new();
    for start in root.find_iter(source) {
        let (mut open, mut is_first) = (0, true);
        for token in token.find_iter(&source[start.end()..]).map(|token| token.as_str()) {
            match token {
                "{" => open += 1,
                "}" => open -= 1,
                "," => is_first = open == 1,
                name => names.extend(std::mem::take(&mut is_first).then_some(name)),
            }
            if open <= 0 {
                break;
            }
        }
    }
    names
}

#[test]
fn imports_are_found_in_every_spelling() {
    let source =
        "use crate::{a::{x, y}, b, c::z}; crate::d::f(w, v); use super::super::e; super::u";
    assert_eq!(imports(source, 2), ["a", "b", "c", "d", "e"]);
}

#[test]
fn a_module_imports_only_those_above_it() {
    let sources = Path::new(&std::env::var_os("CARGO_MANIFEST_DIR").unwrap()).join("src");
    let main = fs::read_to_string(sources.join("main.rs")).unwrap();
    let order: Vec<_> =
        main.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    assert!(order.contains(&"model") && order.contains(&"cli"), "{order:?}");
    let mut upwards = Vec::new();
    for (at, module) in order.iter().enumerate() {
        for entry in WalkDir::new(sources.join(module)) {
            let entry = entry.unwrap();
            if entry.path().extension().is_none_or(|ending| ending != "rs") {
                continue;
            }
            let source = fs::read_to_string(entry.path()).unwrap();
            let depth = entry.depth() + usize::from(entry.file_name() != "mod.rs");
            for name in imports(&source, depth).iter().filter(|it| order[at + 1..].contains(it)) {
                upwards.push(format!("{} imports {name}", entry.path().display()));
            }
        }
    }
    assert!(upwards.is_empty(), "{upwards:#?}");
}

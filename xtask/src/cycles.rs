//! Finds modules that import each other, directly or by way of others.
//!
//! An import counts against the file that defines the item, whatever re-exports it. A module
//! includes its submodules: they may use what it defines, and two folders may not import each other
//! through any of their files. Tests are left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    sync::LazyLock,
};

use anyhow::{Result, ensure};
use regex_lite::Regex;
use xshell::{Shell, cmd};

type ModulePath = Vec<String>;

#[derive(Default)]
struct Module {
    /// What each imported name stands for, as it is written.
    imports: BTreeMap<String, ModulePath>,
    /// The paths in its code and its private imports, as they are written.
    used: Vec<ModulePath>,
}

pub fn check(sh: &Shell) -> Result<()> {
    let mut crates: BTreeMap<&str, BTreeMap<_, _>> = BTreeMap::new();
    let files = cmd!(sh, "git ls-files --cached --others --exclude-standard *src/*.rs").read()?;
    for file in files.lines().filter(|file| sh.path_exists(file)) {
        let Some((package, inner)) = file.split_once("/src/") else { continue };
        let mut path = words(&Path::new(inner).with_extension("").to_string_lossy(), "/");
        path.pop_if(|last| ["mod", "lib", "main"].contains(&last.as_str()));
        if !path.iter().any(|name| name == "tests" || name == "bin") {
            let source = fs::read_to_string(sh.current_dir().join(file))?;
            crates.entry(package).or_default().insert(path, parse(&source));
        }
    }
    let named = |(package, modules)| cycles(modules).into_iter().map(move |c| (package, c));
    let found: Vec<_> = crates.iter().flat_map(named).map(|(p, c)| format!("{p}: {c}")).collect();
    ensure!(found.is_empty(), "these imports are part of a cycle:\n{}", found.join("\n"));
    Ok(())
}

fn words(text: &str, separator: &str) -> ModulePath {
    text.split(separator).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

fn parse(source: &str) -> Module {
    static PATTERNS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
        let ignored = r#"(?s)#\[cfg\(test\)\]\nmod \w+ \{.*|//[^\n]*|'\\?"'|"(\\.|[^"\\])*""#;
        let import = r"(?m)^ *(pub\S* )?use ([^;]+);";
        [ignored, import, r"([\w:]+)(?: as (\w+))?|[{}]", r"\.?\w+(::\w+)*"]
            .map(|pattern| Regex::new(pattern).expect("it is tested"))
    });
    let [ignored, import, piece, path] = &*PATTERNS;
    let (source, mut module) = (ignored.replace_all(source, ""), Module::default());
    for statement in import.captures_iter(&source) {
        let mut prefixes = vec![Vec::new()];
        for piece in piece.captures_iter(&statement[2]).filter(|piece| &piece[0] != "{") {
            let Some(text) = piece.get(1).map(|text| text.as_str()) else {
                prefixes.pop();
                continue;
            };
            let mut path =
                [prefixes.last().cloned().unwrap_or_default(), words(text, "::")].concat();
            path.pop_if(|last| last == "self" && text == "self");
            if text.ends_with("::") {
                prefixes.push(path);
            } else if let Some(name) =
                piece.get(2).map(|it| it.as_str().into()).or(path.last().cloned())
            {
                module.used.extend(statement.get(1).is_none().then(|| path.clone()));
                module.imports.insert(name, path);
            }
        }
    }
    let code = import.replace_all(&source, "");
    let paths = path.find_iter(&code).map(|found| words(found.as_str(), "::"));
    let is_path = |path: &ModulePath| path.len() > 1 || module.imports.contains_key(&path[0]);
    module.used.extend(
        paths
            .filter(is_path)
            .filter(|path| path[0].starts_with(char::is_uppercase) || path.len() > 1)
            .collect::<Vec<_>>(),
    );
    module
}

/// The module that defines what `path` names in the module `at`.
fn resolve(modules: &BTreeMap<ModulePath, Module>, at: &[String], path: &[String]) -> ModulePath {
    let Some((first, rest)) = path.split_first() else { return at.to_vec() };
    let child = [at, std::slice::from_ref(first)].concat();
    match (first.as_str(), modules.get(at).and_then(|module| module.imports.get(first))) {
        ("crate", _) => resolve(modules, &[], rest),
        ("self", _) => resolve(modules, at, rest),
        ("super", _) => resolve(modules, &at[..at.len().saturating_sub(1)], rest),
        _ if modules.contains_key(&child) => resolve(modules, &child, rest),
        (_, Some(import)) if import[0] != *first => resolve(modules, at, &[import, rest].concat()),
        _ => at.to_vec(),
    }
}

/// Each import that lies on a cycle.
fn cycles(modules: &BTreeMap<ModulePath, Module>) -> BTreeSet<String> {
    let mut edges = BTreeSet::new();
    for (from, module) in modules {
        for to in module.used.iter().map(|path| resolve(modules, from, path)) {
            let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
            if shared < from.len().min(to.len()) {
                let import = format!("{} -> {}", from.join("::"), to.join("::"));
                edges.insert((from[..=shared].join("::"), to[..=shared].join("::"), import));
            }
        }
    }
    let is_on_cycle = |start: &String, goal: &String| {
        let (mut seen, mut open) = (BTreeSet::new(), vec![start]);
        while let Some(at) = open.pop() {
            let next = edges.iter().filter(|(from, to, _)| from == at && seen.insert(to));
            open.extend(next.map(|(_, to, _)| to));
        }
        seen.contains(goal)
    };
    edges.iter().filter(|(from, to, _)| is_on_cycle(to, from)).map(|edge| edge.2.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(files: &[(&str, &str)]) -> Vec<String> {
        let modules = files.iter().map(|(name, text)| (words(name, "/"), parse(text))).collect();
        cycles(&modules).into_iter().collect()
    }

    #[test]
    fn a_cycle_is_followed_through_re_exports_and_a_re_export_alone_is_none() {
        let root = ("", "pub use self::{a::A, b::{B as C}};");
        let (a, b) = (("a", "use crate::{C, x::{y, z}};"), ("b", "fn f() { super::A::new() }"));
        assert_eq!(found(&[root, a, b]), ["a -> b", "b -> a"]);
        assert_eq!(found(&[root, a, ("b", "// super::A\n")]), [""; 0]);
    }

    #[test]
    fn folders_that_import_each_other_are_a_cycle_but_a_module_and_its_child_are_not() {
        assert_eq!(found(&[("a", "b::f()"), ("a/b", "use super::A;")]), [""; 0]);
        let (x, y) = (("a/x", "use crate::b::w::W;"), ("b/y", "use crate::a::v::V;"));
        let empty = ["a", "b", "a/v", "b/w"].map(|name| (name, ""));
        assert_eq!(found(&[&[x, y], &empty[..]].concat()), ["a::x -> b::w", "b::y -> a::v"]);
    }
}

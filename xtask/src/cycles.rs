//! Finds modules that import each other, directly or by way of others.
//!
//! An import counts against the file that defines the item, whatever re-exports it. A module
//! includes its submodules: they may use what it defines, but two folders may not import each other
//! through any of their files. Tests are left out.
//!
//! The source is matched with regular expressions and is not parsed, so the check needs no build.
//! It does not see names that come from a glob import or from a macro's expansion.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use regex_lite::Regex;
use xshell::{Shell, cmd};

/// A test module, a comment, a quote as a character, or a string.
static IGNORED: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"(?s)#\[cfg\(test\)\]\nmod \w+ \{.*|//[^\n]*|'\\?"'|"(\\.|[^"\\])*""#)
});
static USE_STATEMENT: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?m)^ *(?<public>pub\S* )?use (?<tree>[^;]+);"));
/// Within a `use` statement: a path with its alias, or the end of a group.
static USE_TOKEN: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?<path>[\w:]+)(?: as (?<alias>\w+))?|\}"));
/// A field or a method keeps its dot, so that it matches no import.
static PATH: LazyLock<Regex> = LazyLock::new(|| regex(r"\.?\w+(::\w+)*"));

/// The segments of a path such as `crate::a::B`.
type Segments = Vec<String>;
/// The modules of a crate, by their paths from its root.
type Crate = BTreeMap<Segments, Module>;

#[derive(Default)]
struct Module {
    /// The path that each imported name stands for, as it is written.
    imports: BTreeMap<String, Segments>,
    /// The paths in the module's code and in its private imports, as they are written.
    used: Vec<Segments>,
}

/// One module's dependency on another.
struct Edge {
    /// The two siblings that contain the modules, just below their closest common ancestor.
    from: Segments,
    to: Segments,
    /// Names the modules themselves.
    label: String,
}

pub fn check(sh: &Shell) -> Result<()> {
    let files = cmd!(sh, "git ls-files --cached --others --exclude-standard *src/*.rs").read()?;
    let mut crates = BTreeMap::<_, Crate>::new();
    for file in files.lines().filter(|file| sh.path_exists(file)) {
        let Some((package, inner)) = file.split_once("/src/") else { continue };
        let mut path = split(inner.trim_end_matches(".rs"), "/");
        path.pop_if(|last| ["mod", "lib", "main"].contains(&last.as_str()));
        if !path.iter().any(|name| name == "tests" || name == "bin") {
            // A package's lib.rs and main.rs both add to its root.
            let module = crates.entry(package).or_default().entry(path).or_default();
            module.scan(&sh.read_file(file)?);
        }
    }
    let mut found = Vec::new();
    for (package, modules) in &crates {
        found.extend(cyclic_imports(modules).iter().map(|import| format!("{package}: {import}")));
    }
    ensure!(found.is_empty(), "these imports are part of a cycle:\n{}", found.join("\n"));
    Ok(())
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

fn split(text: &str, separator: &str) -> Segments {
    text.split(separator).filter(|segment| !segment.is_empty()).map(str::to_owned).collect()
}

impl Module {
    fn scan(&mut self, source: &str) {
        let source = IGNORED.replace_all(source, "");
        for statement in USE_STATEMENT.captures_iter(&source) {
            for (name, path) in flatten(&statement["tree"]) {
                // A re-export alone is no dependency.
                if statement.name("public").is_none() {
                    self.used.push(path.clone());
                }
                self.imports.insert(name, path);
            }
        }
        for found in PATH.find_iter(&USE_STATEMENT.replace_all(&source, "")) {
            let (text, path) = (found.as_str(), split(found.as_str(), "::"));
            // A lone name in lower case may be a variable.
            let is_imported_type =
                text.starts_with(char::is_uppercase) && self.imports.contains_key(text);
            if path.len() > 1 || is_imported_type {
                self.used.push(path);
            }
        }
    }
}

/// Each name that a tree such as `a::{self, b::C as D}` imports, with its whole path.
fn flatten(tree: &str) -> Vec<(String, Segments)> {
    let (mut imports, mut open_groups) = (Vec::new(), Vec::<Segments>::new());
    for token in USE_TOKEN.captures_iter(tree) {
        let Some(text) = token.name("path").map(|path| path.as_str()) else {
            open_groups.pop();
            continue;
        };
        let mut path = open_groups.last().cloned().unwrap_or_default();
        if text != "self" {
            path.extend(split(text, "::"));
        }
        if text.ends_with("::") {
            open_groups.push(path);
        } else if let Some(last) = path.last() {
            let name = token.name("alias").map_or(last.as_str(), |alias| alias.as_str());
            imports.push((name.to_owned(), path));
        }
    }
    imports
}

/// The module that defines what `path` names, where `path` is written in the module `at`.
fn resolve(modules: &Crate, at: &[String], path: &[String]) -> Segments {
    let Some((first, rest)) = path.split_first() else { return at.to_vec() };
    let child = [at, slice::from_ref(first)].concat();
    match (first.as_str(), modules.get(at).and_then(|module| module.imports.get(first))) {
        ("crate", _) => resolve(modules, &[], rest),
        ("self", _) => resolve(modules, at, rest),
        ("super", _) => resolve(modules, &at[..at.len().saturating_sub(1)], rest),
        _ if modules.contains_key(&child) => resolve(modules, &child, rest),
        // The guard stops `use anyhow::anyhow` from being expanded for ever.
        (_, Some(import)) if import[0] != *first => resolve(modules, at, &[import, rest].concat()),
        _ => at.to_vec(),
    }
}

/// The dependencies between modules of which neither contains the other.
fn edges(modules: &Crate) -> Vec<Edge> {
    let mut edges = Vec::new();
    for (from, module) in modules {
        let targets: BTreeSet<_> =
            module.used.iter().map(|path| resolve(modules, from, path)).collect();
        for to in targets {
            let shared = from.iter().zip(&to).take_while(|(one, other)| one == other).count();
            if shared < from.len().min(to.len()) {
                let label = format!("{} -> {}", from.join("::"), to.join("::"));
                edges.push(Edge { from: from[..=shared].into(), to: to[..=shared].into(), label });
            }
        }
    }
    edges
}

fn reaches(edges: &[Edge], start: &Segments, goal: &Segments) -> bool {
    let (mut seen, mut pending) = (BTreeSet::new(), vec![start]);
    while let Some(module) = pending.pop() {
        if seen.insert(module) {
            pending.extend(edges.iter().filter(|edge| edge.from == *module).map(|edge| &edge.to));
        }
    }
    seen.contains(goal)
}

fn cyclic_imports(modules: &Crate) -> BTreeSet<String> {
    let edges = edges(modules);
    let cyclic = edges.iter().filter(|edge| reaches(&edges, &edge.to, &edge.from));
    cyclic.map(|edge| edge.label.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::{Crate, cyclic_imports, split};

    fn found(files: &[(&str, &str)]) -> Vec<String> {
        let mut modules = Crate::new();
        for (name, source) in files {
            modules.entry(split(name, "/")).or_default().scan(source);
        }
        cyclic_imports(&modules).into_iter().collect()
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

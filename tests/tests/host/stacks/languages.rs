//! A program that splits its time 3 to 1 between two functions, in each language.

use std::fs;
use std::path::Path;

use trident_tests::{Folder, figure, require_root, source};

use super::{FLAGS, sample};

fn split(compiler: &Path, file: &str, flags: &str, [heavy, light, chain]: [&str; 3]) {
    let folder = Folder::new();
    folder.build(compiler, file, &format!("{flags} -o split"));
    let stacks = sample(&folder, "exec ./split").0.filter(|stack| stack.comm == "split");
    let (all, shown) = (stacks.samples(), stacks.folded());

    let rooted = stacks.filter(|stack| stack.whole && stack.frames[0] == "_start").samples();
    figure!("{rooted} of {all} samples reach the entry point");
    assert!(all > 300.0 && rooted >= 0.99 * all, "{shown}");

    let text = fs::read_to_string(source(file)).unwrap();
    let (at, marked) = (1..).zip(text.lines()).find(|(_, line)| line.contains("the loop")).unwrap();
    let line = at + usize::from(marked.ends_with("next"));
    let place = format!("loop at {}:{line}", file.rsplit('/').next().unwrap());
    let [three, one] = [heavy, light].map(|name| {
        let is_there = |frames: &[String]| {
            let mut frames = frames.iter();
            [name, chain, &place].iter().all(|label| frames.any(|frame| frame == label))
        };
        stacks.filter(|stack| is_there(&stack.frames)).samples()
    });
    assert!(three + one >= 0.97 * all, "{three} and {one} in {place}:\n{shown}");
    let (share, error) = (three / (three + one), (0.75 * 0.25 / all).sqrt());
    figure!("heavy has {share:.3} of both, with a standard error of {error:.3}");
    assert!((share - 0.75).abs() < 4.0 * error, "{shown}");
}

#[test]
fn c() {
    require_root!();
    split("gcc".as_ref(), "programs/split.c", FLAGS, ["heavy", "light", "chain"]);
}

#[test]
#[ignore = "slow"]
fn cpp() {
    require_root!();
    let names = ["heavy", "light", "chain"].map(|name| format!("physics::Solver<double>::{name}"));
    split("g++".as_ref(), "programs/split.cpp", FLAGS, names.each_ref().map(String::as_str));
}

#[test]
fn fortran() {
    require_root!();
    let names = ["physics::heavy", "physics::light", "physics::chain"];
    split("gfortran".as_ref(), "programs/split.f90", FLAGS, names);
}

#[test]
#[ignore = "slow"]
fn rust() {
    require_root!();
    let compiler = Path::new(env!("CARGO")).with_file_name("rustc");
    let flags = "-Copt-level=2 -g -Cforce-frame-pointers=no --edition=2024";
    split(&compiler, "examples/split.rs", flags, ["split::heavy", "split::light", "split::chain"]);
}

use super::{C, Frame, FrameKind, Program, of_kind};

/// Each mark in `loops.c` must be in the loops and calls that it lists, and no others.
fn check_marks(compiler: &str) {
    let program = Program::build(&format!("{compiler} -g -nostdlib"), "loops.c");
    let mut marks = program.instructions(".text");
    marks.retain(|instruction| matches!(instruction.text.trim(), "pause" | "yield"));
    assert!(marks.len() >= program.source.matches("MARK(").count() - 2);
    for (mark, frames) in marks.iter().zip(program.name(&marks)) {
        let [function, between @ .., line] = &frames[..] else { panic!("{frames:?}") };
        let text = program.source.lines().nth(line.line as usize - 1).unwrap();
        let listed = text.split_once("MARK(").unwrap().1.split_once(')').unwrap().0;
        let label = |name: &str| {
            program.line_of(name).map_or(name.to_owned(), |line| format!("loop at loops.c:{line}"))
        };
        let expected: Vec<_> = listed.split_whitespace().map(label).collect();
        let around = between.iter().filter(|frame| frame.kind != FrameKind::Line);
        let found: Vec<_> = around.map(Frame::label).collect();
        assert_eq!(found, expected, "{compiler}: {:#x} in {}", mark.address, function.name);
    }
}

#[test]
fn loops_nest_as_in_the_source_on_x86_and_arm64() {
    for compiler in ["gcc -O1", "gcc -O2", "gcc -O3", "clang -O2"] {
        check_marks(&format!("{compiler} -fPIC -shared"));
    }
    // Without PIE, jump tables hold absolute addresses.
    check_marks("gcc -O2 -fno-pie -static -Wl,--unresolved-symbols=ignore-all");
    check_marks("aarch64-linux-gnu-gcc -O2 -fPIC -shared");
    check_marks("clang --target=aarch64-linux-gnu -O2 -fPIC -shared");
}

#[test]
fn a_loop_over_an_iterator_or_an_array_has_the_line_of_its_statement() {
    for (compiler, source, function) in [
        ("g++ -O2 -g", "shapes.cpp", "shapes::Grid<double>::total"),
        ("clang++ -O2 -g", "shapes.cpp", "shapes::Grid<double>::total"),
        ("gfortran -O2 -g", "heat.f90", "heat::relax"),
        ("rustc -O -g --crate-type=lib --emit=obj", "sums.rs", "sums::total"),
    ] {
        let program = Program::build(compiler, source);
        if source == "sums.rs" {
            program.run("mv program sums.o");
            program.run("gcc -shared -nostdlib sums.o -o program");
        }
        let mut divisions = program.instructions(".text");
        divisions.retain(|instruction| instruction.text.starts_with("divsd"));
        let mut named = program.name(&divisions);
        named.retain(|frames| &*frames[0].name == function);
        let loops = named.iter().flat_map(|frames| of_kind(frames, FrameKind::Loop));
        let mut loops: Vec<_> = loops.map(|frame| (frame.label(), &*frame.name)).collect();
        loops.dedup();
        let label = format!("loop at {source}:{}", program.line_of("cells").unwrap());
        assert_eq!(loops, [(label, function)], "{compiler}");
    }
}

#[test]
fn a_stripped_function_has_one_frame_for_all_its_loops() {
    let program = Program::build(C, "loops.c");
    let all = program.instructions(".text");
    let depths = || -> Vec<_> {
        program.name(&all).iter().map(|frames| of_kind(frames, FrameKind::Loop).count()).collect()
    };
    assert!(depths().contains(&2));
    let expected: Vec<_> = depths().into_iter().map(|depth| depth.min(1)).collect();
    program.run("strip program");
    assert_eq!(depths(), expected);
}

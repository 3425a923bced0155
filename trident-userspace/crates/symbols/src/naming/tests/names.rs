use std::collections::BTreeSet;
use std::fmt::Write as _;

use object::{Object, ObjectSymbol};

use super::{Binary, C, FrameKind, Namer, Program};
use crate::source::demangle;

#[test]
fn lines_and_inlined_calls_are_those_of_addr2line() {
    for (compiler, source) in [
        (C, "loops.c"),
        ("aarch64-linux-gnu-gcc -O2 -g -fPIC -shared -nostdlib", "loops.c"),
        ("g++ -O2 -gdwarf-4", "shapes.cpp"),
        ("clang++ -O2 -gdwarf-4", "shapes.cpp"),
        ("gfortran -O2 -g -fopenmp -no-pie", "heat.f90"),
    ] {
        let program = Program::build(compiler, source);
        let all = program.instructions(".text");
        let mut command = format!("{}addr2line -a -i -f -e program", program.tools);
        for instruction in &all {
            write!(command, " {:#x}", instruction.address).unwrap();
        }
        let answers = format!("\n{}", program.run(&command));
        let (mut with_lines, mut calls) = (0, 0);
        for (answer, frames) in answers.split("\n0x").skip(1).zip(program.name(&all)) {
            // An answer is the address, then a name and a place for each call, from the innermost.
            let answer: Vec<_> = answer.lines().collect();
            if place(answer[2]).is_none() {
                assert_ne!(frames.last().unwrap().kind, FrameKind::Line, "{answer:?}");
                continue;
            }
            with_lines += 1;
            let mut theirs: Vec<_> =
                answer[1..].chunks(2).map(|call| (demangle(call[0]), place(call[1]))).collect();
            let (mut ours, mut line) = (Vec::new(), None);
            for frame in frames.iter().rev().filter(|frame| frame.kind != FrameKind::Loop) {
                if frame.kind == FrameKind::Line {
                    assert!(line.replace(frame).is_none(), "{frames:?}");
                } else {
                    assert!(line.is_none_or(|line| line.name == frame.name), "{frames:?}");
                    ours.push((&*frame.name, line.take().map(|line| (&*line.file, line.line))));
                }
            }
            // addr2line shows the two parts of a split function as a call.
            theirs.dedup_by(|outer, inner| outer.0 == inner.0);
            ours.dedup_by_key(|call| call.0);
            let places: Vec<_> = ours.iter().map(|call| call.1).collect();
            let expected: Vec<_> = theirs.iter().map(|call| call.1).collect();
            assert_eq!(places, expected, "{compiler}: {answer:?}");
            // addr2line leaves out the namespaces of a function that has no mangled name.
            for ((ours, _), (theirs, _)) in ours.iter().zip(&theirs).rev().skip(1) {
                assert!(ours.ends_with(theirs), "{compiler}: {ours} is not {theirs}");
                calls += 1;
            }
        }
        assert!(with_lines > all.len() / 2, "{compiler}");
        assert!(calls > 0 || source == "heat.f90", "{compiler}");
    }
}

/// Parses addr2line's `file:line (discriminator 1)`.
fn place(text: &str) -> Option<(&str, u32)> {
    let (file, line) = text.split(' ').next()?.rsplit_once(':')?;
    Some((file, line.parse().ok().filter(|line| *line > 0)?))
}

#[test]
fn functions_are_those_of_objdump_and_a_stripped_one_is_named_by_its_start() {
    let program = Program::build(&format!("{C} -fvisibility=hidden"), "loops.c");
    let all = program.instructions(".text");
    for (instruction, frames) in all.iter().zip(program.name(&all)) {
        assert_eq!(*frames[0].name, *instruction.function.trim_end_matches(".cold"));
        let declaration = program.source.lines().nth(frames[0].line as usize - 1).unwrap();
        assert!(declaration.starts_with(&format!("void {}(", frames[0].name)));
    }
    program.run("strip program");
    for (instruction, frames) in all.iter().zip(program.name(&all)) {
        let start = all.iter().find(|first| first.function == instruction.function).unwrap();
        assert_eq!(*frames[0].name, format!("program+{:#x}", start.address));
    }
}

#[test]
fn calls_to_other_libraries_are_named_as_objdump_does() {
    for (compiler, section) in [
        ("gcc", ".plt"),
        ("gcc -fcf-protection -Wl,-z,ibtplt", ".plt.sec"),
        ("aarch64-linux-gnu-gcc", ".plt"),
    ] {
        let program = Program::build(&format!("{compiler} -O2 -fPIC -shared -nostdlib"), "loops.c");
        let mut stubs = program.instructions(section);
        stubs.retain(|instruction| instruction.function.ends_with("@plt"));
        assert!(stubs.len() >= 4);
        for (instruction, frames) in stubs.iter().zip(program.name(&stubs)) {
            assert_eq!(*frames[0].name, instruction.function, "{compiler}");
        }
    }
}

#[test]
fn fortran_has_its_own_names_and_an_openmp_region_keeps_its_number() {
    let program = Program::build("gfortran -O2 -g -fopenmp -fno-inline", "heat.f90");
    let chains = program.name(&program.instructions(".text"));
    let names: BTreeSet<_> = chains.iter().map(|frames| &*frames[0].name).collect();
    for name in ["heat::relax", "rod", "MAIN._omp_fn.0"] {
        assert!(names.contains(name), "{name} is not in {names:?}");
    }
}

#[test]
fn the_standard_library_demangles_as_with_cxxfilt() {
    let program = Program::build(C, "loops.c");
    let library = program.run("g++ -print-file-name=libstdc++.so");
    let symbols = program.run(&format!("nm -D --defined-only --without-symbol-versions {library}"));
    let symbols =
        symbols.lines().filter_map(|line| line.split_once(" T ").or(line.split_once(" W ")));
    // The two demanglers word thunks (`_ZT`) and transaction clones (`_ZG`) differently.
    let symbols: Vec<_> =
        symbols.map(|(_, name)| name).filter(|name| name.starts_with("_ZN")).collect();
    // They also differ in where they expand the abbreviations for strings and streams.
    let is_plain = |name: &&str| !["Ss", "Si", "So", "Sd"].iter().any(|short| name.contains(short));
    let symbols: Vec<_> = symbols.into_iter().filter(is_plain).collect();
    let theirs = program.run(&format!("c++filt -p -i {}", symbols.join(" ")));
    assert!(symbols.len() > 2000);
    assert_eq!(theirs.lines().count(), symbols.len());
    let differing = symbols.iter().map(|symbol| demangle(symbol)).zip(theirs.lines());
    let differing: Vec<_> = differing.filter(|(ours, theirs)| ours != theirs).collect();
    assert_eq!(differing, []);
}

#[test]
fn clones_take_the_name_of_their_function() {
    for (symbol, name) in [
        ("solve.constprop.0.isra.0", "solve"),
        ("solve.part.3.cold", "solve"),
        ("solve._omp_fn.2.cold", "solve._omp_fn.2"),
        ("_ZN4mesh6refineEi._omp_fn.0", "mesh::refine._omp_fn.0"),
        ("_ZN4mesh6refineEi.llvm.8301", "mesh::refine"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
        ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.12", "core::fmt::write"),
        ("_RNvCs15kBYyAo9fc_7mycrate7example", "mycrate::example"),
        (".omp_outlined..3", ".omp_outlined..3"),
        ("_Z", "_Z"),
    ] {
        assert_eq!(demangle(symbol), name);
    }
}

#[test]
fn the_vdso_is_named_from_a_copy_in_memory() {
    let (vdso, image) = Binary::vdso().unwrap();
    let parsed = object::File::parse(&*image).unwrap();
    let mut symbols = parsed.dynamic_symbols();
    let symbol = symbols.find(|symbol| symbol.name().unwrap().ends_with("clock_gettime")).unwrap();
    let frames = Namer::default().name(&vdso, &[symbol.address()]).unwrap().remove(0);
    assert!(frames[0].name.ends_with("clock_gettime"), "{frames:?}");
    assert_eq!(&*frames[0].module, "[vdso]");
}

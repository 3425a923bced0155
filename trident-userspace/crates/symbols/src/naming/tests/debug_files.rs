use std::fs;

use super::{C, FrameKind, Namer, Program, binary, of_kind, offsets};

/// Checks that the frames stay the same after `commands` have rearranged the debug information.
fn check_unchanged(compiler: &str, source: &str, commands: &[&str]) {
    let program = Program::build(compiler, source);
    let all = program.instructions(".text");
    let whole = program.name(&all);
    assert!(whole.iter().any(|frames| of_kind(frames, FrameKind::Inlined).count() > 0));
    for command in commands {
        program.run(command);
    }
    assert_eq!(program.name(&all), whole, "{commands:?}");
}

const SPLIT: &str = "objcopy --only-keep-debug program apart";
const LINK: &str = "objcopy --strip-all --add-gnu-debuglink=apart program";

#[test]
fn compressed_sections_are_read() {
    for format in ["zlib", "zlib-gnu", "zstd"] {
        let compress = format!("objcopy --compress-debug-sections={format} program");
        check_unchanged(C, "loops.c", &[&compress]);
    }
}

#[test]
fn split_dwarf_has_lines_but_no_inlined_calls() {
    let program = Program::build(&format!("{C} -gsplit-dwarf"), "loops.c");
    let named = program.name(&program.instructions(".text"));
    assert!(named.iter().all(|frames| frames.last().unwrap().line > 0));
    assert!(named.iter().flatten().all(|frame| frame.kind != FrameKind::Inlined));
}

#[test]
fn a_debug_link_is_followed_with_or_without_a_build_id() {
    check_unchanged(C, "loops.c", &[SPLIT, LINK]);
    let compiler = format!("{C} -Wl,--build-id=none");
    check_unchanged(&compiler, "loops.c", &[SPLIT, LINK, "mkdir .debug", "mv apart .debug"]);
}

#[test]
fn what_dwz_has_moved_to_a_supplement_is_found() {
    let commands = ["cp program twin", "dwz -m shared program twin", "test -s shared", SPLIT, LINK];
    check_unchanged("g++ -O2 -g", "shapes.cpp", &commands);
}

#[test]
fn the_debug_file_of_another_build_is_ignored() {
    for id in ["sha1", "none"] {
        let program = Program::build(&format!("{C} -Wl,--build-id={id}"), "loops.c");
        let all = program.instructions(".text");
        let has_lines = || program.name(&all).iter().flatten().any(|frame| frame.line != 0);
        program.run(SPLIT);
        program.run(LINK);
        assert!(has_lines());
        program.run(&format!("{C} -O1 loops.c -o apart"));
        assert!(!has_lines());
    }
}

#[test]
fn embedded_symbols_name_a_stripped_function() {
    let program = Program::build(&format!("{C} -fvisibility=hidden"), "loops.c");
    let all = program.instructions(".text");
    program.run("objcopy --strip-debug program symbols");
    program.run("xz symbols");
    program.run("objcopy --strip-all --add-section .gnu_debugdata=symbols.xz program");
    assert_eq!(*program.name(&all).last().unwrap()[0].name, all.last().unwrap().function);
}

#[test]
fn debians_c_library_has_lines_by_its_build_id() {
    let program = Program::build(C, "loops.c");
    let library = program.run("gcc -print-file-name=libc.so.6");
    let symbols = program.run(&format!("nm -D --without-symbol-versions {library}"));
    let address = symbols.lines().find_map(|line| line.strip_suffix(" T qsort")).unwrap();
    let expected = program.run(&format!("addr2line -s -e {library} {address}"));
    // In this library, addresses equal file offsets.
    let offset = u64::from_str_radix(address, 16).unwrap();
    let named = Namer::default().name(&binary(library.trim().as_ref()), &[offset]).unwrap();
    assert_eq!(&*named[0][0].name, "qsort");
    assert_eq!(named[0].last().unwrap().label(), expected.trim(), "is libc6-dbg installed?");
}

#[test]
fn a_deleted_binary_is_still_named() {
    let program = Program::build(C, "loops.c");
    let all = program.instructions(".text");
    let (expected, open) = (program.name(&all), binary(&program.path));
    fs::remove_file(&program.path).unwrap();
    assert_eq!(Namer::default().name(&open, &offsets(&all)).unwrap(), expected);
}

use std::fs;
use std::time::Duration;

use object::{Object, ObjectSection};
use procfs::process::Process;
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use super::{C, FrameKind, Namer, Program, binary, offsets};

fn child_of(namer: &Namer) -> Pid {
    namer.child.as_ref().unwrap().pid()
}

fn section_start(bytes: &[u8], name: &str) -> usize {
    let file = object::File::parse(bytes).unwrap();
    file.section_by_name(name).unwrap().file_range().unwrap().0.try_into().unwrap()
}

#[test]
fn a_file_that_is_no_binary_is_refused_with_the_reason() {
    let program = Program::build(C, "loops.c");
    let (whole, mut namer) = (fs::read(&program.path).unwrap(), Namer::default());
    for (bytes, reason) in
        [(&b""[..], "not an ELF"), (b"#!/bin/sh\n", "not an ELF"), (&whole[..2000], "truncated")]
    {
        fs::write(&program.path, bytes).unwrap();
        let error = namer.name(&binary(&program.path), &[0]).unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn corrupt_files_cost_only_their_own_symbols() {
    let program = Program::build(C, "loops.c");
    let (whole, all) = (fs::read(&program.path).unwrap(), program.instructions(".text"));
    let (good, expected) = (binary(&program.path), program.name(&all));
    let mut asked: Vec<_> = offsets(&all).into_iter().step_by(9).collect();
    asked.extend([0, u64::MAX]);
    let file = object::File::parse(&*whole).unwrap();
    let sections = file.sections().filter_map(|section| section.file_range());
    let headers = [(0, 512), (whole.len() as u64 - 1024, 1024)];
    let parts: Vec<_> = sections.filter(|(_, size)| *size > 0).chain(headers).collect();
    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let (mut namer, path) = (Namer::default(), program.folder.path().join("corrupt"));
    let mut changed = 0;
    for (start, size) in parts.iter().cycle().take(10 * parts.len()) {
        let mut bytes = whole.clone();
        for _ in 0..=random.next_u64() % 12 {
            bytes[usize::try_from(start + random.next_u64() % size).unwrap()] =
                random.next_u64().to_le_bytes()[0];
        }
        fs::write(&path, bytes).unwrap();
        let bad = binary(&path);
        if let Ok(named) = namer.name(&bad, &asked) {
            assert_eq!(named.len(), asked.len());
            assert!(named.iter().all(|frames| frames[0].kind == FrameKind::Function));
            changed +=
                usize::from(named[0].last().unwrap().line != expected[0].last().unwrap().line);
        }
        namer.forget(bad.id);
    }
    assert!(changed > 0, "the corruption reached nothing that is read");
    assert_eq!(namer.name(&good, &offsets(&all)).unwrap(), expected);
}

#[test]
fn a_corrupt_unit_does_not_cost_the_lines_of_another() {
    let program = Program::build(C, "loops.c");
    fs::write(program.folder.path().join("other.c"), "int other;").unwrap();
    program.run(&format!("{C} loops.c other.c -o program"));
    let (all, mut bytes) = (program.instructions(".text"), fs::read(&program.path).unwrap());
    let expected = program.name(&all);
    assert_eq!(expected[0].last().unwrap().kind, FrameKind::Line);
    // A unit starts with its length and its DWARF version.
    let first = section_start(&bytes, ".debug_info");
    let length = u32::from_le_bytes(*bytes[first..].first_chunk().unwrap());
    bytes[first + 4 + length as usize + 4] = 99;
    fs::write(&program.path, bytes).unwrap();
    assert_eq!(program.name(&all), expected);
}

#[test]
fn a_file_that_is_cut_short_while_in_use_ends_only_the_child() {
    let [cut, other] = [(); 2].map(|()| Program::build(C, "loops.c"));
    let (all, mut namer) = (offsets(&cut.instructions(".text")), Namer::default());
    let (bad, good) = (binary(&cut.path), binary(&other.path));
    let expected = namer.name(&good, &all).unwrap();
    namer.name(&bad, &all[..1]).unwrap();
    let first = child_of(&namer);
    fs::write(&cut.path, "").unwrap();
    assert!(namer.name(&bad, &all).is_err());
    assert_eq!(namer.name(&good, &all).unwrap(), expected);
    assert_ne!(child_of(&namer), first);
}

#[test]
fn a_binary_that_takes_too_long_keeps_the_names_of_its_functions() {
    let program = Program::build(C, "loops.c");
    let (all, mut namer) = (program.instructions(".text"), Namer::default());
    let (slow, last) = (binary(&program.path), all.last().unwrap());
    namer.name(&slow, &[last.offset]).unwrap();
    kill_process(child_of(&namer), Signal::STOP).unwrap();
    // The serving thread could otherwise answer before the signal has stopped it.
    waitid(WaitId::Pid(child_of(&namer)), WaitIdOptions::STOPPED).unwrap();
    namer.timeout = Some(Duration::from_secs(2));
    let frames = namer.name(&slow, &[last.offset]).unwrap().remove(0);
    assert_eq!(frames.iter().map(super::Frame::label).collect::<Vec<_>>(), [&*last.function]);
}

#[test]
fn a_section_that_claims_more_than_the_limit_on_memory_costs_only_the_lines() {
    let program = Program::build(&format!("{C} -gz"), "loops.c");
    let (all, mut bytes) = (program.instructions(".text"), fs::read(&program.path).unwrap());
    let start = section_start(&bytes, ".debug_info");
    // `Elf64_Chdr::ch_size`
    bytes[start + 8..][..8].copy_from_slice(&(3_u64 << 30).to_le_bytes());
    fs::write(&program.path, bytes).unwrap();
    let frames = program.name(&all).pop().unwrap();
    assert_eq!((&*frames[0].name, frames[0].line), (&*all.last().unwrap().function, 0));
}

#[test]
fn the_child_has_no_privilege_and_outlasts_the_signals_that_end_a_run() {
    let program = Program::build(C, "loops.c");
    let mut namer = Namer::default();
    namer.name(&binary(&program.path), &[0]).unwrap();
    let child = child_of(&namer);
    let process = Process::new(child.as_raw_pid()).unwrap();
    // The test harness has a thread of its own.
    let threads = process.tasks().unwrap().map(|task| task.unwrap().status().unwrap());
    let status = threads.last().unwrap();
    assert_ne!(status.euid, 0);
    assert_eq!((status.capprm, status.nonewprivs, status.seccomp), (0, Some(1), Some(2)));
    let ending = [Signal::HUP, Signal::INT, Signal::TERM].map(|signal| 1 << (signal.as_raw() - 1));
    assert_eq!(status.sigblk, ending.iter().sum::<u64>());
    assert_eq!(process.stat().unwrap().pgrp, child.as_raw_pid());
    drop(namer);
    assert!(!process.is_alive());
}

#[test]
fn the_child_ends_with_its_parent_thread_and_is_replaced() {
    let program = Program::build(C, "loops.c");
    let (all, open) = (program.instructions(".text"), binary(&program.path));
    let mut namer = Namer::default();
    let ask = |namer: &mut Namer| namer.name(&open, &offsets(&all)).unwrap();
    let expected = std::thread::scope(|scope| scope.spawn(|| ask(&mut namer)).join().unwrap());
    let has_ended = (0..1000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        namer.child.as_mut().unwrap().has_ended()
    });
    assert!(has_ended);
    let spent = namer.cpu_time();
    assert_eq!(ask(&mut namer), expected);
    assert_eq!(namer.ended_cpu, spent);
}

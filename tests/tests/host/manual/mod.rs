//! The README, the manual and `--help`: their commands work, and their links lead somewhere.

mod elsewhere;
mod fixture;
mod page;
mod reader;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread;

use trident_tests::{
    Site, Workload, allowed_cpus, figure, require_root, skip, succeed, trident, wait_until,
    workload,
};

use self::elsewhere::ELSEWHERE;
use self::fixture::Fixture;
use self::page::Page;
use self::reader::program;
use crate::prometheus::{Prometheus, free_port, programs, token_file};

/// The programs whose commands are run.
const RUN: [&str; 4] = ["curl", "mpicc", "perf", "trident-bpf"];

fn is_run(command: &str) -> bool {
    RUN.contains(&program(command))
}

#[test]
fn each_command_that_is_not_run_here_is_listed_with_its_suite_or_reason() {
    let commands: Vec<_> =
        Page::all().iter().chain(&Page::helps()).flat_map(Page::commands).collect();
    let others = commands.iter().filter(|command| !is_run(command));
    let others: BTreeSet<_> = others.filter_map(|command| command.lines().next()).collect();
    let listed: BTreeSet<_> = ELSEWHERE.iter().flat_map(|(_, lines)| *lines).copied().collect();
    let odd: Vec<_> = others.symmetric_difference(&listed).collect();
    assert!(odd.is_empty(), "in only one of the manual and elsewhere.rs: {odd:#?}");
}

#[test]
fn the_commands_of_each_page_succeed_in_their_order() {
    require_root!();
    let fixture = Fixture::new();
    let scripts = Page::all().into_iter().chain(Page::helps()).map(|page| {
        let commands: Vec<_> = page.commands().into_iter().filter(|line| is_run(line)).collect();
        (page.name, commands)
    });
    let scripts: Vec<_> = scripts.filter(|(_, commands)| !commands.is_empty()).collect();
    let count: usize = scripts.iter().map(|(_, commands)| commands.len()).sum();
    assert!(count > 50, "only {count} commands were found");

    let (left, failed) = (Mutex::new(scripts.iter()), Mutex::new(Vec::new()));
    let next = || left.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while let Some((name, commands)) = next() {
                    let thread = thread::Builder::new().name(name.clone());
                    let thread = thread.spawn_scoped(scope, || reader::follow(&fixture, commands));
                    if thread.unwrap().join().is_err() {
                        failed.lock().unwrap().push(name);
                    }
                }
            });
        }
    });
    assert_eq!(failed.into_inner().unwrap(), [""; 0]);
    figure!("{count} commands of {} pages", scripts.len());
}

#[test]
fn every_relative_link_leads_to_a_file_and_its_heading() {
    let (pages, mut broken) = (Page::all(), Vec::new());
    for page in &pages {
        for link in page.links.iter().filter(|link| !link.starts_with("https://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let path = page.folder().join(file).canonicalize().ok();
            let is_meant = |other: &&Page| match file {
                "" => other.name == page.name,
                _ => page::checkout().join(&other.name).canonicalize().ok() == path,
            };
            let mut anchors = pages.iter().filter(is_meant).flat_map(|meant| &meant.anchors);
            if path.is_none() || !anchor.is_empty() && !anchors.any(|known| known == anchor) {
                broken.push(format!("{}: {link}", page.name));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
    for page in &pages[1..] {
        assert!(pages[0].links.contains(&page.name), "the README does not list {}", page.name);
    }
}

#[test]
fn the_recipe_names_the_job_that_leaves_the_most_cpus_idle() {
    require_root!();
    let Some(programs) = programs() else { skip!("TRIDENT_PROMETHEUS is not set") };
    let (port, token) = (free_port(), token_file());
    let site =
        Site::new(&format!("listen = '{port}'\nlisten-token = '{}'", token.path().display()));
    let service = site.start();
    let server = Prometheus::start(&programs, &[("node", port)]);

    // Both sleep, and one asked for twice as much.
    if allowed_cpus().len() < 2 {
        skip!("a job cannot have two CPUs here");
    }
    let slurm = site.batch.child("slurmstepd.scope");
    let jobs = [("101", "1"), ("102", "2")].map(|(id, cpus)| {
        let cgroup = slurm.child(&format!("job_{id}"));
        let mut command = workload("faults 1");
        let held = Workload::hold(command.env("SLURM_JOB_ID", id).env("SLURM_CPUS_ON_NODE", cpus));
        cgroup.add(held.pid());
        (held, cgroup)
    });

    let recipes = Page::read("docs/recipes.md");
    let value = |found: &[(serde_json::Value, f64)], id: &str| {
        found.iter().find(|(labels, _)| labels["id"] == id).map(|(_, value)| *value)
    };
    wait_until("the idler job to lead", || {
        let found = server.ask(recipes.blocks("promql")[0]);
        value(&found, "101").zip(value(&found, "102")).is_some_and(|(a, b)| a > 0.0 && b > 1.5 * a)
    });
    for query in Page::all().iter().flat_map(|page| page.blocks("promql")) {
        server.ask(query);
    }
    site.stop(service);

    let commands = recipes.commands();
    let query = commands.iter().find(|command| command.contains("idle_cpu_hours")).unwrap();
    let mut command = trident("query --format csv --job 101 --job 102");
    command.arg(site.path("recordings")).arg(query.split('"').nth(1).unwrap());
    let rows = succeed(&mut command);
    let ids: Vec<_> = rows.lines().filter_map(|row| row.split(',').next()).collect();
    assert_eq!(ids, ["id", "102", "101"], "{rows}");
    drop(jobs);
}

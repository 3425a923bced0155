use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use proptest::prelude::*;
use trident_core::analysis::{Per, example};
use trident_core::catalog::Catalog;
use trident_core::model::{JobId, NoteCode, Sample};

use super::folder::Folder;
use super::name::{self, Name};
use super::packer::{Draft, SummaryWriter};
use super::scheduler::NEW_AT_ONCE;
use super::writer::{LastWritten, Location};
use super::*;

proptest! {
    #![proptest_config(example::seeded())]
    #[test]
    fn any_id_makes_a_plain_name_that_tells_its_parts(id in r"(\.\.?|/|-|%|\x00|\PC){0,150}") {
        let host = name::host("node1.example.org");
        let file = format!("{}.trident", name::stem(&id, &host, Timestamp::UNIX_EPOCH));
        prop_assert!(!file.contains(['/', '\0']) && !file.starts_with(['.', '-']));
        prop_assert!(name::draft(&file).len() <= 255);
        let (id, start) = (&*name::id(&id), "19700101T000000Z");
        let parts = Name { id, host: "node1_example_org", start, kind: "trident" };
        prop_assert_eq!(Name::parse(&file), Some(parts));
    }
}

#[test]
fn ids_that_differ_have_names_that_differ() {
    let long = "x".repeat(200);
    let ids = ["a/b", "a%2Fb", "a_b", "", &long, &format!("{long}y")];
    assert_eq!(BTreeSet::from(ids.map(name::id)).len(), ids.len());
    assert_eq!(name::id("1234.0"), "1234.0");
}

#[test]
fn a_link_in_a_files_place_is_replaced_and_not_followed() {
    let (top, owner) = (tempfile::tempdir().unwrap(), Rights::own());
    let folder = Folder::open_or_make(top.path(), &owner).unwrap();
    let (own, target) = (top.path().join(owner.uid.to_string()), top.path().join("target"));
    fs::write(&target, "untouched").unwrap();
    symlink(&target, own.join("job.txt")).unwrap();
    symlink(&target, own.join(name::draft("job.txt"))).unwrap();
    folder.write("job", "txt", b"summary", false).unwrap();
    assert_eq!(fs::read_to_string(target).unwrap(), "untouched");
    assert_eq!(fs::read_to_string(own.join("job.txt")).unwrap(), "summary");
}

#[test]
fn an_interval_makes_few_summaries_and_the_end_all() {
    let top = tempfile::tempdir().unwrap();
    let mut scheduler = SummaryScheduler::start(top.path().into(), Rights::own()).unwrap();
    let mut run = Accumulator::new(Per::Job, Arc::new(Catalog::builtin())).with_timelines();
    let (times, jobs) = (example::scheduler(), (1..=30).map(JobId));
    let readings = jobs.clone().map(|id| (id, vec![example::reading(&times, 1, 1, &[1; 5])]));
    let sample = Sample { jobs: readings.collect(), ..example::sample(Vec::new()) };
    let announced = jobs.map(|id| example::job(id, "namesake"));
    let header = Record::Header(example::header(&[&times]).into());
    for record in [header].into_iter().chain(announced).chain([Record::Sample(sample)]) {
        run.push(&record);
        scheduler.push(&record, &run);
    }
    assert_eq!(scheduler.due.len(), NEW_AT_ONCE);
    scheduler.finish(&run).unwrap();
    let own = top.path().join(Rights::own().uid.to_string());
    assert_eq!(fs::read_dir(own).unwrap().count(), 30 * 3);
}

#[test]
fn what_waits_for_one_folder_goes_to_the_one_that_replaces_it() {
    let [old, new] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [earlier, later] = [&old, &new].map(|top| SummaryWriter::start(top.path().into()).unwrap());
    old.close().unwrap();
    let location = Location { owner: Rights::own(), stem: "job".into() };
    let records = Some(vec![Record::Header(example::header(&[]).into())]);
    let (last_written, text, json) = (LastWritten::default(), b"text".into(), b"json".into());
    earlier.send(Draft { location, last_written, text, json, records });
    let deadline = Instant::now() + Duration::from_mins(2);
    while !earlier.take_notes().iter().any(|note| note.code == NoteCode::SummaryDelayed) {
        assert!(Instant::now() < deadline, "it was never tried");
        std::thread::sleep(Duration::from_millis(10));
    }
    later.take_over(&earlier);
    earlier.finish().and(later.finish()).unwrap();
    let own = new.path().join(Rights::own().uid.to_string());
    assert_eq!(fs::read_to_string(own.join("job.json")).unwrap(), "json");
}

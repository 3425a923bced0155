//! Tasks' totals and users' texts come back as they were stored.

use trident_core::testing::seeded;

use super::*;

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, ..seeded() })]

    /// Eight slots each hold one thread after another, over several periods.
    #[test]
    fn storing_and_reading_loses_no_task_name_or_marker(
        intervals in vec((vec((0..8_usize, -9..1_i64 << 50, any::<bool>()), 0..8), ".{0,12}"), 1..20),
    ) {
        let (mut records, cpu) = (opening(1), group("cpu", 0, 2));
        let (mut slots, mut expected) = ([None; 8], Vec::<(Task, i64, bool)>::new());
        for (number, (mut turns, text)) in (1..).zip(intervals) {
            let mut sample = second(number * 200);
            turns.sort_unstable();
            turns.dedup_by_key(|(slot, ..)| *slot);
            for (slot, value, exited) in turns {
                let index = *slots[slot].get_or_insert_with(|| {
                    let tid = u32::try_from(expected.len()).unwrap();
                    let new = Task { tid, comm: text.clone(), ..task(tid.into()) };
                    records.push(Record::Task(new.clone()));
                    expected.push((new, 0, false));
                    expected.len() - 1
                });
                let (task, sum, has_exited) = &mut expected[index];
                (*sum, *has_exited) = (*sum + value, exited);
                let readings = vec![full_reading(&cpu, vec![1, value])];
                sample.tasks.push(ran(task.id.0, readings, exited));
                slots[slot].take_if(|_| exited);
            }
            records.push(Record::Marker(Marker { time: sample.end, label: text }));
            records.push(Record::Sample(sample));
        }
        let (_folder, path) = scratch();
        import(&path, Existing::Refuse, records.clone());

        let stored = read(&path, Selection::default());
        let tasks = stored.iter().filter_map(|record| match record {
            Record::Task(task) => Some(task),
            _ => None,
        });
        let totals = samples(&stored).flat_map(|sample| &sample.tasks);
        let join = |(task, total): (&Task, &TaskSample)| {
            let id = TaskId(task.tid.into());
            (Task { id, ..task.clone() }, total.readings[0].values[1], total.exited)
        };
        let mut found: Vec<_> = tasks.zip(totals).map(join).collect();
        found.sort_by_key(|(task, ..)| task.tid);
        prop_assert_eq!(found, expected);
        let markers = |all: Vec<Record>| {
            all.into_iter().filter(|record| matches!(record, Record::Marker(_))).collect::<Vec<_>>()
        };
        prop_assert_eq!(markers(stored), markers(records));
    }
}

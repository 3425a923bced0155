//! What a job's peak between two looks can have been.
//!
//! A process's high-water mark tells how high it went, but not when, so the spikes of several may
//! or may not have coincided. The mark also counts the pages of mapped files, which may be gone
//! again. A rise is therefore believed only if the process took enough page faults for it: a fault
//! on a file maps many pages at once (`do_fault_around`).

use super::growth::Growth;

/// A job's memory at one moment, in bytes. The two differ where pages may be shared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    pub least: u64,
    pub most: u64,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peak {
    pub least: u64,
    pub likely: u64,
    pub most: u64,
}

/// When a process lived, in nanoseconds since boot.
#[derive(Clone, Copy, Debug)]
pub struct Life {
    pub start: u64,
    pub end: u64,
}

impl Default for Life {
    /// Not known.
    fn default() -> Self {
        Self { start: 0, end: u64::MAX }
    }
}

/// One address space from one look to the next. All is in bytes, and without pages of files.
#[derive(Clone, Copy, Debug, Default)]
pub struct Change {
    pub before: u64,
    pub now: u64,
    /// What it may have begun with by a fork, if it is new.
    pub inherited: u64,
    /// Shared memory that others of the job hold and it did not, and so may have mapped for free.
    pub mappable: u64,
    /// Its high-water mark, if that rose.
    pub reached: Option<u64>,
    /// What it is known to have held at its end, if it has ended.
    pub held_at_end: u64,
    pub is_forked: bool,
    /// What its mark allows, whether it rose or not.
    pub ceiling: u64,
    pub growth: Growth,
    pub life: Life,
    /// What it holds now that the job cannot have had before it began.
    pub fresh: u64,
}

impl Change {
    fn kept(&self) -> u64 {
        self.before.min(self.now)
    }

    fn start(&self) -> u64 {
        self.before.max(self.inherited)
    }

    /// How far above its present size it can have been.
    fn excess(&self) -> u64 {
        let start = if self.now == 0 { self.before } else { self.start() };
        let most = self.ceiling.min(start.saturating_add(self.growth.at_most));
        most.max(self.before).saturating_sub(self.now)
    }

    /// The job's memory when this one was at its highest, if it grew by at most `growth` and the
    /// job held `floor` throughout.
    fn job_at_spike(&self, growth: u64, floor: u64) -> u64 {
        let possible = self.start().saturating_add(growth);
        let own = self.reached.and_then(|mark| believed(mark, possible)).unwrap_or(0);
        // What a fork held may all have been its parent's.
        let own = if self.is_forked { own } else { own.max(self.held_at_end) };
        let counted = self.kept().max(self.inherited) + self.mappable;
        own.max(self.held_at_end).max(floor + own.saturating_sub(counted))
    }
}

/// A mark, held to what was `possible`. One that is far above that was made by something else.
pub fn believed(mark: u64, possible: u64) -> Option<u64> {
    (mark <= possible.saturating_add(possible / 2)).then(|| mark.min(possible))
}

/// How far above its present level the job can have been, by the sizes of the processes that lived
/// at one time.
pub fn excess(changes: &[Change]) -> u64 {
    let steps = |own: &Change| {
        let (excess, Life { start, end }) = (i128::from(own.excess()), own.life);
        [(start, excess + i128::from(own.fresh)), (end.max(start + 1), -excess)]
    };
    let mut steps: Vec<_> = changes.iter().flat_map(steps).collect();
    steps.sort_unstable();
    let first = -changes.iter().map(|own| i128::from(own.fresh)).sum::<i128>();
    let sums = steps.into_iter().scan(first, |sum, (_, step)| {
        *sum += step;
        Some(*sum)
    });
    sums.max().and_then(|most| most.try_into().ok()).unwrap_or(0)
}

/// The least that the job held at its peak, and what it held if the others stayed as they were
/// during a process's spike.
pub fn least_and_likely(before: Level, now: Level, changes: &[Change]) -> (u64, u64) {
    let sum = |part: fn(&Change) -> u64| changes.iter().map(part).sum::<u64>();
    let floor = (before.least.saturating_sub(sum(|own| own.before - own.kept())))
        .min(now.least.saturating_sub(sum(|own| own.now - own.kept())));
    // What a process gave back and took again, it had to fault in.
    let dip = |own: &Change| own.kept().min(own.growth.at_most);
    let dips = sum(dip);
    let seen = before.least.max(now.least);
    let least = changes
        .iter()
        .map(|own| own.job_at_spike(own.growth.in_pages, floor.saturating_sub(dips - dip(own))));
    let least = least.fold(seen, u64::max);
    let likely = changes.iter().map(|own| own.job_at_spike(own.growth.at_most, floor));
    (least, likely.fold(least, u64::max))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exactly(bytes: u64) -> Level {
        Level { least: bytes, most: bytes }
    }

    fn spike(bytes: u64, in_pages: u64, at_most: u64) -> Change {
        let growth = Growth { in_pages, at_most };
        Change { reached: Some(bytes), ceiling: bytes, growth, ..Change::default() }
    }

    const HOLDER: Change = Change {
        before: 100,
        now: 100,
        inherited: 0,
        mappable: 0,
        reached: None,
        held_at_end: 0,
        is_forked: false,
        ceiling: 100,
        growth: Growth { in_pages: 0, at_most: 0 },
        life: Life { start: 0, end: u64::MAX },
        fresh: 0,
    };

    fn beside_the_holder(others: &[Change]) -> (u64, u64, u64) {
        let changes = [&[HOLDER], others].concat();
        let (least, likely) = least_and_likely(exactly(100), exactly(100), &changes);
        (least, likely, 100 + excess(&changes))
    }

    #[test]
    fn one_spike_is_known_and_two_may_have_coincided() {
        assert_eq!(beside_the_holder(&[spike(200, 200, 200)]), (300, 300, 300));
        assert_eq!(beside_the_holder(&[spike(200, 200, 200), spike(50, 50, 50)]), (300, 300, 350));
    }

    #[test]
    fn spikes_of_processes_that_did_not_live_together_did_not_coincide() {
        let during = |start, end| Change { life: Life { start, end }, ..spike(50, 50, 50) };
        assert_eq!(excess(&[during(1, 2), during(3, 6), during(5, 7), during(8, 9)]), 100);
        let successor = Change { now: 30, fresh: 30, ceiling: 30, ..during(3, u64::MAX) };
        assert_eq!(30 + excess(&[during(1, 2), successor]), 50);
    }

    #[test]
    fn a_mark_without_the_faults_is_a_mapped_file_unless_huge_pages_explain_it() {
        assert_eq!(beside_the_holder(&[spike(1600, 100, 100)]), (100, 100, 200));
        assert_eq!(beside_the_holder(&[spike(1600, 4, 9000)]), (100, 1700, 1700));
    }

    #[test]
    fn what_a_child_inherited_or_mapped_is_not_counted_again() {
        let forked = Change { inherited: 100, ..spike(130, 30, 30) };
        assert_eq!(beside_the_holder(&[forked]), (130, 130, 130));
        let attached = Change { mappable: 100, ..spike(100, 100, 100) };
        assert_eq!(beside_the_holder(&[attached]), (100, 100, 200));
    }

    #[test]
    fn processes_that_follow_each_other_are_not_added_up() {
        let first = Change { before: 90, ceiling: 90, ..Change::default() };
        let third = Change { now: 90, ..spike(90, 90, 90) };
        let changes = [first, spike(95, 95, 95), third];
        assert_eq!(least_and_likely(exactly(90), exactly(90), &changes), (95, 95));
    }
}

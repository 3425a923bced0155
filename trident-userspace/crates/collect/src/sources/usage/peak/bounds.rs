//! Bounds on a job's peak memory between two readings.
//!
//! A process's high-water mark tells how high it went, but not when, so the spikes of several may
//! or may not have coincided. The mark also counts the pages of mapped files, which may be gone
//! again. A rise is therefore believed only if the process took enough page faults for it: a fault
//! on a file maps many pages at once (`do_fault_around`).

use super::growth::Growth;

/// Bounds on a job's memory at one moment, in bytes. They differ if pages may be shared.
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
pub struct Lifetime {
    pub start: u64,
    pub end: u64,
}

impl Default for Lifetime {
    /// An unknown lifetime, which overlaps every other.
    fn default() -> Self {
        Self { start: 0, end: u64::MAX }
    }
}

/// One address space from one reading to the next. Sizes are in bytes, without pages of files.
#[derive(Clone, Copy, Debug, Default)]
pub struct Change {
    pub before: u64,
    pub now: u64,
    /// What a new address space may have inherited by a fork.
    pub inherited: u64,
    /// Shared memory that the job's other processes hold, which this one may have mapped for free.
    pub mappable: u64,
    /// The high-water mark, if it rose.
    pub reached: Option<u64>,
    /// What the address space is known to have held at its end, if it has ended.
    pub held_at_end: u64,
    pub is_forked: bool,
    /// The most that the high-water mark allows, whether it rose or not.
    pub ceiling: u64,
    pub growth: Growth,
    pub life: Lifetime,
    /// The memory that the job cannot have had before this address space began.
    pub fresh: u64,
}

impl Change {
    fn kept(&self) -> u64 {
        self.before.min(self.now)
    }

    fn start(&self) -> u64 {
        self.before.max(self.inherited)
    }

    /// How far above its present size the address space can have been.
    fn excess(&self) -> u64 {
        let start = if self.now == 0 { self.before } else { self.start() };
        let most = self.ceiling.min(start.saturating_add(self.growth.at_most));
        most.max(self.before).saturating_sub(self.now)
    }

    /// The job's memory when this address space peaked, if it grew by at most `growth` and the job
    /// held `floor` throughout.
    fn job_at_spike(&self, growth: u64, floor: u64) -> u64 {
        let possible = self.start().saturating_add(growth);
        let size = self.reached.and_then(|mark| believed(mark, possible)).unwrap_or(0);
        // What a forked process held may all have been its parent's.
        let size = if self.is_forked { size } else { size.max(self.held_at_end) };
        let counted = self.kept().max(self.inherited) + self.mappable;
        size.max(self.held_at_end).max(floor + size.saturating_sub(counted))
    }
}

/// Limits a mark to what was `possible`. A mark far above that came from mapped files.
pub fn believed(mark: u64, possible: u64) -> Option<u64> {
    (mark <= possible.saturating_add(possible / 2)).then(|| mark.min(possible))
}

/// How far above its present level the job can have been, judged by the sizes of the processes that
/// were alive at the same time.
pub fn excess(changes: &[Change]) -> u64 {
    let steps = |one: &Change| {
        let (excess, Lifetime { start, end }) = (i128::from(one.excess()), one.life);
        [(start, excess + i128::from(one.fresh)), (end.max(start + 1), -excess)]
    };
    let mut steps: Vec<_> = changes.iter().flat_map(steps).collect();
    steps.sort_unstable();
    let first = -changes.iter().map(|one| i128::from(one.fresh)).sum::<i128>();
    let sums = steps.into_iter().scan(first, |sum, (_, step)| {
        *sum += step;
        Some(*sum)
    });
    sums.max().and_then(|most| most.try_into().ok()).unwrap_or(0)
}

/// The lower bound on the job's peak, and its peak if the other processes stayed as they were
/// during one process's spike.
pub fn least_and_likely(before: Level, now: Level, changes: &[Change]) -> (u64, u64) {
    let sum = |part: fn(&Change) -> u64| changes.iter().map(part).sum::<u64>();
    let floor = (before.least.saturating_sub(sum(|one| one.before - one.kept())))
        .min(now.least.saturating_sub(sum(|one| one.now - one.kept())));
    // Memory that a process gave back and took again had to be faulted in.
    let dip = |one: &Change| one.kept().min(one.growth.at_most);
    let dips = sum(dip);
    let seen = before.least.max(now.least);
    let least = changes
        .iter()
        .map(|one| one.job_at_spike(one.growth.in_pages, floor.saturating_sub(dips - dip(one))));
    let least = least.fold(seen, u64::max);
    let likely = changes.iter().map(|one| one.job_at_spike(one.growth.at_most, floor));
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

    /// The least, likely and highest peak, beside a process that holds 100 bytes throughout.
    fn beside_the_holder(others: &[Change]) -> (u64, u64, u64) {
        let holder = Change { before: 100, now: 100, ceiling: 100, ..Change::default() };
        let changes = [&[holder], others].concat();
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
        let during = |start, end| Change { life: Lifetime { start, end }, ..spike(50, 50, 50) };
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

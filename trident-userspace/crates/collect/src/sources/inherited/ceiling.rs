//! The most memory that a command can have held between the sampler's looks.
//!
//! Each new page costs a fault. So the job never held more than its processes did at one look, and
//! what its faults can have brought until the next. Processes that no look met thus add up only if
//! they ran between the same two looks.

use crate::sources::usage::peak::HugePages;

/// What has been counted so far.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    /// Of the job's user mode, or zero if they are not counted.
    pub faults: u64,
    /// The node's.
    pub huge: HugePages,
}

/// One look at all processes, which go on meanwhile.
#[derive(Clone, Copy, Default)]
pub struct Survey {
    pub start: Moment,
    pub end: Moment,
    /// The bytes that they had, and their faults since the look before, the kernel's included.
    pub held: u64,
    pub new_faults: u64,
}

/// The stretches from one look to the next.
#[derive(Clone, Copy, Default)]
pub struct Gaps {
    /// In bytes.
    highest: u64,
    /// Of all gaps.
    faults: u64,
    /// Of the gap that had the most.
    huge: HugePages,
}

impl Gaps {
    pub fn add(&mut self, before: &Survey, after: &Survey) {
        let since =
            |then: Moment| after.end.faults.saturating_sub(then.faults).max(after.new_faults);
        let bytes = after.end.huge.bytes.saturating_sub(before.start.huge.bytes);
        let huge = HugePages { bytes, ..after.end.huge };
        let growth = huge.growth(Some(since(before.start)));
        self.highest = self.highest.max(before.held + growth.at_most);
        self.faults += since(before.end);
        self.huge = std::cmp::max_by_key(self.huge, huge, |huge| huge.bytes);
    }

    /// The job took `faults` meanwhile. Those that are in no gap may all have been in the worst.
    pub fn ceiling(self, faults: u64) -> u64 {
        self.highest + self.huge.growth(Some(faults.saturating_sub(self.faults))).at_most
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HUGE: u64 = 2 << 20;

    /// In each gap so many pages were faulted in, one at a time or as huge pages.
    fn ceiling(gaps: &[(u64, u64)], other_faults: u64) -> u64 {
        let (mut all, mut last) = (Gaps::default(), Survey::default());
        for (small, huge) in gaps {
            let now = Moment {
                faults: last.end.faults + small + huge,
                huge: HugePages { bytes: last.end.huge.bytes + huge * HUGE, size: HUGE },
            };
            let next = Survey { start: now, end: now, ..Survey::default() };
            all.add(&std::mem::replace(&mut last, next), &next);
        }
        all.ceiling(last.end.faults + other_faults)
    }

    #[test]
    fn gaps_do_not_add_up_but_faults_of_unknown_time_do() {
        let page = procfs::page_size();
        assert_eq!(ceiling(&[(100, 0), (300, 0), (200, 0)], 0), 300 * page);
        assert_eq!(ceiling(&[(100, 0), (300, 0), (200, 0)], 50), 350 * page);
        assert_eq!(ceiling(&[(0, 5), (0, 7), (0, 6)], 0), 7 * (HUGE + page));
    }
}

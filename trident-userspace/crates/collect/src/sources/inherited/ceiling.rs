//! An upper bound on the memory that a command held between two of the sampler's scans.
//!
//! Each new page costs a fault. So the job never held more than its processes did at one scan, plus
//! what its faults until the next scan can have brought in. Processes that no scan saw therefore
//! add up only if they ran between the same two scans.

use crate::sources::usage::peak::HugePages;

/// The running totals at one moment.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    /// The job's faults in user mode, or zero if they are not counted.
    pub faults: u64,
    /// The huge pages that the node has handed out.
    pub huge: HugePages,
}

/// One scan of all the job's processes, which keep running meanwhile.
#[derive(Clone, Copy, Default)]
pub struct Scan {
    pub start: Moment,
    pub end: Moment,
    /// The bytes that they held, and their faults since the previous scan, in either mode.
    pub held: u64,
    pub new_faults: u64,
}

/// The worst case over the gaps between scans.
#[derive(Clone, Copy, Default)]
pub struct Gaps {
    /// The highest bound of any gap, in bytes.
    highest: u64,
    /// The faults of all gaps together.
    faults: u64,
    /// The huge pages of the gap that had the most.
    huge: HugePages,
}

impl Gaps {
    pub fn add(&mut self, before: &Scan, after: &Scan) {
        let since =
            |then: Moment| after.end.faults.saturating_sub(then.faults).max(after.new_faults);
        let bytes = after.end.huge.bytes.saturating_sub(before.start.huge.bytes);
        let huge = HugePages { bytes, ..after.end.huge };
        let growth = huge.growth(Some(since(before.start)));
        self.highest = self.highest.max(before.held + growth.at_most);
        self.faults += since(before.end);
        self.huge = std::cmp::max_by_key(self.huge, huge, |huge| huge.bytes);
    }

    /// The bound for a job that took `faults` in all. Those in no gap may have been in the worst.
    pub fn ceiling(self, faults: u64) -> u64 {
        self.highest + self.huge.growth(Some(faults.saturating_sub(self.faults))).at_most
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HUGE: u64 = 2 << 20;

    /// Each gap is given as the number of small pages and of huge pages that were faulted in.
    fn ceiling(gaps: &[(u64, u64)], other_faults: u64) -> u64 {
        let (mut all, mut last) = (Gaps::default(), Scan::default());
        for (small, huge) in gaps {
            let now = Moment {
                faults: last.end.faults + small + huge,
                huge: HugePages { bytes: last.end.huge.bytes + huge * HUGE, size: HUGE },
            };
            let next = Scan { start: now, end: now, ..Scan::default() };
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

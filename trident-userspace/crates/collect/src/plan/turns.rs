//! The order in which one CPU's rotating groups count.
//!
//! The leading groups, which hold Top-Down's level 1, get two turns in three, since the verdict
//! rests on them. They alternate with the others in short runs, so a few turns cover them all.

use super::CorePlan;

const LEADING_TURNS: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Turns {
    leading: usize,
    others: usize,
    /// How many turns each kind of group has had, and how many leading turns come next.
    leading_so_far: usize,
    others_so_far: usize,
    leading_left: usize,
}

impl Turns {
    /// Each CPU starts at another group, so that a parallel job is in every group at once.
    pub fn new(core: &CorePlan, cpu: u32) -> Self {
        let cpu = cpu as usize;
        Self {
            leading: core.leading,
            others: core.rotating.len() - core.leading,
            leading_so_far: cpu,
            others_so_far: cpu,
            leading_left: 1 + cpu % (LEADING_TURNS + 1),
        }
    }

    /// The number of turns in which every group has counted at least once.
    pub fn round(&self) -> usize {
        if self.leading == 0 || self.others == 0 {
            return self.leading + self.others;
        }
        (LEADING_TURNS + 1) * self.others.max(self.leading.div_ceil(LEADING_TURNS))
    }

    /// The index of the next group. `job_turns` is the number of turns that the running job has
    /// had: a new job gets all the leading groups first.
    pub fn next(&mut self, job_turns: usize) -> usize {
        let is_due = self.leading_left > 0 || job_turns < self.leading;
        if self.leading > 0 && (is_due || self.others == 0) {
            self.leading_left = self.leading_left.saturating_sub(1);
            self.leading_so_far += 1;
            (self.leading_so_far - 1) % self.leading
        } else {
            self.leading_left = LEADING_TURNS;
            self.others_so_far += 1;
            self.leading + (self.others_so_far - 1) % self.others.max(1)
        }
    }
}

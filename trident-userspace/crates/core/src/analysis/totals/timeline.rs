//! The gaps and markers of a run. All are counted, but only the first thousand are listed.

use serde::Serialize;

use crate::model::{Gap, Marker};

const MAX_LISTED: usize = 1000;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Timeline {
    pub gaps: Vec<Gap>,
    pub gap_count: u64,
    pub gap_seconds: f64,
    pub markers: Vec<Marker>,
    pub marker_count: u64,
}

impl Timeline {
    pub(crate) fn add(&mut self, other: &Self) {
        self.gap_count += other.gap_count;
        self.gap_seconds += other.gap_seconds;
        self.marker_count += other.marker_count;
        self.gaps.extend(other.gaps.iter().take(MAX_LISTED - self.gaps.len()).cloned());
        self.markers.extend(other.markers.iter().take(MAX_LISTED - self.markers.len()).cloned());
    }

    pub(crate) fn add_gap(&mut self, gap: &Gap) {
        self.gap_seconds += gap.end.duration_since(gap.start).as_secs_f64();
        if let Some(last) = self.gaps.last_mut().filter(|last| last.is_continued_by(gap)) {
            last.end = gap.end;
            return;
        }
        self.gap_count += 1;
        if self.gaps.len() < MAX_LISTED {
            self.gaps.push(gap.clone());
        }
    }

    pub(crate) fn add_marker(&mut self, marker: &Marker) {
        self.marker_count += 1;
        if self.markers.len() < MAX_LISTED {
            self.markers.push(marker.clone());
        }
    }
}

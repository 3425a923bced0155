//! A measured figure with its noise, and whether it meets a target.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub value: f64,
    /// How far off `value` may be; unknown after a single round.
    pub noise: Option<f64>,
}

impl Figure {
    /// A figure without noise, such as one that the kernel reports.
    pub fn exact(value: f64) -> Self {
        Self { value, noise: Some(0.0) }
    }

    /// The minimum of the rounds, for a time that disturbance can only lengthen. The noise is the
    /// distance between the minimum of the odd rounds and the minimum of the even rounds.
    pub fn least(rounds: &[f64]) -> Self {
        let least = |first| rounds.iter().copied().skip(first).step_by(2).fold(f64::MAX, f64::min);
        let (odd, even) = (least(0), least(1));
        Self { value: odd.min(even), noise: (rounds.len() > 1).then(|| (odd - even).abs()) }
    }

    /// The mean of the rounds. The noise is the largest distance of a round from the mean.
    pub fn mean(rounds: &[f64]) -> Self {
        let value = rounds.iter().sum::<f64>() / rounds.len() as f64;
        let farthest = rounds.iter().map(|round| (round - value).abs()).fold(0.0, f64::max);
        Self { value, noise: (rounds.len() > 1).then_some(farthest) }
    }

    pub fn plus(self, other: Self) -> Self {
        self.minus(Self { value: -other.value, ..other })
    }

    pub fn minus(self, other: Self) -> Self {
        let noise = self.noise.zip(other.noise).map(|(ours, theirs)| ours.hypot(theirs));
        Self { value: self.value - other.value, noise }
    }

    pub fn over(self, other: Self) -> Self {
        let value = self.value / other.value;
        let noise = self.noise.zip(other.noise);
        Self { value, noise: noise.map(|(a, b)| a.hypot(value * b) / other.value.abs()) }
    }

    pub fn percent_above(self, bare: Self) -> Self {
        self.minus(bare).over(bare).over(Self::exact(0.01))
    }

    /// The target and the verdict, as in `at most 1.1: met`.
    pub fn against(self, target: f64) -> String {
        format!("at most {target}: {}", self.verdict(target))
    }

    /// Whether the value is at most `target`, and whether the noise could reverse the answer.
    pub fn verdict(self, target: f64) -> &'static str {
        let is_clear = self.noise.is_some_and(|noise| (self.value - target).abs() >= noise);
        match (self.value <= target, is_clear) {
            (true, true) => "met",
            (true, false) => "met, within noise",
            (false, false) => "missed, within noise",
            (false, true) => "missed",
        }
    }
}

/// The format takes a precision and a width, as a number does.
impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (digits, width) = (f.precision().unwrap_or(0), f.width().unwrap_or(0));
        let noise = self.noise.map_or("?".to_owned(), |noise| format!("{noise:.digits$}"));
        write!(f, "{:>width$}", format!("{:.digits$} ± {noise}", self.value))
    }
}

#[cfg(test)]
mod tests {
    use super::Figure;

    #[test]
    fn one_disturbed_round_moves_neither_the_least_nor_its_noise() {
        assert_eq!(Figure::least(&[104.0, 900.0, 100.0, 103.0]).to_string(), "100 ± 3");
    }

    #[test]
    fn noise_carries_through_a_difference_and_a_ratio() {
        let added = Figure::least(&[150.0, 153.0]).minus(Figure::least(&[100.0, 104.0]));
        assert_eq!(added.to_string(), "50 ± 5");
        assert_eq!(format!("{:.2}", added.over(Figure::exact(100.0))), "0.50 ± 0.05");
    }

    #[test]
    fn a_verdict_says_when_noise_could_turn_it() {
        let figure = Figure::mean(&[9.0, 11.0]);
        assert_eq!(
            [12.0, 10.5, 9.5, 8.0].map(|target| figure.verdict(target)),
            ["met", "met, within noise", "missed, within noise", "missed"]
        );
        assert_eq!(Figure::least(&[1.0]).verdict(9.0), "met, within noise");
    }
}

//! Numbers as users write them in arguments.

/// `0.05` or `5%`.
pub fn fraction(text: &str) -> Option<f64> {
    let (number, whole) = text.trim().strip_suffix('%').map_or((text, 1.0), |rest| (rest, 100.0));
    Some(number.trim().parse::<f64>().ok()? / whole)
}

pub fn share(text: &str) -> Result<f64, &'static str> {
    let share = fraction(text).filter(|share| (0.0..=1.0).contains(share));
    share.ok_or("give a share from 0 to 100%, such as 0.5%")
}

pub fn speed(text: &str) -> Result<f64, &'static str> {
    let prefixes = [('k', 1e3), ('M', 1e6), ('G', 1e9), ('T', 1e12)];
    let strip = |(prefix, factor): (char, f64)| {
        let cases = [prefix.to_ascii_lowercase(), prefix.to_ascii_uppercase()];
        Some((text.strip_suffix(cases)?, factor))
    };
    let (number, factor) = prefixes.into_iter().find_map(strip).unwrap_or((text, 1.0));
    let speed = number.trim_end().parse().ok().map(|number: f64| number * factor);
    // Refuse a small number such as 3.5, which is probably a clock rate in GHz.
    (speed.filter(|speed| (1e3..=1e18).contains(speed)))
        .ok_or("give one rank's instructions a second (its clock times its IPC), such as 5G or 5e9")
}

#[cfg(test)]
mod tests {
    use super::speed;

    #[test]
    fn a_speed_is_instructions_a_second_with_or_without_a_prefix() {
        for text in ["5G", "5g", "5 G", "5e9", "5000M", "0.005T", "5000000k", "5000000000"] {
            assert_eq!(speed(text), Ok(5e9), "{text}");
        }
        for text in ["", "G", "0", "-5G", "3.5", "3GHz", "inf", "NaN", "1e400"] {
            assert!(speed(text).is_err(), "{text}");
        }
    }
}

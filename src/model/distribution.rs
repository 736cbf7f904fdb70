//! Durations, fixed or random.

use std::{str::FromStr, time::Duration};

use fastrand::Rng;

/// Milliseconds.
type Time = u64;

/// A hundred years. Sums of such times cannot overflow.
pub const LONGEST: Duration = Duration::from_secs(100 * 365 * 86_400);

/// A day is 24 hours.
pub fn duration(text: &str) -> Result<Time, String> {
    let span = if text.trim() == "0" { "0s" } else { text.trim() }.parse::<jiff::Span>();
    let signed = span.and_then(|it| it.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    let parsed = signed.ok().and_then(|it| Duration::try_from(it).ok()).filter(|it| *it <= LONGEST);
    parsed.map(|it| it.as_millis() as Time).ok_or_else(|| {
        format!("{text:?} is not a duration from 0s to 100 years in d, h, m, s and ms, such as 30s or 2d12h")
    })
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    /// `30s`
    Fixed(Time),
    /// `10s..1m`
    Uniform(Time, Time),
    /// `~30s`, with that mean. As the gaps between arrivals, it makes a Poisson stream.
    Exponential(Time),
}

impl FromStr for Distribution {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(mean) = text.trim().strip_prefix('~') {
            return duration(mean).map(Self::Exponential);
        }
        let Some((least, most)) = text.split_once("..") else {
            return duration(text).map(Self::Fixed);
        };
        match (duration(least)?, duration(most)?) {
            (least, most) if least <= most => Ok(Self::Uniform(least, most)),
            _ => Err(format!("the range {text:?} ends before it starts")),
        }
    }
}

impl Distribution {
    pub fn draw(self, rng: &mut Rng) -> Time {
        match self {
            Self::Fixed(time) => time,
            Self::Uniform(least, most) => rng.u64(least..=most),
            Self::Exponential(mean) => (-(1.0 - rng.f64()).ln() * mean as f64).round() as Time,
        }
    }

    pub fn mean(self) -> Time {
        match self {
            Self::Fixed(time) | Self::Exponential(time) => time,
            Self::Uniform(least, most) => least.midpoint(most),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_have_the_stated_mean() {
        for (text, mean) in [("1m30s", 90_000), (" 1s .. 3s", 2000), ("~1.5s", 1500), ("0", 0)] {
            let (parsed, mut rng) = (Distribution::from_str(text).unwrap(), Rng::with_seed(1));
            let found = (0..10_000).map(|_| parsed.draw(&mut rng)).sum::<Time>() / 10_000;
            assert!(parsed.mean() == mean && found.abs_diff(mean) <= mean / 30, "{text}: {found}");
        }
    }

    #[test]
    fn a_day_is_24_hours() {
        for (text, hours) in [("2d", 48), ("1d12h", 36), ("1w", 168), ("7200s", 2), ("P1D", 24)] {
            assert_eq!(duration(text), Ok(hours * 3_600_000), "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in ["", "30", "-1s", "3s..1s", "~", "2mo", "1y", "1000000h"] {
            assert!(text.parse::<Distribution>().is_err(), "{text}");
        }
    }
}

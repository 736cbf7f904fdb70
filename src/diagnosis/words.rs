//! Names, counts and times in sentences.

use jiff::Timestamp;

use crate::model::first_few;

const MOST_NAMES: usize = 4;

/// The candidate that `name` is most likely a typo of, if any is close.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |it: &str| strsim::damerau_levenshtein(&name.to_lowercase(), it);
    let best = candidates.into_iter().min_by_key(|it| distance(it))?;
    (distance(best) <= best.len().max(name.len()) / 2).then_some(best)
}

/// `a, b, c, d and 7 more`
pub fn some<T: AsRef<str>>(names: impl IntoIterator<Item = T>) -> String {
    first_few(MOST_NAMES, names)
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// As kubectl writes an age.
pub fn age(since: Timestamp, now: Timestamp) -> String {
    match (now.as_second() - since.as_second()).max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// With two units at most, as in `45s`, `12m` and `3h20m`.
pub fn span(seconds: u64) -> String {
    let two = |count: u64, size: u64, [large, small]: [char; 2]| match count % size {
        0 => format!("{}{large}", count / size),
        rest => format!("{}{large}{rest}{small}", count / size),
    };
    match seconds {
        ..120 => format!("{seconds}s"),
        120..3570 => format!("{}m", (seconds + 30) / 60),
        3570..172_800 => two((seconds + 30) / 60, 60, ['h', 'm']),
        _ => two((seconds + 1800) / 3600, 24, ['d', 'h']),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_rounded_to_two_units() {
        let spans = [119, 150, 3599, 12_010, 200_000].map(span);
        assert_eq!(spans, ["119s", "3m", "1h", "3h20m", "2d8h"]);
    }

    #[test]
    fn only_a_close_name_is_offered() {
        let offered =
            ["usr-queue", "User_Queue", "gpu"].map(|it| nearest(it, ["batch", "user-queue"]));
        assert_eq!(offered, [Some("user-queue"), Some("user-queue"), None]);
    }
}

//! Chooses domains for one pod set, given how many of its pods each could take.

use std::{cmp::Reverse, ops::Range};

use super::layout::{Level, TopologyRequest};

/// The position of a domain on its level, and a number of pods.
type Share = (usize, i32);

/// `children` describes the levels above the lowest, whose domains could take `lowest` pods each.
pub fn place(
    children: &[Vec<Range<usize>>],
    lowest: Vec<i64>,
    request: &TopologyRequest,
) -> Option<Vec<Share>> {
    let wanted = i64::from(request.count);
    let (named, is_required) = match request.level {
        Level::Required(level) => (level, true),
        Level::Preferred(level) => (level, false),
        Level::Unconstrained => return into_the_gaps(&lowest, wanted),
    };
    let mut counts = vec![lowest];
    for domains in children.iter().rev() {
        let sums = domains.iter().map(|it| counts[0][it.clone()].iter().sum());
        counts.insert(0, sums.collect());
    }
    // It starts on the lowest level that has one domain for all the pods. If none has, a preferred
    // level gives way to several domains of the highest.
    let holds_all = |level: &usize| counts[*level].iter().any(|it| *it >= wanted);
    let first = match is_required {
        true => Some(named).filter(holds_all)?,
        false => (0..=named).rev().find(holds_all).unwrap_or(0),
    };
    let mut chosen = into_the_fewest(&counts[first], 0..counts[first].len(), wanted)?;
    for (level, domains) in children.iter().enumerate().skip(first) {
        let below = chosen.iter().flat_map(|it| domains[it.0].clone());
        chosen = into_the_fewest(&counts[level + 1], below, wanted)?;
    }
    chosen.sort_unstable();
    Some(chosen)
}

fn tightest(counts: &[i64], among: impl Iterator<Item = usize>, wanted: i64) -> Option<usize> {
    among.filter(|&it| counts[it] >= wanted).min_by_key(|&it| (counts[it], it))
}

/// Kueue's BestFit: fills the roomiest domains, until the rest of the pods fit in one.
fn into_the_fewest(
    counts: &[i64],
    among: impl Iterator<Item = usize>,
    mut wanted: i64,
) -> Option<Vec<Share>> {
    let (mut domains, mut chosen) = (Vec::from_iter(among), Vec::new());
    domains.sort_by_key(|&it| (Reverse(counts[it]), it));
    for (index, &roomiest) in domains.iter().enumerate() {
        if counts[roomiest] >= wanted {
            let last = tightest(counts, domains[index..].iter().copied(), wanted)?;
            chosen.push((last, wanted as i32));
            return Some(chosen);
        }
        chosen.push((roomiest, counts[roomiest] as i32));
        wanted -= counts[roomiest];
    }
    None
}

/// Kueue's LeastFreeCapacity: one domain if any will do, and otherwise the fullest first.
fn into_the_gaps(counts: &[i64], mut wanted: i64) -> Option<Vec<Share>> {
    if let Some(only) = tightest(counts, 0..counts.len(), wanted) {
        return Some(vec![(only, wanted as i32)]);
    }
    let mut domains = Vec::from_iter((0..counts.len()).filter(|&it| counts[it] > 0));
    domains.sort_by_key(|&it| (counts[it], it));
    let mut chosen = Vec::new();
    for domain in domains {
        chosen.push((domain, counts[domain].min(wanted) as i32));
        wanted -= counts[domain];
        if wanted <= 0 {
            chosen.sort_unstable();
            return Some(chosen);
        }
    }
    None
}

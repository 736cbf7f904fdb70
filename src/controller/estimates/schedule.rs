//! When each namespace's estimates are worth a write.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::api::estimates::{Difference, Published};

/// The shortest time between two estimates, and between two writes to a namespace.
pub const PERIOD: Duration = Duration::from_secs(5);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// A long list waits longer, so that it costs etcd about 4 KB a second at most.
const PAUSE_PER_ENTRY: Duration = Duration::from_millis(10);
/// The rest wait for fresh figures in the next round, and go first then.
const MOST_WRITES_IN_A_ROUND: usize = 50;

#[derive(Default)]
struct Namespace {
    stored: Option<Published>,
    last_write: Option<Instant>,
    /// How many writes in a row have moved only times.
    drifts: u32,
    failures: u32,
}

#[derive(Default)]
pub struct Schedule {
    namespaces: BTreeMap<String, Namespace>,
    pub has_put_off_a_write: bool,
}

impl Namespace {
    fn difference(&self, wanted: Option<&Published>) -> Difference {
        match (wanted, &self.stored) {
            (Some(new), Some(old)) => new.difference_from(old),
            (None, None) => Difference::Slight,
            _ => Difference::Places,
        }
    }

    fn pause(&self, difference: Difference) -> Duration {
        let entries = self.stored.as_ref().map_or(0, Published::len);
        let doublings =
            self.failures.max(if difference == Difference::Times { self.drifts } else { 0 });
        (PERIOD.max(PAUSE_PER_ENTRY * entries as u32) * (1 << doublings.min(8))).min(LONGEST_PAUSE)
    }
}

impl Schedule {
    /// Returns whether any of them is not as it was last written.
    pub fn set_existing(&mut self, found: &BTreeMap<String, Published>) -> bool {
        found.keys().for_each(|it| _ = self.namespaces.entry(it.clone()).or_default());
        let mut has_changed = false;
        for (name, namespace) in &mut self.namespaces {
            if namespace.stored.as_ref() != found.get(name) {
                (namespace.stored, has_changed) = (found.get(name).cloned(), true);
            }
        }
        has_changed
    }

    /// What to write now, the longest unwritten first. `None` is a deletion.
    pub fn writes(
        &mut self,
        mut wanted: BTreeMap<String, Published>,
        now: Instant,
    ) -> Vec<(String, Option<Published>)> {
        self.namespaces.retain(|name, it| it.stored.is_some() || wanted.contains_key(name));
        wanted.keys().for_each(|it| _ = self.namespaces.entry(it.clone()).or_default());
        let (mut due, mut outdated) = (Vec::new(), 0);
        for (name, namespace) in &self.namespaces {
            let difference = namespace.difference(wanted.get(name));
            if difference > Difference::Slight {
                outdated += 1;
                let is_due =
                    namespace.last_write.is_none_or(|it| now >= it + namespace.pause(difference));
                due.extend(is_due.then_some((namespace.last_write, name)));
            }
        }
        due.sort();
        due.truncate(MOST_WRITES_IN_A_ROUND);
        self.has_put_off_a_write = due.len() < outdated;
        due.into_iter().map(|(_, name)| (name.clone(), wanted.remove(name))).collect()
    }

    pub fn note_write(
        &mut self,
        name: String,
        list: Option<Published>,
        is_written: bool,
        now: Instant,
    ) {
        let namespace = self.namespaces.entry(name).or_default();
        namespace.last_write = Some(now);
        if is_written {
            let is_drift = namespace.difference(list.as_ref()) == Difference::Times;
            namespace.drifts = if is_drift { namespace.drifts + 1 } else { 0 };
            (namespace.stored, namespace.failures) = (list, 0);
        } else {
            namespace.failures += 1;
            self.has_put_off_a_write = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        estimate::{Estimate, Grounds},
        model::fixtures::at,
    };

    /// The writes of an hour, with an estimate in each second. `entry` gives its place and start.
    fn writes_in_an_hour(is_accepted: bool, entry: fn(i64) -> (usize, i64)) -> usize {
        let (mut schedule, start, mut count) = (Schedule::default(), Instant::now(), 0);
        for second in 0..3600 {
            let ((place, time), now) = (entry(second), start + Duration::from_secs(second as u64));
            let estimate = Estimate { place, start: Some(at(time)), grounds: Grounds::default() };
            let wanted = [("ns".into(), Published::new(vec![("uid", &estimate)], at(second)))];
            for (namespace, list) in schedule.writes(wanted.into(), now) {
                schedule.note_write(namespace, list, is_accepted, now);
                count += 1;
            }
        }
        count
    }

    #[test]
    fn writes_are_bounded_and_die_down_unless_the_line_moves() {
        assert_eq!(writes_in_an_hour(true, |_| (1, 7200)), 1, "at rest");
        assert_eq!(writes_in_an_hour(true, |now| (1, now)), 1, "due, while Kueue is down");
        assert_eq!(writes_in_an_hour(true, |now| (1, 2 * now + 10)), 12, "behind an overrun");
        assert_eq!(writes_in_an_hour(false, |_| (1, 7200)), 11, "refused by a ResourceQuota");
        assert_eq!(writes_in_an_hour(true, |now| (now as usize, 7200)), 720, "always moving");
    }
}

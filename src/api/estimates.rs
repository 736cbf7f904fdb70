//! The ConfigMap that tells a namespace when its own Workloads are expected to start.
//!
//! It holds nothing of any other namespace: no name, count or size.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::api::DynamicObject;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Decoded, names};
use crate::estimate::{Estimate, Grounds};

/// A later format gets a key of its own.
const KEY: &str = "v1.json";
/// At about 40 bytes each, these stay below the 1 MiB that a ConfigMap may hold.
pub const MOST_ENTRIES: usize = 20_000;
/// Twelve random digits, and the hyphen between them.
const UID_PREFIX: usize = 13;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Published {
    pub at: Timestamp,
    /// Many Workloads share each of these.
    grounds: Vec<Grounds>,
    /// By the start of a UID: the place, the start in Unix seconds, and an index into `grounds`.
    workloads: BTreeMap<String, (usize, Option<i64>, usize)>,
}

/// How far a new list is from the one that is published.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Difference {
    /// Every time is within 2 s, or a fiftieth of its wait.
    Slight,
    /// Only times have moved, as they do while work overruns or Kueue is down.
    Times,
    Places,
}

fn prefix(uid: &str) -> &str {
    uid.get(..UID_PREFIX).unwrap_or(uid)
}

impl Published {
    /// Keeps those that are first in their lines.
    pub fn new(mut estimates: Vec<(&str, &Estimate)>, at: Timestamp) -> Self {
        estimates.sort_by_key(|(uid, it)| (it.place, *uid));
        let mut published = Self { at, ..Self::default() };
        for (uid, Estimate { place, start, grounds }) in estimates.into_iter().take(MOST_ENTRIES) {
            let index =
                published.grounds.iter().position(|it| it == grounds).unwrap_or_else(|| {
                    published.grounds.push(grounds.clone());
                    published.grounds.len() - 1
                });
            let start = start.map(|it| (it.as_millisecond() + 500) / 1000);
            published.workloads.insert(prefix(uid).into(), (*place, start, index));
        }
        published
    }

    pub fn len(&self) -> usize {
        self.workloads.len()
    }

    pub fn get(&self, uid: &str) -> Option<Estimate> {
        let &(place, start, index) = self.workloads.get(prefix(uid))?;
        let start = start.and_then(|it| Timestamp::from_second(it).ok());
        Some(Estimate { place, start, grounds: self.grounds.get(index)?.clone() })
    }

    pub fn difference_from(&self, old: &Self) -> Difference {
        let now = self.at.as_second();
        let each = self.workloads.iter().map(|(key, &(place, start, grounds))| {
            let Some(&(_, old_start, old_grounds)) =
                old.workloads.get(key).filter(|it| it.0 == place)
            else {
                return Difference::Places;
            };
            let is_near = match (start, old_start) {
                (Some(new), Some(old)) => {
                    new.abs_diff(old.max(now)) <= (new.abs_diff(now) / 50).max(2)
                }
                (new, old) => new == old,
            };
            let is_same = is_near && self.grounds.get(grounds) == old.grounds.get(old_grounds);
            if is_same { Difference::Slight } else { Difference::Times }
        });
        let has_lost = (self.len() != old.len()).then_some(Difference::Places);
        each.chain(has_lost).max().unwrap_or(Difference::Slight)
    }

    pub fn config_map(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": names::ESTIMATES, "labels": {"app.kubernetes.io/managed-by": "tollgate"}},
            "data": {KEY: json!(self).to_string()},
        })
    }
}

/// Tenants may edit it, so one that cannot be read is taken as empty.
pub fn decode(config_map: &DynamicObject) -> Decoded<Published> {
    let text = config_map.data["data"][KEY].as_str().unwrap_or_default();
    Ok(serde_json::from_str(text).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::at;

    fn published(now: i64, entries: &[(&str, usize, Option<i64>)]) -> Published {
        let estimate = |&(_, place, start): &(&str, usize, Option<i64>)| Estimate {
            place,
            start: start.map(at),
            grounds: Grounds::default(),
        };
        let estimates = Vec::from_iter(entries.iter().map(estimate));
        Published::new(entries.iter().map(|it| it.0).zip(&estimates).collect(), at(now))
    }

    #[test]
    fn only_a_change_that_a_reader_would_notice_is_a_difference() {
        let old = published(0, &[("a", 1, Some(10)), ("b", 2, Some(5000))]);
        for (now, entries, expected) in [
            (5, &[("a", 1, Some(12)), ("b", 2, Some(5090))][..], Difference::Slight),
            (60, &[("a", 1, Some(60)), ("b", 2, Some(5000))], Difference::Slight),
            (5, &[("a", 1, Some(13)), ("b", 2, Some(5000))], Difference::Times),
            (5, &[("a", 1, None), ("b", 2, Some(5000))], Difference::Times),
            (5, &[("a", 2, Some(10)), ("b", 1, Some(5000))], Difference::Places),
            (5, &[("a", 1, Some(10))], Difference::Places),
        ] {
            assert_eq!(published(now, entries).difference_from(&old), expected, "{entries:?}");
        }
    }

    #[test]
    fn the_longest_list_fits_a_config_map_and_keeps_the_head_of_the_line() {
        let uids = Vec::from_iter(
            (0..MOST_ENTRIES + 1).map(|it| format!("{it:08x}-0000-4000-8000-000000000000")),
        );
        let places = (1_000_000..2_000_000).rev();
        let entries =
            uids.iter().zip(places).map(|(uid, place)| (&**uid, place, Some(2_000_000_000)));
        let body = published(0, &Vec::from_iter(entries)).config_map();
        assert!(body["data"][KEY].as_str().unwrap().len() < 1 << 20);
        let read = decode(&serde_json::from_value(body).unwrap()).unwrap();
        assert_eq!(read.get(&uids[0]), None);
        assert_eq!(read.get(&uids[1]).unwrap().start, Some(at(2_000_000_000)));
    }
}

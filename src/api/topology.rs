//! Reading a pod set's `topologyAssignment`, which v1beta2 compresses.

use serde::Deserialize;

use crate::model::Labels;

/// Far more than a cluster has nodes. A slice of identical domains states only their number.
const MOST_DOMAINS: usize = 100_000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TopologyAssignment {
    levels: Vec<String>,
    /// v1beta1.
    domains: Vec<Domain>,
    /// v1beta2.
    slices: Vec<Slice>,
}

#[derive(Deserialize)]
struct Domain {
    values: Vec<String>,
    count: i32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Slice {
    domain_count: usize,
    values_per_level: Vec<Column<String, Affixed>>,
    pod_counts: Column<i32, Vec<i32>>,
}

/// One value for all of a slice's domains, or one for each.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Column<One: Default, Each: Default> {
    universal: Option<One>,
    individual: Each,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Affixed {
    prefix: String,
    roots: Vec<String>,
    suffix: String,
}

impl Slice {
    fn domain(&self, index: usize) -> Option<Domain> {
        let value = |column: &Column<String, Affixed>| {
            let Affixed { prefix, roots, suffix } = &column.individual;
            let own = || Some(format!("{prefix}{}{suffix}", roots.get(index)?));
            column.universal.clone().or_else(own)
        };
        let counts = &self.pod_counts;
        Some(Domain {
            values: self.values_per_level.iter().map(value).collect::<Option<_>>()?,
            count: counts.universal.or(counts.individual.get(index).copied())?,
        })
    }
}

impl TopologyAssignment {
    pub fn into_domains(self) -> Vec<(Labels, i32)> {
        let sliced = self.slices.iter().flat_map(|slice| {
            (0..slice.domain_count.min(MOST_DOMAINS)).map_while(|index| slice.domain(index))
        });
        let label = |it: Domain| (self.levels.iter().cloned().zip(it.values).collect(), it.count);
        self.domains.into_iter().chain(sliced).map(label).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::fixtures::labels;

    #[test]
    fn both_versions_give_the_same_domains() {
        let plain = json!({"levels": ["rack", "host"], "domains": [
            {"values": ["a", "n1.x"], "count": 2},
            {"values": ["a", "n2.x"], "count": 1},
            {"values": ["b", "m"], "count": 4},
        ]});
        let hosts = json!({"individual": {"prefix": "n", "roots": ["1", "2"], "suffix": ".x"}});
        let compressed = json!({"levels": ["rack", "host"], "slices": [
            {
                "domainCount": 2,
                "valuesPerLevel": [{"universal": "a"}, hosts],
                "podCounts": {"individual": [2, 1]},
            },
            {
                "domainCount": 1,
                "valuesPerLevel": [{"universal": "b"}, {"universal": "m"}],
                "podCounts": {"universal": 4},
            },
        ]});
        let expected = [("rack=a host=n1.x", 2), ("rack=a host=n2.x", 1), ("rack=b host=m", 4)];
        for wire in [plain, compressed] {
            let domains = TopologyAssignment::deserialize(wire).unwrap().into_domains();
            assert_eq!(domains, expected.map(|(text, count)| (labels(text), count)));
        }
    }
}

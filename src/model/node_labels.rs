//! A node's labels.
//!
//! With NFD there are some fifty, nearly all the same as on the next node. Each pair is therefore
//! stored once, and freed with its last user.

use internment::ArcIntern;
use serde::{Serialize, Serializer};

use super::Labels;

/// Sorted by key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeLabels(Box<[ArcIntern<(String, String)>]>);

impl NodeLabels {
    pub fn get(&self, key: &str) -> Option<&String> {
        let place = self.0.binary_search_by(|it| it.0.as_str().cmp(key)).ok()?;
        Some(&self.0[place].1)
    }

    pub fn has_prefix(&self, prefix: &str) -> bool {
        let place = self.0.partition_point(|it| it.0.as_str() < prefix);
        self.0.get(place).is_some_and(|it| it.0.starts_with(prefix))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.0.iter().map(|it| (&it.0, &it.1))
    }

    /// A copy that can be changed.
    pub fn to_map(&self) -> Labels {
        self.iter().map(|(key, value)| (key.clone(), value.clone())).collect()
    }
}

impl From<Labels> for NodeLabels {
    fn from(labels: Labels) -> Self {
        Self(labels.into_iter().map(ArcIntern::new).collect())
    }
}

impl Serialize for NodeLabels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

#[cfg(test)]
impl std::ops::Index<&str> for NodeLabels {
    type Output = String;

    fn index(&self, key: &str) -> &String {
        self.get(key).unwrap()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::labels;

    #[test]
    fn a_label_that_two_nodes_have_is_stored_once() {
        let [a, b] = ["a=1 pool=p z=1", "pool=p z=2"].map(|it| NodeLabels::from(labels(it)));
        assert_eq!(["pool", "z"].map(|key| std::ptr::eq(&a[key], &b[key])), [true, false]);
        assert_eq!((a.to_map(), b.get("a")), (labels("a=1 pool=p z=1"), None));
    }
}

//! The values that a sweep puts in place of a scenario's own.

use std::{fmt, str::FromStr};

use super::{Error, Setup};
use crate::model::Quantity;

#[derive(Clone, Debug, PartialEq)]
pub enum Variable {
    /// How many copies there are of this Node.
    Nodes(String),
    /// A `nominalQuota` of a ClusterQueue or, failing that, of a Cohort.
    Quota { holder: String, flavor: String, resource: String },
}

impl FromStr for Variable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Vec::from_iter(text.splitn(4, '/'))[..] {
            ["node", name] => Ok(Self::Nodes(name.into())),
            ["quota", holder, flavor, resource] => {
                let [holder, flavor, resource] = [holder, flavor, resource].map(String::from);
                Ok(Self::Quota { holder, flavor, resource })
            }
            _ => Err("expected node/NAME or quota/QUEUE/FLAVOR/RESOURCE".into()),
        }
    }
}

impl fmt::Display for Variable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes(name) => write!(f, "node/{name}"),
            Self::Quota { holder, flavor, resource } => {
                write!(f, "quota/{holder}/{flavor}/{resource}")
            }
        }
    }
}

impl Variable {
    /// The setup's nodes must not have been made from their manifests yet.
    pub(super) fn set(&self, value: Quantity, setup: &mut Setup) -> Result<(), Error> {
        let lacks = |what: String| Error(format!("cannot sweep {self}: {what}"));
        match self {
            Self::Nodes(name) => {
                let found = setup.nodes.iter_mut().rfind(|it| it.node.name == *name);
                let manifest = found.ok_or_else(|| lacks(format!("there is no Node {name}")))?;
                manifest.copies = Some(value.approximately().ceil() as u32);
            }
            Self::Quota { holder, flavor, resource } => {
                let cluster = &mut setup.cluster;
                let of_queue = cluster.cluster_queues.get_mut(holder).map(|it| &mut it.groups);
                let groups = of_queue.or(cluster.cohorts.get_mut(holder).map(|it| &mut it.groups));
                let groups = groups
                    .ok_or_else(|| lacks(format!("there is no ClusterQueue or Cohort {holder}")))?;
                let quota = groups
                    .iter_mut()
                    .flat_map(|it| &mut it.flavors)
                    .find(|it| it.flavor == *flavor);
                let quota = quota.filter(|it| it.nominal.contains_key(resource));
                let quota = quota.ok_or_else(|| {
                    lacks(format!("{holder} has no quota for {resource} in flavor {flavor}"))
                })?;
                quota.nominal.insert(resource.clone(), value);
                quota.lending_limit.entry(resource.clone()).and_modify(|it| *it = value.min(*it));
            }
        }
        Ok(())
    }
}

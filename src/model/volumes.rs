//! Claims, PersistentVolumes and StorageClasses, reduced to where they let a pod run.

use std::collections::{HashMap, HashSet};

use super::{NodeSelectorTerm, Pod, VolumeAffinity, namespaced, volume_affinity::both};

/// Beyond this, a volume is left out of a node affinity that is written down.
const MOST_TERMS: usize = 32;

/// A claim that a pod mounts.
#[derive(Clone, Debug, PartialEq)]
pub struct PodClaim {
    pub name: String,
    /// Whether Kubernetes makes it for this pod alone.
    pub is_ephemeral: bool,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub state: ClaimState,
    /// The UID of the pod that controls it, if one does.
    pub owner: Option<Box<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClaimState {
    /// To the PersistentVolume of this name.
    Bound(Box<str>),
    /// With the StorageClass that decides when it is bound, if one does.
    Pending(Option<Box<str>>),
    Deleting,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StorageClass {
    /// Whether its claims are bound only once a scheduler has chosen a node.
    pub waits_for_consumer: bool,
    pub allowed_topologies: VolumeAffinity,
}

/// What is known of the objects of one kind.
#[derive(Clone, Debug)]
pub struct Known<T> {
    /// `None` records that an object does not exist, which only a partial table needs.
    objects: HashMap<Box<str>, Option<T>>,
    /// Whether an object that is not in the table may exist all the same.
    pub is_partial: bool,
    /// The keys that have changed, if anyone collects them.
    changed: Option<HashSet<Box<str>>>,
}

impl<T> Default for Known<T> {
    fn default() -> Self {
        Self { objects: HashMap::new(), is_partial: false, changed: None }
    }
}

impl<T: PartialEq> Known<T> {
    /// `None` is for an object that does not exist.
    pub fn set(&mut self, key: &str, value: Option<T>) {
        if self.get(key).is_ok_and(|old| old == value.as_ref()) {
            return;
        }
        if let Some(changed) = &mut self.changed {
            changed.insert(key.into());
        }
        if value.is_some() || self.is_partial {
            self.objects.insert(key.into(), value);
        } else {
            self.objects.remove(key);
        }
    }

    fn get(&self, key: &str) -> Result<Option<&T>, Obstacle> {
        match self.objects.get(key) {
            None if self.is_partial => Err(Obstacle::Unread),
            found => Ok(found.and_then(Option::as_ref)),
        }
    }
}

/// Why a claim does not say where its pod can run.
enum Obstacle {
    Unread,
    /// Continues a sentence that starts with the claim's name.
    NotReady(String),
}

#[derive(Clone, Debug, Default)]
pub struct Volumes {
    /// By [`namespaced`] name.
    pub claims: Known<Claim>,
    pub volumes: Known<VolumeAffinity>,
    pub classes: Known<StorageClass>,
}

/// What a pod's claims mean for its placement.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodVolumes {
    /// Each affinity that rules nodes out, with the first claim that has it.
    pub limits: Vec<(String, VolumeAffinity)>,
    /// Why no scheduler would place the pod yet, if none would.
    pub not_ready: Option<String>,
    /// Whether some claim could not be followed to its volume, and so is left out.
    pub is_incomplete: bool,
}

impl Volumes {
    /// For a reader that fetches only the objects that it needs.
    pub fn unread() -> Self {
        let mut all = Self::default();
        (all.claims.is_partial, all.volumes.is_partial, all.classes.is_partial) =
            (true, true, true);
        all
    }

    /// Nothing, for a pod that has a node.
    pub fn of(&self, pod: &Pod) -> PodVolumes {
        let mut found = PodVolumes::default();
        for claim in pod.claims.iter().filter(|_| pod.node.is_none()) {
            match self.affinity(pod, claim) {
                Ok(it) if it.terms().is_empty() || found.affinities().any(|seen| seen == it) => {}
                Ok(it) => found.limits.push((claim.name.clone(), it.clone())),
                Err(Obstacle::Unread) => found.is_incomplete = true,
                Err(Obstacle::NotReady(why)) => {
                    let why = format!("PersistentVolumeClaim {} {why}", claim.name);
                    found.not_ready.get_or_insert(why);
                }
            }
        }
        found
    }

    /// Follows kube-scheduler's VolumeBinding plugin.
    fn affinity(&self, pod: &Pod, own: &PodClaim) -> Result<&VolumeAffinity, Obstacle> {
        let not_ready = |why: &str| Obstacle::NotReady(why.into());
        let claim = self.claims.get(&namespaced(&pod.id.namespace, &own.name))?;
        let claim = claim.ok_or_else(|| not_ready("does not exist"))?;
        if own.is_ephemeral && claim.owner.as_deref() != Some(&pod.id.uid) {
            return Err(not_ready("was not made for this pod"));
        }
        match &claim.state {
            ClaimState::Deleting => Err(not_ready("is being deleted")),
            ClaimState::Bound(name) => self.volumes.get(name)?.ok_or_else(|| {
                not_ready(&format!("is bound to PersistentVolume {name}, which does not exist"))
            }),
            ClaimState::Pending(class) => {
                let class = class.as_ref().map(|it| self.classes.get(it)).transpose()?.flatten();
                let delayed = class.filter(|it| it.waits_for_consumer);
                delayed
                    .map(|it| &it.allowed_topologies)
                    .ok_or_else(|| not_ready("is not bound yet"))
            }
        }
    }

    /// The keys that have changed since the last call. Nothing is collected before the first.
    pub fn take_changes(&mut self) -> HashSet<Box<str>> {
        let all = [&mut self.claims.changed, &mut self.volumes.changed, &mut self.classes.changed];
        all.into_iter().filter_map(|it| it.replace(HashSet::new())).flatten().collect()
    }

    /// Whether one of these keys is that of a claim of the pod, or of its volume or class.
    pub fn concerns(&self, pod: &Pod, keys: &HashSet<Box<str>>) -> bool {
        pod.claims.iter().any(|own| {
            let key = namespaced(&pod.id.namespace, &own.name);
            let next = match self.claims.get(&key).ok().flatten().map(|it| &it.state) {
                Some(ClaimState::Bound(name) | ClaimState::Pending(Some(name))) => Some(name),
                _ => None,
            };
            keys.contains(key.as_str()) || next.is_some_and(|it| keys.contains(it))
        })
    }
}

impl PodVolumes {
    pub fn affinities(&self) -> impl Iterator<Item = &VolumeAffinity> {
        self.limits.iter().map(|(_, affinity)| affinity)
    }

    /// Without the volumes that are tied to particular nodes.
    pub fn zonal(mut self) -> Self {
        self.limits.retain(|(_, affinity)| !affinity.names_hosts());
        self
    }

    /// A pod's node affinity, with the volumes' rules ahead of its own in each term.
    pub fn narrow(&self, terms: &[NodeSelectorTerm]) -> Vec<NodeSelectorTerm> {
        self.affinities().fold(terms.to_vec(), |terms, affinity| {
            let is_small = affinity.terms().len() * terms.len().max(1) <= MOST_TERMS;
            if is_small { both(affinity.terms(), &terms) } else { terms }
        })
    }
}

//! Lets identical pods share one evaluation of the nodes.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;

use super::{
    Enforcement, Infeasible, NodeScores, Placement, PodSetRequest, constraints::PodConstraints,
    node_sets::TaintGroups, room::AssumedLoad, volumes::VolumeFit,
};
use crate::{
    compat::{Image, Verdict},
    model::{Amounts, Labels, Toleration},
};

/// Everything about a pod that its [`Placement`] depends on.
pub type PodKind = (Enforcement, PodConstraints, Vec<Image>);
/// The number of a [`PodKind`], some flavors, and the tolerations that admission checks add.
type PlacementKey = (u64, Vec<String>, Vec<Toleration>);
/// By node, as far as they have been needed.
pub type Verdicts = Arc<[Mutex<Option<Verdict>>]>;

/// Enough for a few thousand kinds of pod with ten flavors each.
const MOST_PLACEMENTS: usize = 28_000;

/// A pod's constraints, its requests, its images if the extender checks them, and its flavors.
type ReasonsKey = (PodConstraints, Amounts, Option<Vec<Image>>, Vec<String>);

/// Valid for one snapshot: replace it when a node, its features or a flavor changes.
#[derive(Default)]
pub struct Memo {
    /// A kind is large, so the placements for all its flavors refer to one copy.
    kinds: MemoTable<PodKind, u64, 7000>,
    next_kind: AtomicU64,
    pub(super) placements: MemoTable<PlacementKey, Result<Placement, Infeasible>, MOST_PLACEMENTS>,
    /// For kinds with [`Image::anonymous`], so that pods whose images differ only by tag share an
    /// entry. `None` where the result has a message, because messages name the image.
    pub(super) anonymous_placements: MemoTable<PlacementKey, Option<Placement>, MOST_PLACEMENTS>,
    /// By anonymous images.
    pub(super) verdicts: MemoTable<Vec<Image>, Verdicts, 1024>,
    /// By a flavor's labels: which nodes have them.
    pub(super) flavor_nodes: MemoTable<Labels, Arc<[bool]>, 1024>,
    /// By [`PodConstraints::only_selectors`]: which nodes those allow.
    pub(super) selected_nodes: MemoTable<PodConstraints, Arc<[bool]>, 1024>,
    pub(super) taint_groups: OnceLock<TaintGroups>,
    pub(super) safe_anywhere: MemoTable<Vec<Image>, bool>,
    pub(super) unschedulable_reasons: MemoTable<ReasonsKey, Vec<String>>,
    /// By the pod's constraints and the flavor's name.
    pub(super) volume_fits: MemoTable<(PodConstraints, String), VolumeFit>,
    pub(super) untainted_nodes: MemoTable<PodConstraints, Option<String>>,
    /// The `u64` is the generation of the cluster's occupancy.
    pub(super) fits: MemoTable<(Vec<PodSetRequest>, AssumedLoad, u64), bool, 256>,
    /// Kept small, because each value has an entry for every node.
    pub(super) node_scores: MemoTable<(PodConstraints, Vec<Image>), Arc<NodeScores>, 64>,
}

impl Memo {
    pub(super) fn number_of(&self, kind: PodKind) -> u64 {
        self.kinds.get_or_compute(kind, || self.next_kind.fetch_add(1, Ordering::Relaxed))
    }
}

/// A table of results that is emptied when it reaches `MOST` entries.
pub(super) struct MemoTable<Q, A, const MOST: usize = 4096>(Mutex<HashMap<Q, A>>);

impl<Q, A, const MOST: usize> Default for MemoTable<Q, A, MOST> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Q: Eq + Hash, A: Clone, const MOST: usize> MemoTable<Q, A, MOST> {
    pub fn get_or_compute(&self, memo_key: Q, compute: impl FnOnce() -> A) -> A {
        let mut table = self.0.lock();
        if table.len() >= MOST && !table.contains_key(&memo_key) {
            table.clear();
        }
        table.entry(memo_key).or_insert_with(compute).clone()
    }
}

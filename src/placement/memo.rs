//! Lets like pods share one survey of the nodes.

use std::{collections::HashMap, hash::Hash};

use parking_lot::Mutex;

use super::{Obstacle, Passage, reach::Reach};
use crate::{compat::Image, model::Toleration};

const MOST_ANSWERS: usize = 4096;

/// Everything about a pod that a survey depends on.
#[derive(PartialEq, Eq, Hash)]
pub struct Question {
    pub reach: Reach,
    pub images: Vec<Image>,
    pub flavors: Vec<String>,
    pub extra: Vec<Toleration>,
}

/// Valid for one [`super::Site`]: replace it when a node, its features or a flavor changes.
#[derive(Default)]
pub struct Memo {
    pub(super) passages: Answers<Question, Result<Passage, Obstacle>>,
    pub(super) untainted_nodes: Answers<Reach, Option<String>>,
}

pub(super) struct Answers<Q, A>(Mutex<HashMap<Q, A>>);

impl<Q, A> Default for Answers<Q, A> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Q: Eq + Hash, A: Clone> Answers<Q, A> {
    pub fn answer(&self, question: Q, survey: impl FnOnce() -> A) -> A {
        let mut answers = self.0.lock();
        if answers.len() >= MOST_ANSWERS && !answers.contains_key(&question) {
            answers.clear();
        }
        answers.entry(question).or_insert_with(survey).clone()
    }
}

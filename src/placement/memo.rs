//! Lets like pods share one survey of the nodes.

use std::collections::HashMap;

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
pub struct Memo(Mutex<HashMap<Question, Result<Passage, Obstacle>>>);

impl Memo {
    pub(super) fn answer(
        &self,
        question: Question,
        survey: impl FnOnce() -> Result<Passage, Obstacle>,
    ) -> Result<Passage, Obstacle> {
        let mut answers = self.0.lock();
        if answers.len() >= MOST_ANSWERS && !answers.contains_key(&question) {
            answers.clear();
        }
        answers.entry(question).or_insert_with(survey).clone()
    }
}

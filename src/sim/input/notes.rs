//! What a run tells its user about the input.

use std::collections::BTreeMap;

use super::{Error, Origin};

const MOST_LISTED: usize = 20;

/// Each text is told once, with where it first applied and how often.
#[derive(Default)]
pub struct Notes {
    ignored: BTreeMap<String, (Origin, usize)>,
    /// The fields that would change the outcome, and are not simulated.
    unsupported: Vec<(Origin, String)>,
}

impl Notes {
    pub fn add(&mut self, origin: &Origin, text: impl Into<String>) {
        self.add_times(origin, text, 1);
    }

    pub fn add_times(&mut self, origin: &Origin, text: impl Into<String>, times: usize) {
        self.ignored.entry(text.into()).or_insert_with(|| (origin.clone(), 0)).1 += times;
    }

    pub fn unsupported(&mut self, origin: &Origin, fields: impl IntoIterator<Item = String>) {
        self.unsupported.extend(fields.into_iter().map(|it| (origin.clone(), it)));
    }

    /// An error lists all that is unsupported, unless the user has allowed that.
    pub fn finish(mut self, allows_unsupported: bool) -> Result<Vec<String>, Error> {
        let unsupported = std::mem::take(&mut self.unsupported);
        if !allows_unsupported && !unsupported.is_empty() {
            let shown = unsupported.iter().take(MOST_LISTED);
            let mut lines = Vec::from_iter(shown.map(|(origin, field)| origin.at(field)));
            let rest = unsupported.len() - lines.len();
            lines.extend((rest > 0).then(|| format!("and {rest} more")));
            return Err(Error(format!(
                "the simulator does not support these, and ignores them only with --allow-unsupported: {}",
                lines.join("; ")
            )));
        }
        for (origin, field) in unsupported {
            self.add(&origin, format!("ignoring {field}, so Kueue may decide otherwise"));
        }
        let notes = self.ignored.into_iter().map(|(text, (origin, count))| match count {
            1 => origin.note(&text),
            _ => origin.note(&format!("{text} (and {} more like it)", count - 1)),
        });
        Ok(notes.collect())
    }
}

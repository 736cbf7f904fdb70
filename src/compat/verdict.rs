//! The outcomes of the image check.

use serde::{Serialize, Serializer};

use super::RuleReport;

/// From best to worst: the verdict on several checks is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Compatible,
    /// There is a sign that the image will not run, but no proof.
    Doubtful,
    Unknown,
    Incompatible,
}

/// Clients know three values of `verdict`, so a doubt is a field of its own beside Compatible.
impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Fields {
            verdict: String,
            #[serde(skip_serializing_if = "std::ops::Not::not")]
            doubtful: bool,
        }
        let doubtful = *self == Self::Doubtful;
        let verdict = format!("{:?}", if doubtful { Self::Compatible } else { *self });
        Fields { verdict, doubtful }.serialize(serializer)
    }
}

/// The result of checking one of an image's requirements on one node.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CheckResult {
    /// `platform`, `artifact`, `config`, `cpu`, `cuda`, or where a spec comes from.
    pub subject: String,
    #[serde(flatten)]
    pub verdict: Verdict,
    /// Continues a sentence that starts with the image's name.
    pub detail: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<RuleReport>,
}

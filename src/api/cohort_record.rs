//! `status.cohort` of a Workload, which only the embedded admitter writes.
//!
//! Our CRDs have always kept unknown fields of a status, so it needs no newer ones.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::CohortRecord;

const FIELD: &str = "cohort";

/// One that cannot be read is simply replaced.
pub(super) fn decode(status: &Value) -> Option<CohortRecord> {
    CohortRecord::deserialize(status.get(FIELD)?).ok()
}

/// Sets or drops the record in a server-side apply of a Workload's status.
pub fn set(apply: &mut Value, record: Option<&CohortRecord>) {
    if let Some(status) = apply["status"].as_object_mut() {
        status.remove(FIELD);
        status.extend(record.map(|it| (FIELD.into(), json!(it))));
    }
}

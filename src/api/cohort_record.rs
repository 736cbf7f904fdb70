//! `status.cohort` of a Workload, which only the embedded admitter writes.
//!
//! Our CRDs keep unknown fields of a status, so their schema need not list it.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::CohortRecord;

const FIELD: &str = "cohort";

/// An unreadable record counts as none, and so gets overwritten.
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

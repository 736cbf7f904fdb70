//! Cohort objects, and the fields of queues that are for fair sharing.
//!
//! The embedded admitter's CRDs define none of these.

use std::collections::BTreeSet;

use kube::{ResourceExt, api::DynamicObject};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

use super::{ResourceGroupSpec, UnsupportedSettings};
use crate::{
    api::{Decoded, OtherFields, decode_at, section, unsupported},
    model::{Amounts, Cohort, Quantity, Weight},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct CohortSpec {
    /// It is `parent` in v1alpha1.
    #[serde(alias = "parent")]
    parent_name: Option<String>,
    resource_groups: Vec<ResourceGroupSpec>,
    #[serde(flatten)]
    other: OtherFields,
}

pub fn decode_cohort(object: &DynamicObject) -> Decoded<Cohort> {
    let mut spec: CohortSpec = section(object, "spec")?;
    let mut lacking = UnsupportedSettings(BTreeSet::new());
    let weight = lacking.weight(&mut spec.other)?;
    lacking.0.extend(unsupported("spec", &spec.other));
    Ok(Cohort {
        name: object.name_any(),
        parent: spec.parent_name.filter(|it| !it.is_empty()),
        groups: lacking.resource_groups(spec.resource_groups),
        weight,
        unsupported: lacking.0.into_iter().collect(),
    })
}

#[derive(Default, Deserialize)]
struct FairSharing {
    weight: Option<Weight>,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AdmissionScope {
    admission_mode: Option<String>,
    #[serde(flatten)]
    other: OtherFields,
}

impl<'de> Deserialize<'de> for Weight {
    /// A weight may be as small as a billionth, and a [`Quantity`] keeps only thousandths.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let rounded = Quantity::deserialize(&value).map_err(D::Error::custom)?.approximately();
        let text = value.as_str().map(|it| it.replace('u', "e-6").replace('n', "e-9"));
        let exact = value.as_f64().or_else(|| text?.parse().ok());
        Ok(Self(exact.map_or(rounded, |it| it.min(rounded))))
    }
}

/// Takes a field out of a spec's other fields.
fn take<T: serde::de::DeserializeOwned + Default>(
    fields: &mut OtherFields,
    name: &str,
) -> Decoded<T> {
    let value = fields.remove(name).unwrap_or_default();
    decode_at(&format!("spec.{name}"), &value).map(Option::unwrap_or_default)
}

impl UnsupportedSettings {
    /// Takes `fairSharing` out of `fields`. Kueue's default weight needs no support.
    pub(super) fn weight(&mut self, fields: &mut OtherFields) -> Decoded<Weight> {
        let spec: FairSharing = take(fields, "fairSharing")?;
        let weight = spec.weight.unwrap_or_default();
        self.0.extend(unsupported("spec.fairSharing", &spec.other));
        self.0.extend((weight != Weight::default()).then(|| "spec.fairSharing".into()));
        Ok(weight)
    }

    /// Takes `admissionScope` out of `fields`.
    pub(super) fn orders_by_usage(&mut self, fields: &mut OtherFields) -> Decoded<bool> {
        let spec: AdmissionScope = take(fields, "admissionScope")?;
        let known = [("NoAdmissionFairSharing", false), ("UsageBasedAdmissionFairSharing", true)];
        let by_usage = self.choice("admissionScope.admissionMode", &spec.admission_mode, &known);
        self.0.extend(unsupported("spec.admissionScope", &spec.other));
        self.0.extend(by_usage.then(|| "spec.admissionScope".into()));
        Ok(by_usage)
    }
}

/// What Kueue has recorded of a LocalQueue's past usage. A faulty status must not hide the queue.
pub(super) fn consumed(local_queue: &DynamicObject) -> Amounts {
    let status = &local_queue.data["status"]["fairSharing"]["admissionFairSharingStatus"];
    Amounts::deserialize(&status["consumedResources"]).unwrap_or_default()
}

//! What Kueue charges for a pod, which its configuration can make differ from what the pod requests.

use std::collections::BTreeMap;

use super::{
    Amounts, Cluster, ClusterQueue, DeviceClaim, Quantity, ResourceSettings, Template, add_to,
    namespaced,
};

/// Why a pod has no known charge. Only its devices can cause that.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ChargeError {
    /// Kueue never admits it, whatever the quota.
    #[error("{0}")]
    Inadmissible(String),
    /// Kueue may know more.
    #[error("{0}")]
    Unknown(String),
}

/// Transformations multiply two amounts in thousandths by a factor in billionths.
const PRODUCTS_PER_MILLI: i128 = 10_i128.pow(12);

impl Cluster {
    /// What `queue` charges for `count` pods, and for the pods themselves if it covers `pods`.
    pub fn demand(
        &self,
        queue: &ClusterQueue,
        namespace: &str,
        template: &Template,
        count: i32,
    ) -> Result<Amounts, ChargeError> {
        let mut demand = self.charged_requests(namespace, template)?;
        if queue.covers("pods") {
            demand.insert("pods".into(), Quantity::units(1));
        }
        let ignores = self.kueue.resources().is_some_and(|it| it.ignores_undeclared);
        demand.retain(|name, amount| queue.covers(name) || (*amount > Quantity::ZERO && !ignores));
        demand.values_mut().for_each(|amount| *amount = amount.times(count));
        Ok(demand)
    }

    /// What Kueue counts for one pod in any queue. Without its configuration, the pod's requests.
    pub fn charged_requests(
        &self,
        namespace: &str,
        template: &Template,
    ) -> Result<Amounts, ChargeError> {
        let requests = template.requests();
        let Some(settings) = self.kueue.resources() else { return Ok(requests) };
        let mut charged = settings.apply(&requests);
        // A Kueue that serves only v1beta1 ignores claims, unless it has been set up for them.
        let knows_dra = !self.kueue.is_old || !settings.device_classes.is_empty();
        if knows_dra && self.kueue.is_enabled("KueueDRAIntegration", true) {
            let backed = self.backed_by_devices(settings, &requests)?;
            charged.retain(|name, _| backed.iter().all(|it| it.0 != name));
            for (requested, counted) in backed {
                add_to(&mut charged, &Amounts::from([(counted.clone(), requests[requested])]));
            }
            for claim in &template.resource_claims {
                add_to(&mut charged, &self.claimed_devices(settings, namespace, claim)?);
            }
        } else if knows_dra
            && !template.resource_claims.is_empty()
            && self.kueue.is_enabled("KueueDRARejectWorkloadsWhenDRADisabled", true)
        {
            let why = "It claims devices, and Kueue's feature gate KueueDRAIntegration is off";
            return Err(ChargeError::Inadmissible(why.into()));
        }
        Ok(charged)
    }

    /// Each extended resource that a DeviceClass provides, with the name that it is charged under.
    fn backed_by_devices<'a>(
        &self,
        settings: &'a ResourceSettings,
        requests: &'a Amounts,
    ) -> Result<Vec<(&'a String, &'a String)>, ChargeError> {
        let mut backed = Vec::new();
        if !self.kueue.is_enabled("KueueDRAIntegrationExtendedResource", true) {
            return Ok(backed);
        }
        for (name, _) in requests.iter().filter(|(_, amount)| **amount > Quantity::ZERO) {
            let classes = self.device_classes.iter().filter(|(_, provided)| *provided == name);
            let mut mappings = classes.map(|(class, _)| settings.device_classes.get(class));
            let Some(mapping) = mappings.next() else { continue };
            if mappings.any(|other| other != mapping) {
                return Err(ChargeError::Unknown(format!(
                    "Several DeviceClasses provide {name}, and Kueue charges them differently"
                )));
            }
            if mapping.is_some_and(|it| it.has_sources) {
                return Err(ChargeError::Inadmissible(format!(
                    "Kueue charges the devices behind {name} by their size, which needs a ResourceClaimTemplate"
                )));
            }
            backed.push((name, mapping.map_or(name, |it| &it.resource)));
        }
        Ok(backed)
    }

    fn claimed_devices(
        &self,
        settings: &ResourceSettings,
        namespace: &str,
        claim: &serde_json::Value,
    ) -> Result<Amounts, ChargeError> {
        use ChargeError::{Inadmissible, Unknown};
        let Some(name) = claim["resourceClaimTemplateName"].as_str() else {
            let why = "It names a ResourceClaim, and Kueue admits only ResourceClaimTemplates";
            return Err(Inadmissible(why.into()));
        };
        let requests = self.dra.requests(&DeviceClaim::Template(namespaced(namespace, name)));
        let missing = || Unknown(format!("ResourceClaimTemplate {name} was not found"));
        let mut devices = Amounts::new();
        for request in requests.ok_or_else(missing)? {
            let (Some(count), [class]) = (request.exact_count, &request.classes[..]) else {
                return Err(Inadmissible(format!(
                    "ResourceClaimTemplate {name} uses firstAvailable, adminAccess or allocationMode All, which Kueue does not admit"
                )));
            };
            let mapping = settings.device_classes.get(class).ok_or_else(|| {
                Inadmissible(format!("DeviceClass {class} is not in Kueue's deviceClassMappings"))
            })?;
            if mapping.has_sources {
                return Err(Unknown(format!(
                    "Kueue charges DeviceClass {class} by its devices' counters or capacity, which Tollgate does not read"
                )));
            }
            let amount = Quantity::units(count.into());
            add_to(&mut devices, &Amounts::from([(mapping.resource.clone(), amount)]));
        }
        Ok(devices)
    }
}

impl ResourceSettings {
    /// Excludes, then transforms, then rounds up: CPU to thousandths, and all else to whole units.
    fn apply(&self, requests: &Amounts) -> Amounts {
        let mut inputs = requests.clone();
        inputs.retain(|name, _| !self.excluded_prefixes.iter().any(|it| name.starts_with(it)));
        let mut charged = inputs.clone();
        // Each sum has a zero beside it that carries the notation.
        let mut outputs: BTreeMap<&String, (i128, Quantity)> = BTreeMap::new();
        for (name, &input) in &inputs {
            let Some(rule) = self.transformations.get(name) else { continue };
            if rule.replaces {
                charged.remove(name);
            }
            let multiplier = rule.multiply_by.as_ref().and_then(|it| inputs.get(it));
            let scaled = input.millis().saturating_mul(multiplier.map_or(1000, |it| it.millis()));
            for (output, factor) in &rule.outputs {
                let (sum, zero) = outputs.entry(output).or_default();
                let product = scaled.saturating_mul(factor.millionfold.millis());
                *sum = sum.saturating_add(if factor.is_negative { -product } else { product });
                *zero = *zero + (input + factor.millionfold).times(0);
            }
        }
        // Negative outputs cancel other outputs, and never a request.
        for (name, (sum, zero)) in outputs {
            let amount = zero.with_millis(round_up(sum, PRODUCTS_PER_MILLI));
            add_to(&mut charged, &Amounts::from([(name.clone(), amount)]));
        }
        for (_, amount) in charged.iter_mut().filter(|(name, _)| *name != "cpu") {
            *amount = amount.with_millis(round_up(amount.millis(), 1000) * 1000);
        }
        charged
    }
}

/// How many steps cover `amount`.
fn round_up(amount: i128, step: i128) -> i128 {
    amount.saturating_add(step - 1) / step
}

//! Admission fair sharing: what a LocalQueue has used, with older use counting for less.

use jiff::{SignedDuration, Timestamp};

use crate::model::{AdmissionFairSharing, LocalQueue, Quantity};

/// All resources are added up by their weights, which is all that the order depends on.
#[derive(Clone)]
pub struct PastUsage {
    settings: AdmissionFairSharing,
    weight: f64,
    consumed: f64,
    /// What its Workloads hold now.
    held: f64,
    now: Timestamp,
    sampled: Timestamp,
}

impl PastUsage {
    /// Its clock starts at the epoch, as a simulation's does.
    pub fn new(queue: &LocalQueue, settings: &AdmissionFairSharing) -> Self {
        let (settings, weight, now) = (settings.clone(), queue.weight.0, Timestamp::UNIX_EPOCH);
        let mut usage = Self { settings, weight, consumed: 0.0, held: 0.0, now, sampled: now };
        usage.consumed = usage.total(queue.consumed.iter().map(|(name, it)| (name, *it)));
        usage
    }

    /// The lowest is served first.
    pub fn value(&self) -> f64 {
        if self.weight > 0.0 { self.consumed / self.weight } else { f64::INFINITY }
    }

    fn total<'a>(&self, amounts: impl Iterator<Item = (&'a String, Quantity)>) -> f64 {
        let weight = |name| self.settings.resource_weights.get(name).unwrap_or(&1.0);
        amounts.map(|(name, amount)| weight(name) * amount.approximately()).sum()
    }

    /// How much a sample that covers this time counts for.
    fn rate(&self, time: SignedDuration) -> f64 {
        let half_life = self.settings.usage_half_life;
        if half_life.is_zero() { 0.0 } else { 1.0 - 0.5_f64.powf(time.div_duration_f64(half_life)) }
    }

    fn sample(&mut self, time: SignedDuration) {
        self.consumed += (self.held - self.consumed) * self.rate(time);
        self.sampled += time;
    }

    /// Takes the samples that have fallen due.
    pub fn advance(&mut self, now: Timestamp) {
        let passed = now.duration_since(self.sampled).as_millis();
        let interval = self.settings.usage_sampling_interval.as_millis().max(1);
        self.sample(SignedDuration::from_millis((passed - passed % interval) as i64));
        self.now = now;
    }

    /// `sign` is -1 for quota that is given back.
    pub fn hold<'a>(&mut self, amounts: impl Iterator<Item = (&'a String, Quantity)>, sign: f64) {
        self.held += sign * self.total(amounts);
    }

    /// Each admission costs one sample's worth at once, so that a burst cannot outrun the samples.
    pub fn note_admission<'a>(&mut self, amounts: impl Iterator<Item = (&'a String, Quantity)>) {
        self.sample(self.now.duration_since(self.sampled));
        let requested = self.total(amounts.filter(|it| it.0 != "pods"));
        self.consumed += requested * self.rate(self.settings.usage_sampling_interval);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Weight, fixtures::*};

    #[test]
    fn usage_is_sampled_at_intervals_and_halves_in_its_half_life() {
        let settings = AdmissionFairSharing {
            usage_half_life: SignedDuration::from_secs(100),
            usage_sampling_interval: SignedDuration::from_secs(100),
            resource_weights: [("gpu".into(), 4.0)].into(),
        };
        let (weight, consumed) = (Weight(2.0), amounts("cpu=8 gpu=2"));
        let mut usage =
            PastUsage::new(&LocalQueue { weight, consumed, ..Default::default() }, &settings);
        let seen = [99, 100, 350].map(|second| {
            usage.advance(at(second));
            usage.value()
        });
        assert_eq!(seen, [8.0, 4.0, 1.0]);
        usage.hold([(&"cpu".into(), quantity("6"))].into_iter(), 1.0);
        usage.advance(at(400));
        assert_eq!(usage.value(), 2.0);
    }
}

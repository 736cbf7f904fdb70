//! An amount over time, as its peak in each of a fixed number of periods.

use crate::sim::Time;

pub const PERIODS: usize = 240;
const HOUR: f64 = 3_600_000.0;

/// The starts and ends of `spans` in order of time, each with what it is about and a sign.
pub fn changes<T: Copy>(
    spans: impl Iterator<Item = (T, Time, Option<Time>)>,
) -> impl Iterator<Item = (Time, T, f64)> {
    let mut all = Vec::new();
    for (subject, from, to) in spans.filter(|it| Some(it.1) != it.2) {
        all.push((from, subject, 1_i8));
        all.extend(to.map(|it| (it, subject, -1)));
    }
    all.sort_unstable_by_key(|it| it.0);
    all.into_iter().map(|(time, subject, sign)| (time, subject, sign.into()))
}

/// An amount that changes in steps, and its sum over time.
#[derive(Clone, Copy, Default)]
pub struct Integral {
    pub level: f64,
    since: Time,
    area: f64,
}

impl Integral {
    /// Times must not go back.
    pub fn set(&mut self, time: Time, level: f64) {
        *self = Self { level, since: time, area: self.area_at(time) };
    }

    fn area_at(&self, time: Time) -> f64 {
        self.area + self.level * time.saturating_sub(self.since) as f64
    }

    pub fn hours(&self, time: Time) -> f64 {
        self.area_at(time) / HOUR
    }
}

#[derive(Clone, Default)]
pub struct Curve {
    end: Time,
    amount: Integral,
    /// Up to the last step. It stays empty for an amount that is always zero.
    peaks: Vec<f64>,
}

impl Curve {
    pub fn until(end: Time) -> Self {
        Self { end, ..Self::default() }
    }

    pub fn level(&self) -> f64 {
        self.amount.level
    }

    fn period(&self, time: Time) -> usize {
        (u128::from(time) * PERIODS as u128 / u128::from(self.end.max(1))) as usize
    }

    /// Steps must come in order of time. A level that lasts no time is no peak.
    pub fn step(&mut self, time: Time, change: f64) {
        let (time, Integral { level, since, .. }) = (time.min(self.end), self.amount);
        if time > since {
            let last = self.period(time).saturating_sub(1).max(self.period(time - 1));
            let first = self.period(since);
            self.peaks.resize(PERIODS, 0.0);
            self.peaks[first..=last].iter_mut().for_each(|it| *it = it.max(level));
        }
        self.amount.set(time, level + change);
    }

    pub fn peaks(&self) -> impl Iterator<Item = f64> {
        let Integral { level, since, .. } = self.amount;
        (0..PERIODS).map(move |period| {
            let lasting = if period >= self.period(since) { level } else { 0.0 };
            self.peaks.get(period).map_or(lasting, |it| it.max(lasting)).max(0.0)
        })
    }

    pub fn peak(&self) -> f64 {
        self.peaks().fold(0.0, f64::max)
    }

    pub fn hours(&self) -> f64 {
        self.amount.hours(self.end)
    }

    pub fn mean(&self) -> f64 {
        self.amount.area_at(self.end) / self.end.max(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mean_is_exact_and_a_brief_peak_is_kept() {
        let mut curve = Curve::until(1000);
        let spans = [(2.0, 333, None), (1000.0, 1, Some(2)), (5000.0, 7, Some(7))];
        changes(spans.into_iter()).for_each(|(time, amount, sign)| curve.step(time, amount * sign));
        assert!((curve.mean() - (1.0 + 2.0 * 0.667)).abs() < 1e-9);
        let peaks = Vec::from_iter(curve.peaks());
        assert_eq!(
            [peaks[0], peaks[1], peaks[78], peaks[79], peaks[239]],
            [1000.0, 0.0, 0.0, 2.0, 2.0]
        );
    }
}

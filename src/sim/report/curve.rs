//! An amount over time, as its mean in each of a fixed number of periods.

use crate::sim::Time;

const PERIODS: usize = 240;

#[derive(Clone)]
pub struct Curve {
    end: Time,
    /// The change of the mean from each period to the next.
    steps: Vec<f64>,
}

impl Curve {
    pub fn until(end: Time) -> Self {
        Self { end, steps: vec![0.0; PERIODS + 2] }
    }

    /// `to` is `None` for to the end.
    pub fn add(&mut self, from: Time, to: Option<Time>, amount: f64) {
        self.step(from, amount);
        to.into_iter().for_each(|it| self.step(it, -amount));
    }

    fn step(&mut self, time: Time, amount: f64) {
        let place = time.min(self.end) as f64 * PERIODS as f64 / self.end.max(1) as f64;
        self.steps[place as usize] += amount * (1.0 - place.fract());
        self.steps[place as usize + 1] += amount * place.fract();
    }

    pub fn values(&self) -> impl ExactSizeIterator<Item = f64> {
        let mut level = 0.0;
        self.steps[..PERIODS].iter().map(move |step| {
            level += step;
            level.max(0.0)
        })
    }

    pub fn mean(&self) -> f64 {
        self.values().sum::<f64>() / PERIODS as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mean_is_exact_wherever_the_periods_fall() {
        let mut curve = Curve::until(1000);
        curve.add(1, Some(2), 1000.0);
        curve.add(333, None, 2.0);
        assert!((curve.mean() - (1.0 + 2.0 * 0.667)).abs() < 1e-9);
    }
}

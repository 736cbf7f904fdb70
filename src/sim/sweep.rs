//! Finds the least number of nodes, or the least quota, with which jobs wait no longer than a target.

use std::{fmt, str::FromStr};

use super::{
    Scenario, Time,
    input::{Variable, duration},
    report::{Seconds, jobs::JobStats, tables::span},
};
use crate::model::Quantity;

/// What a sweep changes, and the values that it may take: `node/gpu=4..64`, or with a step `…:4`.
#[derive(Clone, Debug)]
pub struct Sweep {
    pub variable: Variable,
    least: Quantity,
    most: Quantity,
    step: Quantity,
    /// How many steps there are from the least to the most. The last may be a short one.
    pub steps: u32,
}

impl FromStr for Sweep {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "expected a range, as in node/NAME=4..64 or quota/QUEUE/FLAVOR/RESOURCE=0..64:8";
        let (variable, range) = text.split_once('=').ok_or(form)?;
        let (least, rest) = range.split_once("..").ok_or(form)?;
        let (most, step) = rest.split_once(':').map_or((rest, None), |it| (it.0, Some(it.1)));
        // For bytes, the step is one of the unit in which the range ends.
        let unit =
            format!("1{}", most.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.'));
        let step = step.unwrap_or(if unit.ends_with('i') { &unit } else { "1" });
        let parse = |it: &str| it.trim().parse::<Quantity>().map_err(|it| it.to_string());
        let (variable, least, most, step) =
            (variable.parse()?, parse(least)?, parse(most)?, parse(step)?);
        let is_whole = |it: Quantity| it.millis() % 1000 == 0;
        if matches!(variable, Variable::Nodes(_)) && ![least, most, step].into_iter().all(is_whole)
        {
            return Err("nodes come in whole numbers".into());
        }
        let steps = ((most - least + step).millis() - 1)
            .checked_div(step.millis())
            .filter(|_| least <= most);
        let steps = steps.and_then(|it| i32::try_from(it).ok()?.try_into().ok());
        let steps =
            steps.ok_or("the range must go upwards, in at most two billion steps above zero")?;
        Ok(Self { variable, least, most, step, steps })
    }
}

/// The longest that a part of the jobs may wait: `p90=10m`.
#[derive(Clone, Copy, Debug)]
pub struct Target {
    percentile: &'static str,
    longest: Time,
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let form = "expected p50, p90, p99 or max, and a duration, as in p90=10m";
        let (name, longest) = text.split_once('=').ok_or(form)?;
        let percentile =
            ["p50", "p90", "p99", "max"].into_iter().find(|it| it.eq_ignore_ascii_case(name));
        Ok(Self { percentile: percentile.ok_or(form)?, longest: duration(longest)? })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {} wait of {}", self.percentile, span(Seconds(self.longest)))
    }
}

impl Target {
    /// `None` if it falls on a job that has not started.
    pub fn measure(self, jobs: &JobStats) -> Option<Seconds> {
        let waits = jobs.wait?;
        match self.percentile {
            "p50" => waits.p50,
            "p90" => waits.p90,
            "p99" => waits.p99,
            _ => waits.max,
        }
    }

    pub fn is_met_by(self, jobs: &JobStats) -> bool {
        self.measure(jobs).is_some_and(|it| it.0 <= self.longest)
    }
}

/// The value of each sweep at one step of the first. The others keep pace with it, rounded up.
pub fn values(sweeps: &[Sweep], step: u32) -> Vec<(Variable, Quantity)> {
    let value = |sweep: &Sweep| {
        let own =
            (u64::from(step) * u64::from(sweep.steps)).div_ceil(sweeps[0].steps.max(1).into());
        (sweep.variable.clone(), sweep.most.min(sweep.least + sweep.step.times(own as i32)))
    };
    sweeps.iter().map(value).collect()
}

pub fn scenario_at(base: &Scenario, sweeps: &[Sweep], step: u32) -> Scenario {
    Scenario { overrides: values(sweeps, step), ..base.clone() }
}

/// The step from 0 to `last` that `meets` the target while the one below does not, by bisection.
/// `None` if even the last does not.
pub fn least<E>(
    last: u32,
    mut meets: impl FnMut(u32) -> Result<bool, E>,
) -> Result<Option<u32>, E> {
    if !meets(last)? {
        return Ok(None);
    }
    let (mut low, mut high) = (0, last);
    while low < high {
        let middle = low.midpoint(high);
        (low, high) = if meets(middle)? { (low, middle) } else { (middle + 1, high) };
    }
    Ok(Some(high))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_step_is_found_and_the_one_below_has_been_tried() {
        for (first_good, expected) in
            [(0, Some(0)), (1, Some(1)), (37, Some(37)), (100, Some(100)), (101, None)]
        {
            let mut tried = Vec::new();
            let found = least::<()>(100, |step| {
                tried.push(step);
                Ok(step >= first_good)
            });
            assert_eq!(found, Ok(expected));
            assert!(tried.len() <= 8 && (first_good == 0 || tried.contains(&(first_good - 1))));
        }
    }

    #[test]
    fn further_sweeps_keep_pace_with_the_first() {
        let sweeps =
            ["node/a=2..10", "quota/q/f/nvidia.com/gpu=16..80:8", "quota/q/f/memory=0..4Gi"];
        let sweeps = sweeps.map(|it| it.parse::<Sweep>().unwrap());
        let found =
            Vec::from_iter(values(&sweeps, 3).iter().map(|(name, it)| format!("{name}={it}")));
        assert_eq!(found, ["node/a=5", "quota/q/f/nvidia.com/gpu=40", "quota/q/f/memory=2Gi"]);
        let uneven = ["node/a=1..4:2".parse::<Sweep>().unwrap()];
        assert_eq!(values(&uneven, uneven[0].steps)[0].1, Quantity::units(4));
        for faulty in ["node/a", "node/a=9..1", "node/a=1..9:0", "node/a=1..9:0.5", "pods/a=1..2"] {
            assert!(faulty.parse::<Sweep>().is_err(), "{faulty}");
        }
    }
}

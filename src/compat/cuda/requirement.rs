//! The expressions in `NVIDIA_REQUIRE_*`, as libnvidia-container reads them.
//!
//! Spaces separate alternatives, and commas the terms of one. Evaluation stops as soon as it can,
//! so a bad term matters only if it is reached.

use std::cmp::Ordering;

use crate::model::{Gpu, Version, VersionRange, gpu::Brand};

/// Over seven times the longest that NVIDIA's images have.
pub const MOST_BYTES: usize = 16 << 10;

const CONSUMER_BRANDS: [&str; 4] = ["geforce", "geforcertx", "titan", "titanrtx"];
#[rustfmt::skip]
const PROFESSIONAL_BRANDS: [&str; 13] = [
    "unknown", "tesla", "nvidia", "quadro", "quadrortx", "nvidiartx", "nvs", "grid", "vapps", "vpc",
    "vcs", "vws", "cloudgaming",
];

/// How a fact may compare with a term's value for the term to hold.
type Accepted = &'static [Ordering];

#[derive(Debug)]
enum Term {
    Cuda(Accepted, Version),
    Driver(Accepted, Version),
    Capability(Accepted, Version),
    Brand { is_equal: bool, name: String },
    Invalid(String),
}

#[derive(Debug)]
pub struct Requirement(Vec<Vec<Term>>);

impl Term {
    fn parse(text: &str) -> Option<Self> {
        use Ordering::{Equal, Greater, Less};
        let is_operator = |it: char| "<>=!".contains(it);
        let (name, rest) = text.split_at(text.find(is_operator)?);
        let (operator, value) = rest.split_at(rest.find(|it| !is_operator(it))?);
        let accepted: Accepted = match operator {
            "=" => &[Equal],
            "!=" | "!" => &[Less, Greater],
            "<" => &[Less],
            "<=" => &[Less, Equal],
            ">" => &[Greater],
            ">=" => &[Greater, Equal],
            _ => return None,
        };
        match (name.to_ascii_lowercase().as_str(), operator) {
            ("cuda", _) => Some(Self::Cuda(accepted, Version::parse(value)?)),
            ("driver", _) => Some(Self::Driver(accepted, Version::parse(value)?)),
            ("arch", _) => Some(Self::Capability(accepted, Version::parse(value)?)),
            ("brand", "=" | "!=" | "!") => {
                Some(Self::Brand { is_equal: operator == "=", name: value.to_ascii_lowercase() })
            }
            _ => None,
        }
    }

    fn may_hold(&self, gpu: &Gpu, brand: &str) -> Result<bool, &str> {
        let compares = |fact: Option<VersionRange>, accepted: Accepted, value: &Version| {
            fact.is_none_or(|fact| {
                let possible = fact.lowest.cmp(value)..=fact.highest.cmp(value);
                accepted.iter().any(|it| possible.contains(it))
            })
        };
        match self {
            Self::Cuda(accepted, value) => Ok(compares(gpu.cuda, accepted, value)),
            Self::Driver(accepted, value) => Ok(compares(gpu.driver, accepted, value)),
            Self::Capability(accepted, value) => Ok(compares(gpu.capability, accepted, value)),
            Self::Brand { is_equal, name } => Ok((name == brand) == *is_equal),
            Self::Invalid(why) => Err(why),
        }
    }
}

impl Requirement {
    pub fn parse(text: &str) -> Self {
        if text.len() > MOST_BYTES {
            let why = format!("it is longer than {} KiB", MOST_BYTES >> 10);
            return Self(vec![vec![Term::Invalid(why)]]);
        }
        let term = |text: &str| {
            let invalid = || Term::Invalid(format!("{:?} is not a term", format!("{text:.40}")));
            Term::parse(text).unwrap_or_else(invalid)
        };
        let terms = |text: &str| text.split(',').filter(|it| !it.is_empty()).map(term).collect();
        Self(text.split(' ').filter(|it| !it.is_empty()).map(terms).collect())
    }

    /// The value of its first `cuda>=` term.
    pub fn least_cuda(&self) -> Option<Version> {
        self.0.iter().flatten().find_map(|term| match term {
            Term::Cuda([Ordering::Greater, Ordering::Equal], version) => Some(*version),
            _ => None,
        })
    }

    /// False only if it fails whatever the facts are that the node leaves open.
    pub fn may_hold(&self, gpu: &Gpu) -> Result<bool, &str> {
        let brands: &[&[&str]] = match gpu.brand {
            Brand::GeForce => &[&CONSUMER_BRANDS[..2]],
            Brand::Titan => &[&CONSUMER_BRANDS[2..]],
            Brand::Professional => &[&PROFESSIONAL_BRANDS],
            Brand::Unstated => &[&PROFESSIONAL_BRANDS, &CONSUMER_BRANDS],
        };
        let mut outcome = Ok(false);
        for brand in brands.iter().copied().flatten() {
            match self.evaluate(gpu, brand) {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                invalid => outcome = invalid,
            }
        }
        outcome
    }

    fn evaluate(&self, gpu: &Gpu, brand: &str) -> Result<bool, &str> {
        for terms in &self.0 {
            let mut outcomes = terms.iter().map(|it| it.may_hold(gpu, brand));
            if outcomes.find(|it| *it != Ok(true)).unwrap_or(Ok(true))? {
                return Ok(true);
            }
        }
        Ok(self.0.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expressions_follow_libnvidia_containers_grammar() {
        let gpu = Gpu {
            driver: VersionRange::parse("535.104.05"),
            capability: VersionRange::parse("8.6"),
            brand: Brand::GeForce,
            cuda: None,
        };
        for (text, expected) in [
            ("", Some(true)),
            ("CUDA>=12.2", Some(true)),
            ("cuda>=12.10", Some(false)),
            ("driver>=535,driver<536", Some(true)),
            ("driver=535", Some(false)),
            ("driver<=535", Some(false)),
            ("driver=535.104.5", Some(true)),
            ("driver!535", Some(true)),
            ("cuda>=13  ,brand=GeForce,,driver>=535", Some(true)),
            ("cuda>=13 brand=tesla,driver>=535", Some(false)),
            ("brand!=geforce,brand!=geforcertx", Some(false)),
            ("arch>=8.0,arch<9", Some(true)),
            ("cuda>=12 nonsense", Some(true)),
            ("cuda>=13,nonsense", Some(false)),
            ("cuda>=13 nonsense", None),
            ("cuda==12.2", None),
            ("cuda>=", None),
            ("cuda>=12.x", None),
            ("brand>tesla", None),
            ("cuda >= 9.0", None),
            (&"cuda>=1 ".repeat(3000), None),
        ] {
            let found = Requirement::parse(text).may_hold(&gpu.completed()).ok();
            assert_eq!(found, expected, "{text:.40}");
        }
    }

    #[test]
    fn a_fact_that_is_not_known_fails_no_term() {
        let branch = Gpu { driver: VersionRange::parse("535"), ..Gpu::default() };
        for (text, expected) in
            [("driver>=535.104", true), ("driver>=536", false), ("arch>=9,brand=titan", true)]
        {
            assert_eq!(Requirement::parse(text).may_hold(&branch), Ok(expected), "{text}");
        }
    }
}

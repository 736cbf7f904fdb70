//! The check of a compatibility spec against a node's features.

use super::{Check, Host, ImageChecker, Report};
use crate::compat::{MatchResult, NamedSpec, RuleReport, Verdict};

impl<'a> ImageChecker<'a> {
    pub(super) fn check_spec(&self, named: &'a NamedSpec, host: Host<'_, 'a>, report: Report<'_>) {
        let (origin, awaits_node) = (&named.origin, host.features.is_none());
        let mut conclude = |verdict, detail: &dyn Fn() -> String| {
            report(Check { subject: origin, verdict, awaits_node, detail, spec: Some(named) });
        };
        let (spec, features) = match (&named.spec, host.features) {
            (Ok(spec), Some(features)) => (spec, features),
            (Err(why), _) => {
                return conclude(Verdict::Unknown, &|| {
                    format!("has an invalid spec in {origin}: {why}")
                });
            }
            (_, None) => {
                let detail =
                    || format!("has a spec in {origin}, but no node features are published");
                return conclude(Verdict::Unknown, &detail);
            }
        };
        let outcome = spec.matches(features, &mut self.specs.borrow_mut());
        match outcome {
            Ok(true) => conclude(Verdict::Compatible, &|| format!("matches {origin}")),
            Ok(false) => {
                let detail = || format!("needs {} of {origin}", lacks(&spec.report(features)));
                conclude(Verdict::Incompatible, &detail);
            }
            Err(error) => {
                conclude(Verdict::Unknown, &|| format!("cannot be judged by {origin}: {error}"));
            }
        }
    }
}

/// The first unmet expression of each set. If that is in a `matchAny`, of each alternative.
fn lacks(rules: &[RuleReport]) -> String {
    let mut failed: Vec<_> = rules.iter().filter(|it| !it.holds).collect();
    failed.dedup_by_key(|it| it.set);
    let mismatch = |MatchResult { feature, expected, found, .. }: &MatchResult| {
        format!("{} (found: {found})", format!("{feature} {expected}").trim_end())
    };
    let describe = |rule: &RuleReport| {
        let mut unmet: Vec<_> = rule.findings.iter().filter(|it| !it.holds).collect();
        unmet.dedup_by_key(|it| it.alternative);
        if unmet.first().is_some_and(|it| it.alternative.is_none()) {
            unmet.truncate(1);
        }
        let parts: Vec<_> = unmet.into_iter().map(mismatch).collect();
        format!("{} for rule {:?}", parts.join(" or "), rule.name)
    };
    failed.into_iter().map(describe).collect::<Vec<_>>().join(", or ")
}

//! Registries that stand in for others. Nodes keep their own mirror settings where we cannot see them.

use std::str::FromStr;

use crate::compat::Reference;

use super::HostPattern;

/// `REGISTRY=HOST[:PORT][/PREFIX]`
#[derive(Clone, Debug, PartialEq)]
pub struct Mirror {
    of: String,
    host: String,
    prefix: String,
}

impl FromStr for Mirror {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let expected = "expected REGISTRY=HOST[:PORT][/PREFIX], with no scheme";
        let (of, target) = text.split_once('=').ok_or(expected)?;
        let (host, prefix) = target.split_once('/').unwrap_or((target, ""));
        let is_host =
            |it: &str| !it.contains('*') && !it.ends_with(':') && it.parse::<HostPattern>().is_ok();
        let prefix = prefix.trim_end_matches('/').into();
        let mirror = Self { of: of.to_lowercase(), host: host.to_lowercase(), prefix };
        (is_host(of) && is_host(host)).then_some(mirror).ok_or(expected)
    }
}

/// A repository on one registry.
#[derive(Debug, PartialEq)]
pub struct Location {
    pub registry: String,
    pub repository: String,
}

/// Where to ask for an image, in order: as container runtimes do, its mirrors and then its origin.
pub fn locations(reference: &Reference<'_>, mirrors: &[Mirror]) -> Vec<Location> {
    let (registry, repository) = (reference.registry.to_lowercase(), &reference.repository);
    let mirrored = mirrors.iter().filter(|it| it.of == registry).map(|mirror| Location {
        registry: mirror.host.clone(),
        repository: format!("{}/{repository}", mirror.prefix).trim_start_matches('/').into(),
    });
    let origin = Location { registry: registry.clone(), repository: repository.into() };
    mirrored.chain([origin]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mirrors_come_first_and_only_for_their_own_registry() {
        let mirrors = ["docker.io=m.example/hub/", "docker.io=n.example:5000", "quay.io=q.example"]
            .map(|it| it.parse().unwrap());
        let found = locations(&Reference::parse("busybox").unwrap(), &mirrors);
        let found = found.iter().map(|it| format!("{}/{}", it.registry, it.repository));
        let expected = ["m.example/hub", "n.example:5000", "docker.io"];
        assert_eq!(Vec::from_iter(found), expected.map(|it| format!("{it}/library/busybox")));
        for text in ["docker.io", "docker.io=https://m.example", "=m.example", "*.io=m.example"] {
            assert!(text.parse::<Mirror>().is_err(), "{text}");
        }
    }
}

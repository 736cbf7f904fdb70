//! Image names, as container runtimes read them.
//!
//! oci-spec can do this too, but with a Unicode pattern that takes megabytes and is slow to match.

use std::sync::LazyLock;

use regex::Regex;

const DOCKER_HUB: &str = "docker.io";
const LONGEST_REPOSITORY: usize = 255;
const LONGEST_TAG: usize = 128;

static GRAMMAR: LazyLock<Regex> = LazyLock::new(|| {
    let label = "[[:alnum:]]+(?:-+[[:alnum:]]+)*";
    let host = format!(r"(?:{label}(?:\.{label})*|\[[[:xdigit:]:]+\])(?::[0-9]+)?");
    let folder = r"[a-z0-9]+(?:(?:\.|__?|-+)[a-z0-9]+)*";
    let name = format!("(?:{host}/)?{folder}(?:/{folder})*");
    let (tag, digest) = ("[[:word:]][[:word:].-]*", "sha(?:256|384|512):[[:xdigit:]]+");
    Regex::new(&format!("^{name}(?::{tag})?(?:@{digest})?$")).expect("the pattern is fixed")
});

#[derive(Debug, PartialEq)]
pub struct Reference<'a> {
    pub registry: &'a str,
    pub repository: String,
    /// `latest` if the name has neither a tag nor a digest.
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> Reference<'a> {
    pub fn parse(image: &'a str) -> Option<Self> {
        if !GRAMMAR.is_match(image) {
            return None;
        }
        let (rest, digest) = image.split_once('@').map_or((image, None), |it| (it.0, Some(it.1)));
        let (name, tag) = match rest.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (rest, digest.is_none().then_some("latest")),
        };
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => (DOCKER_HUB, path),
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => (DOCKER_HUB, name),
        };
        let is_official = registry == DOCKER_HUB && !path.contains('/');
        let repository = if is_official { format!("library/{path}") } else { path.into() };
        let fits = repository.len() <= LONGEST_REPOSITORY
            && tag.is_none_or(|it| it.len() <= LONGEST_TAG)
            && digest.is_none_or(has_all_its_digits);
        fits.then_some(Self { registry, repository, tag, digest })
    }
}

/// The names under which an administrator might refer to an image: as the pod has it, and in full
/// and short form, each with and without its tag.
pub fn spellings(image: &str) -> Vec<String> {
    let mut all = vec![image.to_owned()];
    if let Some(Reference { registry, repository, tag, digest }) = Reference::parse(image) {
        let mut names = vec![format!("{registry}/{repository}")];
        if registry == DOCKER_HUB {
            let short = repository.trim_start_matches("library/");
            names.extend([repository.clone(), short.into(), format!("docker.io/{short}")]);
        }
        for name in names {
            all.push(name.clone());
            all.extend(tag.map(|tag| format!("{name}:{tag}")));
            all.extend(digest.map(|digest| format!("{name}@{digest}")));
        }
    }
    all
}

fn has_all_its_digits(digest: &str) -> bool {
    let parts = digest.trim_start_matches("sha").split_once(':');
    parts.is_some_and(|(bits, digits)| bits.parse() == Ok(digits.len() * 4))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    #[test]
    fn a_short_name_and_its_full_form_have_the_same_spellings() {
        let expected = [
            "docker.io/library/busybox",
            "docker.io/library/busybox:latest",
            "library/busybox",
            "library/busybox:latest",
            "busybox",
            "busybox:latest",
            "docker.io/busybox",
            "docker.io/busybox:latest",
        ];
        for image in ["busybox", "docker.io/library/busybox:latest"] {
            assert_eq!(spellings(image)[1..], expected);
        }
    }

    #[test]
    fn a_tag_is_ascii_and_lengths_are_limited() {
        let long = |length| "a".repeat(length);
        for (image, is_valid) in [
            ("app:é".into(), false),
            (format!("app:{}", long(128)), true),
            (format!("app:{}", long(129)), false),
            (format!("example.com/{}", long(255)), true),
            (format!("example.com/{}", long(256)), false),
        ] {
            assert_eq!(Reference::parse(&image).is_some(), is_valid, "{image}");
        }
    }

    #[test]
    fn a_registry_may_be_an_ipv6_address() {
        for (image, expected) in [
            ("[2001:db8::1]/app", Some(("[2001:db8::1]", Some("latest")))),
            ("[2001:db8::1]:5000/team/app:1", Some(("[2001:db8::1]:5000", Some("1")))),
            ("[2001:db8::1]", None),
            ("[fe80::1%eth0]/app", None),
        ] {
            let found = Reference::parse(image).map(|it| (it.registry, it.tag));
            assert_eq!(found, expected, "{image}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn names_are_read_as_oci_spec_reads_them(
            host in "((localhost|(index\\.)?docker\\.io|[aA1]{1,2}([._-]{1,2}[aA])?)(:5?0)?/)?",
            path in "[a1]([._/-]{1,2}[a1]|/a|[aA]){0,2}",
            tag in "(:[aA_.-]{0,3})?",
            digest in "(@sha(1|256):f{63,64}|@sha512:[fF]{128})?",
        ) {
            let image = [host, path, tag, digest].concat();
            let theirs = image.parse::<oci_spec::distribution::Reference>().ok();
            let expected = theirs.as_ref().map(|it| Reference {
                registry: it.registry(),
                repository: it.repository().into(),
                tag: it.tag(),
                digest: it.digest(),
            });
            prop_assert_eq!(Reference::parse(&image), expected);
        }
    }
}

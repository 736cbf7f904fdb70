//! Credentials, matched to images by the kubelet's rules. A Docker config's helpers are never run.

use std::{collections::BTreeMap, fmt};

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};
use reqwest::header::HeaderValue;
use serde::Deserialize;
use wildmatch::WildMatch;

use super::mirror::Location;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Credential {
    /// `user:password`
    pair: Vec<u8>,
    identity_token: Option<String>,
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credential")
    }
}

impl Credential {
    pub fn basic(&self) -> Option<HeaderValue> {
        sensitive(format!("Basic {}", BASE64_STANDARD.encode(&self.pair)))
    }

    /// An OAuth 2 refresh token, which `az acr login` writes in place of a password.
    pub fn identity_token(&self) -> Option<&str> {
        self.identity_token.as_deref()
    }
}

pub fn sensitive(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

#[derive(Deserialize)]
#[serde(untagged)]
enum DockerConfig {
    Current {
        auths: BTreeMap<String, AuthEntry>,
    },
    /// `.dockercfg`
    Legacy(BTreeMap<String, AuthEntry>),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AuthEntry {
    username: String,
    password: String,
    auth: String,
    identitytoken: Option<String>,
}

/// Credentials by `host[:port][/path]`.
#[derive(Debug, Default)]
pub struct Keyring(Vec<(String, Credential)>);

impl Keyring {
    /// Adds a Docker config. The error never quotes it.
    pub fn add(&mut self, config: &[u8]) -> Result<(), &'static str> {
        let file =
            serde_json::from_slice(config.strip_prefix("\u{feff}".as_bytes()).unwrap_or(config));
        let (DockerConfig::Current { auths: entries } | DockerConfig::Legacy(entries)) =
            file.map_err(|_| "it is not a Docker config in JSON")?;
        for (key, entry) in entries {
            let identity_token = entry.identitytoken.filter(|it| !it.is_empty());
            let has_no_login = entry.username.is_empty() && entry.password.is_empty();
            let pair = if !entry.auth.is_empty() {
                let encoded = entry.auth.trim().trim_end_matches('=');
                BASE64_STANDARD_NO_PAD.decode(encoded).map_err(|_| "an auth field is not base64")?
            } else if has_no_login && identity_token.is_none() {
                continue;
            } else {
                format!("{}:{}", entry.username, entry.password).into()
            };
            self.0.push((normalised(&key), Credential { pair, identity_token }));
        }
        Ok(())
    }

    /// A blank login means anonymous access, which is tried anyway.
    pub(super) fn add_login(&mut self, key: &str, username: &str, password: &str) {
        if !username.is_empty() || !password.is_empty() {
            let pair = format!("{username}:{password}").into();
            self.0.push((normalised(key), Credential { pair, identity_token: None }));
        }
    }

    pub(super) fn extend(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// About how much memory it takes.
    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(|it| size_of_val(it) + it.0.len() + it.1.pair.len()).sum()
    }

    /// The most specific first, and equal keys in the order in which they were added.
    pub fn matching(&self, location: &Location) -> Vec<&Credential> {
        let mut found: Vec<_> = self.0.iter().filter(|(key, _)| matches(key, location)).collect();
        if found.is_empty() && location.registry == "docker.io" {
            found = self.0.iter().filter(|(key, _)| key == "index.docker.io").collect();
        }
        found.sort_by(|a, b| b.0.cmp(&a.0));
        found.into_iter().map(|it| &it.1).collect()
    }
}

/// `docker login` writes keys such as `https://index.docker.io/v1/`.
fn normalised(key: &str) -> String {
    let key = key.trim_start_matches("https://").trim_start_matches("http://");
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    match path.strip_prefix("v1/").or(path.strip_prefix("v2/")).unwrap_or(path) {
        "" => host.to_lowercase(),
        path => format!("{}/{path}", host.to_lowercase()),
    }
}

/// The port must be equal, a `*` stays within one label of the host, and the path is a prefix.
pub(super) fn matches(key: &str, location: &Location) -> bool {
    fn parts(authority: &str) -> (Vec<&str>, &str) {
        // The colons of an IPv6 address are inside its brackets.
        let with_port = authority.rsplit_once(':').filter(|_| !authority.ends_with(']'));
        let (host, port) = with_port.unwrap_or((authority, ""));
        (host.split('.').collect(), port)
    }
    let (authority, path) = key.split_once('/').unwrap_or((key, ""));
    let ((globs, wanted_port), (labels, port)) = (parts(authority), parts(&location.registry));
    (globs.len(), wanted_port) == (labels.len(), port)
        && globs.iter().zip(labels).all(|(glob, label)| WildMatch::new(glob).matches(label))
        && location.repository.starts_with(path)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{compat::Reference, registry::mirror::locations};

    fn found(config: &str, image: &str) -> Vec<String> {
        let mut keyring = Keyring::default();
        keyring.add(config.as_bytes()).unwrap();
        let location = &locations(&Reference::parse(image).unwrap(), &[])[0];
        let pair = |it: &Credential| String::from_utf8(it.pair.clone()).unwrap();
        keyring.matching(location).into_iter().map(pair).collect()
    }

    #[test]
    fn keys_match_as_in_the_kubelet() {
        let keys = [
            "r.example",
            "https://r.example/v2/team",
            "*.example",
            "r.example:5000",
            "https://index.docker.io/v1/",
            "*.*.cloud",
            "[2001:db8::1]",
            "[2001:db8::1]:5000",
        ];
        let auths = keys.iter().zip(0..).map(|(key, n)| (*key, json!({"username": n.to_string()})));
        let config = json!({"auths": Value::from_iter(auths)}).to_string();
        for (image, expected) in [
            ("r.example/team/app", "1: 0: 2:"),
            ("r.example/other", "0: 2:"),
            ("r.example:5000/team/app", "3:"),
            ("a.r.example/app", ""),
            ("a.b.cloud/app", "5:"),
            ("r.example.evil/app", ""),
            ("busybox", "4:"),
            ("[2001:db8::1]/app", "6:"),
            ("[2001:db8::1]:5000/app", "7:"),
        ] {
            assert_eq!(found(&config, image).join(" "), expected, "{image}");
        }
    }

    #[test]
    fn every_way_of_writing_a_credential_reads_the_same() {
        for config in [
            r#"{"auths": {"r.example": {"username": "u", "password": "p:"}}, "credsStore": "x"}"#,
            r#"{"auths": {"r.example": {"auth": "dTpwOg==", "username": "stale"}, "*.example": {}}}"#,
            "\u{feff}{\"r.example\": {\"auth\": \"dTpwOg\"}}\r\n",
        ] {
            assert_eq!(found(config, "r.example/app"), ["u:p:"], "{config}");
        }
    }

    #[test]
    fn neither_an_error_nor_debug_output_holds_the_secret() {
        let mut keyring = Keyring::default();
        let error = keyring.add(br#"{"auths": "hunter2"}"#).unwrap_err();
        assert_eq!(error, "it is not a Docker config in JSON");
        keyring.add(br#"{"auths": {"r": {"username": "u", "password": "hunter2"}}}"#).unwrap();
        assert_eq!(format!("{keyring:?}"), r#"Keyring([("r", Credential)])"#);
    }
}

//! Which hosts Tollgate may contact. Tenants choose the host when they name an image.

use std::{net::IpAddr, str::FromStr};

use url::{Host, Url};

use super::Error;

/// `HOST`, `HOST:PORT`, or `*.DOMAIN` for any host below a domain.
#[derive(Clone, Debug, PartialEq)]
pub struct HostPattern(String);

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let host = text.strip_prefix("*.").unwrap_or(text);
        if host.contains(['/', '@', '*', '?', '#'])
            || Url::parse(&format!("https://{host}")).is_err()
        {
            return Err("expected HOST, HOST:PORT or *.DOMAIN, with no scheme or path".into());
        }
        Ok(Self(text.to_lowercase()))
    }
}

impl std::fmt::Display for HostPattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl HostPattern {
    fn names(&self, url: &Url) -> bool {
        let with_port = || Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?));
        self.0 == authority(url) || Some(&self.0) == with_port().as_ref()
    }

    fn covers(&self, url: &Url) -> bool {
        // Docker Hub's images are named after one host and served from others below it.
        let suffix =
            if self.0 == "docker.io" { Some(".docker.io") } else { self.0.strip_prefix('*') };
        self.names(url) || suffix.is_some_and(|it| authority(url).ends_with(it))
    }
}

/// The host, with its port unless that is the scheme's default.
pub fn authority(url: &Url) -> &str {
    &url[url::Position::BeforeHost..url::Position::AfterPort]
}

#[derive(Clone, Debug, Default)]
pub struct Access {
    /// These are contacted over plain HTTP.
    pub insecure: Vec<HostPattern>,
    /// If not empty, nothing else is contacted.
    pub allowed: Vec<HostPattern>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trust {
    /// An administrator named this very host, so it may be local.
    Listed,
    /// Its name must not resolve to a local address.
    Unlisted,
}

impl Access {
    /// Takes the leader's lists where the user has given none. The leader has validated them.
    pub fn inherit(&mut self, allowed: &[String], insecure: &[String]) {
        let patterns = |hosts: &[String]| hosts.iter().cloned().map(HostPattern).collect();
        if self.allowed.is_empty() {
            self.allowed = patterns(allowed);
            if self.insecure.is_empty() {
                self.insecure = patterns(insecure);
            }
        }
    }

    pub fn origin(&self, registry: &str) -> Result<Url, Error> {
        let url = |scheme| {
            Url::parse(&format!("{scheme}://{registry}")).map_err(|_| Error::InvalidReference)
        };
        let plain = url("http")?;
        if self.insecure.iter().any(|it| it.covers(&plain)) { Ok(plain) } else { url("https") }
    }

    /// Applies to every request, so to redirects and token servers too.
    pub fn permit(&self, url: &Url) -> Result<Trust, Error> {
        let host = || authority(url).to_owned();
        if !self.allowed.is_empty() && !self.allowed.iter().any(|it| it.covers(url)) {
            return Err(Error::NotAllowed(host()));
        }
        let plain_is_fine = url.scheme() == "http" && self.insecure.iter().any(|it| it.covers(url));
        if url.scheme() != "https" && !plain_is_fine {
            return Err(Error::NotEncrypted(host()));
        }
        if self.insecure.iter().chain(&self.allowed).any(|it| it.names(url)) {
            return Ok(Trust::Listed);
        }
        let is_local = match url.host() {
            Some(Host::Ipv4(address)) => is_local(address.into()),
            Some(Host::Ipv6(address)) => is_local(address.into()),
            _ => false,
        };
        if is_local { Err(Error::LocalAddress(host())) } else { Ok(Trust::Unlisted) }
    }
}

/// Addresses that lead to this pod, its node or a cloud's metadata service.
pub fn is_local(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(it) => it.is_loopback() || it.is_link_local() || it.octets()[0] == 0,
        IpAddr::V6(it) => it.is_loopback() || it.is_unicast_link_local() || it.is_unspecified(),
    }
}

#[cfg(test)]
impl Access {
    pub fn of(insecure: &str, allowed: &str) -> Self {
        let patterns = |text: &str| text.split_whitespace().map(|it| it.parse().unwrap()).collect();
        Self { insecure: patterns(insecure), allowed: patterns(allowed) }
    }
}

#[cfg(test)]
mod tests {
    use super::{Trust::*, *};

    #[test]
    fn hosts_are_judged_before_any_connection() {
        let local = |host: &str| Err(Error::LocalAddress(host.into()));
        let unlisted = |host: &str| Err(Error::NotAllowed(host.into()));
        for (insecure, allowed, url, expected) in [
            ("", "", "https://r.example", Ok(Unlisted)),
            ("", "", "https://10.0.0.1:5000", Ok(Unlisted)),
            ("", "", "http://r.example", Err(Error::NotEncrypted("r.example".into()))),
            ("", "", "https://127.0.0.1", local("127.0.0.1")),
            ("", "", "https://2130706433", local("127.0.0.1")),
            ("", "", "https://0.0.0.0", local("0.0.0.0")),
            ("", "", "https://169.254.1.1", local("169.254.1.1")),
            ("", "", "https://[::ffff:127.0.0.1]", local("[::ffff:7f00:1]")),
            ("", "", "https://[fe80::1]", local("[fe80::1]")),
            ("127.0.0.1:5000", "", "http://127.0.0.1:5000", Ok(Listed)),
            ("127.0.0.1:5000", "", "https://127.0.0.1:5001", local("127.0.0.1:5001")),
            ("", "R.example:443", "https://r.example", Ok(Listed)),
            ("", "r.example", "https://r.example@other.example", unlisted("other.example")),
            ("", "*.r.example", "https://eu.r.example", Ok(Unlisted)),
            ("", "*.r.example", "https://evilr.example", unlisted("evilr.example")),
            ("", "docker.io", "https://auth.docker.io", Ok(Unlisted)),
        ] {
            let found = Access::of(insecure, allowed).permit(&url.parse().unwrap());
            assert_eq!(found, expected, "{url}");
        }
    }

    #[test]
    fn a_pattern_is_a_host_and_nothing_more() {
        for text in ["", "https://r.example", "r.example/team", "r.*", "r.example:port"] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
    }
}

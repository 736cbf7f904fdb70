//! The kubelet's `CredentialProviderConfig`.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use jiff::SignedDuration;
use serde::{Deserialize, Deserializer, de};

use crate::api::files::documents;

const KIND: &str = "CredentialProviderConfig";
const CONFIG_GROUP: &str = "kubelet.config.k8s.io";
const PROTOCOL_GROUP: &str = "credentialprovider.kubelet.k8s.io";
/// They differ in no field that we use.
const VERSIONS: [&str; 3] = ["v1", "v1beta1", "v1alpha1"];

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ConfigFile {
    api_version: String,
    kind: String,
    providers: Option<Vec<ProviderConfig>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ProviderConfig {
    /// The plugin's file in the bin directory.
    pub name: String,
    pub match_images: Vec<String>,
    pub default_cache_duration: GoDuration,
    pub api_version: String,
    pub args: Option<Vec<String>>,
    pub env: Option<Vec<Variable>>,
    token_attributes: Option<de::IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variable {
    pub name: String,
    pub value: Option<String>,
}

#[derive(Clone, Copy)]
pub struct GoDuration(SignedDuration);

impl GoDuration {
    pub fn or_zero(self) -> Duration {
        self.0.try_into().unwrap_or_default()
    }
}

impl<'de> Deserialize<'de> for GoDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let parsed = if text == "0" { "0s" } else { &text }.parse().map(Self);
        parsed.map_err(|_| de::Error::custom("expected a duration, such as 10m or 12h"))
    }
}

/// Reads a file, or the YAML and JSON files directly in a folder in the order of their names.
pub fn read(path: &Path) -> Result<Vec<ProviderConfig>> {
    let mut providers = Vec::new();
    if path.is_dir() {
        for file in files_in(path)? {
            let name = file.strip_prefix(path)?.display();
            providers.extend(read_file(&file).with_context(|| name.to_string())?);
        }
    } else {
        providers = read_file(path)?;
    }
    ensure!(!providers.is_empty(), "it lists no providers");
    let mut names = HashSet::new();
    if let Some(repeated) = providers.iter().find(|it| !names.insert(&it.name)) {
        bail!("provider {:?} is listed twice", repeated.name);
    }
    Ok(providers)
}

fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let is_config =
            ["json", "yaml", "yml"].map(|it| Some(it.as_ref())).contains(&path.extension());
        files.extend((is_config && !path.is_dir()).then_some(path));
    }
    ensure!(!files.is_empty(), "it holds no .json, .yaml or .yml file");
    files.sort();
    Ok(files)
}

fn read_file(path: &Path) -> Result<Vec<ProviderConfig>> {
    parse(&fs::read_to_string(path)?)
}

pub fn parse(text: &str) -> Result<Vec<ProviderConfig>> {
    let mut all = Vec::new();
    for file in documents::<ConfigFile>(text).map_err(anyhow::Error::msg)? {
        ensure!(file.kind == KIND, "its kind is {:?}, not {KIND}", file.kind);
        check_version(&file.api_version, CONFIG_GROUP)?;
        for provider in file.providers.unwrap_or_default() {
            provider.check().with_context(|| format!("provider {:?}", provider.name))?;
            all.push(provider);
        }
    }
    Ok(all)
}

fn check_version(api_version: &str, group: &str) -> Result<()> {
    let is_known = VERSIONS.iter().any(|it| api_version == format!("{group}/{it}"));
    ensure!(is_known, "apiVersion {api_version:?} is unknown; use {group}/v1");
    Ok(())
}

impl ProviderConfig {
    fn check(&self) -> Result<()> {
        let is_file_name =
            !self.name.contains(['/', ' ']) && !["", ".", ".."].contains(&self.name.as_str());
        ensure!(is_file_name, "its name must be that of a file, with no slash or space");
        check_version(&self.api_version, PROTOCOL_GROUP)?;
        ensure!(!self.default_cache_duration.0.is_negative(), "defaultCacheDuration is negative");
        ensure!(
            self.token_attributes.is_none(),
            "tokenAttributes is not supported, as Tollgate may not act as a pod's ServiceAccount; \
             remove it, and the plugin uses Tollgate's own identity"
        );
        ensure!(!self.match_images.is_empty(), "matchImages is empty");
        if let Some(pattern) = self.match_images.iter().find(|it| !can_match(it)) {
            bail!(
                "{pattern:?} in matchImages would match no image; \
                 write HOST[:PORT][/PATH], with no scheme or tag, and with * only in the host"
            );
        }
        Ok(())
    }
}

fn can_match(pattern: &str) -> bool {
    let (authority, path) = pattern.split_once('/').unwrap_or((pattern, ""));
    let consists_of = |text: &str, marks: &str| {
        text.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it))
    };
    let with_port = authority.rsplit_once(':').filter(|_| !authority.ends_with(']'));
    let (host, port) = with_port.unwrap_or((authority, "443"));
    !host.is_empty()
        && consists_of(host, ".-*[]:")
        && port.parse::<u16>().is_ok()
        && consists_of(path, "._-/")
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "\
apiVersion: kubelet.config.k8s.io/v1
kind: CredentialProviderConfig
providers:
- name: plugin
  apiVersion: credentialprovider.kubelet.k8s.io/v1
  matchImages: ['*.r.example', 'r.example:5000/team', '[2001:db8::1]']
  defaultCacheDuration: 1h30m0s
  args: [--v, 3]
  env: [{name: ACCOUNT, value: 012345670123}]
";

    #[test]
    fn a_config_reads_the_same_however_it_was_saved() {
        for text in [
            CONFIG.to_owned(),
            format!("\u{feff}---\n{}---\n", CONFIG.replace('\n', "\r\n")),
            CONFIG.replace("1h30m0s", "1.5h").replace("/v1\n", "/v1beta1\n"),
            format!("{CONFIG}  tokenAttributes: null\n"),
        ] {
            let provider = parse(&text).unwrap().remove(0);
            assert_eq!(provider.default_cache_duration.or_zero(), Duration::from_secs(5400));
            assert_eq!(provider.args.unwrap(), ["--v", "3"]);
            assert_eq!(provider.env.unwrap()[0].value.as_deref(), Some("012345670123"));
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (from, to, expected) in [
            ("kind: Credential", "kind: ", "not CredentialProviderConfig"),
            ("config.k8s.io/v1", "config.k8s.io/v2", "use kubelet.config.k8s.io/v1"),
            ("kubelet.k8s.io/v1", "kubelet.k8s.io", "use credentialprovider.kubelet.k8s.io/v1"),
            ("name: plugin", "name: ../plugin", "no slash"),
            ("args", "arguments", "line 8"),
            ("1h30m0s", "90", "expected a duration"),
            ("1h30m0s", "-1m", "negative"),
            ("  defaultCacheDuration: 1h30m0s\n", "", "defaultCacheDuration"),
            ("args: [--v, 3]", "tokenAttributes: {}", "\"plugin\": tokenAttributes is not"),
            ("*.r.example", "https://r.example", "would match no image"),
            ("/team", "/*", "would match no image"),
            ("/team", "/team/app:1", "would match no image"),
            (":5000", ":*", "would match no image"),
        ] {
            let error = format!("{:#}", parse(&CONFIG.replace(from, to)).err().unwrap());
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn the_shipped_configs_are_valid() {
        let components = Path::new(env!("CARGO_MANIFEST_DIR")).join("config/components");
        for name in ["ecr", "artifact-registry", "acr"] {
            assert_eq!(read(&components.join(format!("{name}/{name}.yaml"))).unwrap().len(), 1);
        }
    }
}

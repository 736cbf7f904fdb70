//! One run of a credential provider's plugin.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, Command},
    time::timeout,
};

use super::config::{GoDuration, ProviderConfig};
use crate::registry::Keyring;

/// The kubelet's.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const MOST_OUTPUT: usize = 1 << 20;
const MOST_LOGGED: usize = 4 << 10;

/// Which images an answer serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub enum CacheKeyType {
    Image,
    Registry,
    Global,
}

#[derive(Debug)]
pub struct Response {
    pub key_type: CacheKeyType,
    pub cache_duration: Duration,
    pub keyring: Keyring,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireResponse {
    api_version: String,
    kind: String,
    cache_key_type: CacheKeyType,
    cache_duration: Option<GoDuration>,
    auth: Option<BTreeMap<String, Login>>,
}

#[derive(Deserialize)]
struct Login {
    username: Option<String>,
    password: Option<String>,
}

pub struct Plugin {
    program: PathBuf,
    config: ProviderConfig,
    /// Whether its standard error is ours. Otherwise the end of it is logged after a failure.
    shares_stderr: bool,
}

impl Plugin {
    pub fn new(
        config: ProviderConfig,
        bin_dir: &Path,
        shares_stderr: bool,
    ) -> anyhow::Result<Self> {
        let program = bin_dir.join(&config.name);
        check_executable(&program)
            .with_context(|| format!("cannot run the credential provider {}", program.display()))?;
        Ok(Self { program, config, shares_stderr })
    }

    /// A tenant chooses `image`, so it goes nowhere but into the request. The error ends up on
    /// pods, so it never holds the plugin's own words.
    pub async fn run(&self, image: &str) -> Result<Response, String> {
        let mut stderr = Vec::new();
        let outcome = timeout(TIME_LIMIT, self.output(image, &mut stderr)).await;
        let outcome = outcome.unwrap_or_else(|_| Err(format!("did not finish in {TIME_LIMIT:?}")));
        let outcome = outcome.and_then(|it| response(&it, &self.config));
        let empty = outcome.as_ref().is_ok_and(|it| it.keyring.is_empty());
        if let Some(error) = outcome.as_ref().err().map(String::as_str).or(empty.then_some(EMPTY)) {
            let (provider, stderr) = (&self.config.name, String::from_utf8_lossy(&stderr));
            tracing::warn!(provider, image, error, ?stderr, "a credential provider failed");
        }
        outcome
    }

    /// Dropping this kills the plugin.
    async fn output(&self, image: &str, stderr: &mut Vec<u8>) -> Result<Vec<u8>, String> {
        let broken = |error: io::Error| format!("could not be run: {error}");
        let mut child = self.spawn().map_err(broken)?;
        if let Some(mut stdin) = child.stdin.take() {
            let request = json!({
                "apiVersion": self.config.api_version,
                "kind": "CredentialProviderRequest",
                "image": image,
            });
            // A plugin need not read its request.
            let _ = stdin.write_all(format!("{request}\n").as_bytes()).await;
        }
        let mut output = Vec::new();
        let read_output = async {
            if let Some(stdout) = child.stdout.take() {
                stdout
                    .take(MOST_OUTPUT as u64 + 1)
                    .read_to_end(&mut output)
                    .await
                    .map_err(broken)?;
            }
            if output.len() > MOST_OUTPUT { Err("wrote over 1 MiB".into()) } else { Ok(()) }
        };
        let read_errors = async {
            let Some(pipe) = child.stderr.take() else { return Ok(()) };
            keep_end(pipe, stderr).await.map_err(broken)
        };
        tokio::try_join!(read_output, read_errors)?;
        let status = child.wait().await.map_err(broken)?;
        if status.success() { Ok(output) } else { Err(format!("ended with {status}")) }
    }

    fn spawn(&self) -> io::Result<Child> {
        let variables = self.config.env.iter().flatten();
        Command::new(&self.program)
            .args(self.config.args.iter().flatten())
            .envs(variables.map(|it| (&it.name, it.value.as_deref().unwrap_or_default())))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(if self.shares_stderr { Stdio::inherit() } else { Stdio::piped() })
            .kill_on_drop(true)
            .spawn()
    }
}

/// The failure of a plugin that exits well and gives nothing, as Google's does in an outage.
pub const EMPTY: &str = "gave no credentials";

fn check_executable(program: &Path) -> anyhow::Result<()> {
    let metadata = program.metadata()?;
    ensure!(metadata.is_file(), "it is not a file");
    #[cfg(unix)]
    ensure!(std::os::unix::fs::MetadataExt::mode(&metadata) & 0o111 != 0, "it is not executable");
    Ok(())
}

/// Reads everything, as a plugin would block on a full pipe.
async fn keep_end(mut pipe: impl AsyncRead + Unpin, end: &mut Vec<u8>) -> io::Result<()> {
    while pipe.read_buf(end).await? > 0 {
        end.drain(..end.len().saturating_sub(MOST_LOGGED));
    }
    Ok(())
}

/// serde's errors quote their input, so they are dropped.
fn response(output: &[u8], config: &ProviderConfig) -> Result<Response, String> {
    let wire = serde_json::from_slice::<WireResponse>(output).ok();
    let wire = wire.filter(|it| it.kind == "CredentialProviderResponse");
    let wire = wire.ok_or("gave no valid CredentialProviderResponse")?;
    if wire.api_version != config.api_version {
        return Err(format!("did not answer in {}", config.api_version));
    }
    let mut keyring = Keyring::default();
    for (pattern, Login { username, password }) in wire.auth.unwrap_or_default() {
        keyring.add_login(&pattern, &username.unwrap_or_default(), &password.unwrap_or_default());
    }
    let cache_duration = wire.cache_duration.unwrap_or(config.default_cache_duration).or_zero();
    Ok(Response { key_type: wire.cache_key_type, cache_duration, keyring })
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::{super::config::parse, *};

    const VERSION: &str = "credentialprovider.kubelet.k8s.io/v1";

    fn shell(script: &str) -> Plugin {
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1",
            "kind": "CredentialProviderConfig",
            "providers": [{
                "name": "sh",
                "apiVersion": VERSION,
                "matchImages": ["r.example"],
                "defaultCacheDuration": "1m",
                "args": ["-c", script],
                "env": [{"name": "HOME", "value": "overridden"}],
            }],
        });
        Plugin::new(parse(&config.to_string()).unwrap().remove(0), "/bin".as_ref(), false).unwrap()
    }

    fn answer(fields: &str) -> String {
        format!(r#"{{"apiVersion": "{VERSION}", "kind": "CredentialProviderResponse", {fields}}}"#)
    }

    #[tokio::test]
    async fn a_plugin_gets_the_request_and_our_environment_under_its_own() {
        let plugin = shell("echo $HOME $CARGO_PKG_NAME; cat");
        let output = plugin.output("r.example/app", &mut Vec::new()).await.unwrap();
        let (variables, request) = str::from_utf8(&output).unwrap().split_once('\n').unwrap();
        assert_eq!(variables, "overridden tollgate");
        assert_eq!(
            request.parse::<serde_json::Value>().unwrap(),
            json!({"apiVersion": VERSION, "kind": "CredentialProviderRequest", "image": "r.example/app"})
        );
    }

    #[test]
    fn the_default_duration_serves_only_if_the_answer_has_none() {
        for (duration, seconds) in
            [("null", 60), ("\"0s\"", 0), ("\"-1s\"", 0), ("\"5h59m59.5s\"", 21_599)]
        {
            let fields =
                format!(r#""cacheKeyType": "Global", "auth": null, "cacheDuration": {duration}"#);
            let found = response(answer(&fields).as_bytes(), &shell("").config).unwrap();
            assert_eq!(found.cache_duration.as_secs(), seconds);
        }
    }

    #[tokio::test]
    async fn a_failure_is_described_without_the_plugins_words() {
        let valid = answer(r#""cacheKeyType": "Image""#);
        let invalid = "gave no valid CredentialProviderResponse";
        for (script, expected) in [
            (format!("echo '{valid}'; echo hunter2 >&2; exit 3"), "ended with exit status: 3"),
            ("echo hunter2".into(), invalid),
            (format!("echo '{}'", valid.replace("Image", "hunter2")), invalid),
            (format!("echo '{}'", valid.replace("Response", "Request")), invalid),
            (
                format!("echo '{}'", valid.replace("/v1", "/v2")),
                &format!("did not answer in {VERSION}"),
            ),
            ("exec yes hunter2".into(), "wrote over 1 MiB"),
        ] {
            assert_eq!(shell(&script).run("r.example/app").await.unwrap_err(), expected);
        }
    }

    #[tokio::test]
    async fn only_the_end_of_standard_error_is_kept() {
        let (plugin, mut stderr) = (shell("seq 100000 >&2"), Vec::new());
        plugin.output("r.example/app", &mut stderr).await.unwrap();
        assert!(stderr.len() == MOST_LOGGED && stderr.ends_with(b"\n100000\n"));
    }

    #[tokio::test]
    async fn a_plugin_that_hangs_is_killed() {
        let file = std::env::temp_dir().join(format!("tollgate-plugin-{}", std::process::id()));
        let plugin = shell(&format!("echo $$ > '{}'; exec sleep 600", file.display()));
        let wait = || tokio::task::spawn_blocking(|| std::thread::sleep(Duration::from_millis(10)));
        let skip_to_the_limit = async {
            let mut process = String::new();
            while !process.ends_with('\n') {
                wait().await.unwrap();
                process = std::fs::read_to_string(&file).unwrap_or_default();
            }
            tokio::time::pause();
            process
        };
        let (outcome, process) = tokio::join!(plugin.run("r.example/app"), skip_to_the_limit);
        std::fs::remove_file(&file).unwrap();
        assert_eq!(outcome.unwrap_err(), "did not finish in 60s");
        let is_alive = shell(&format!("kill -0 {process}"));
        for _ in 0..6000 {
            if is_alive.output("", &mut Vec::new()).await.is_err() {
                return;
            }
            wait().await.unwrap();
        }
        panic!("it still runs");
    }
}

//! A real plugin between the client and mock registries.

use std::{fs, path::PathBuf};

use super::*;

/// Notes each request in `$0`, and answers with `$1`.
const SCRIPT: &str = r#"cat >> "$0"; echo "$1""#;

struct Folder(PathBuf);

impl Folder {
    fn new() -> Self {
        let path = std::env::temp_dir().join(format!("tollgate-providers-{:x}", fastrand::u64(..)));
        fs::create_dir(&path).unwrap();
        Self(path)
    }

    /// Adds a provider whose login, `u:p`, claims every host that is in `claimed`.
    fn add(&self, file: &str, name: &str, match_images: &[&str], claimed: &[&Mock]) {
        let version = "credentialprovider.kubelet.k8s.io/v1";
        let login = |it: &&Mock| (it.address.clone(), json!({"username": "u", "password": "p"}));
        let answer = json!({
            "apiVersion": version,
            "kind": "CredentialProviderResponse",
            "cacheKeyType": "Global",
            "auth": Value::from_iter(claimed.iter().map(login)),
        });
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1",
            "kind": "CredentialProviderConfig",
            "providers": [{
                "name": name,
                "apiVersion": version,
                "matchImages": match_images,
                "defaultCacheDuration": "1h",
                "args": ["-c", SCRIPT, self.0.join("requests"), answer.to_string()],
            }],
        });
        fs::write(self.0.join(file), config.to_string()).unwrap();
    }

    fn client(&self, settings: RegistrySettings) -> Result<Client, String> {
        let providers = Some(ProviderPaths { config: self.0.clone(), bin_dir: "/bin".into() });
        Client::for_command(RegistrySettings { providers, ..settings })
            .map_err(|it| format!("{it:#}"))
    }

    fn images_asked_for(&self) -> Vec<Value> {
        let requests = fs::read_to_string(self.0.join("requests")).unwrap_or_default();
        requests.lines().map(|it| it.parse::<Value>().unwrap()["image"].take()).collect()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.0).unwrap();
    }
}

async fn private_registry() -> Mock {
    let (mock, _) = Mock::with_image().await;
    let challenge = (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Basic realm=\"r\"")]);
    mock.intercept(move |it| (!shows(it, GOOD)).then(|| challenge.clone()));
    mock
}

#[tokio::test]
async fn a_plugin_runs_only_if_no_pull_secret_serves_and_the_host_is_allowed() {
    let (folder, registry, unlisted) =
        (Folder::new(), private_registry().await, private_registry().await);
    folder.add("a.yaml", "sh", &[&registry.address, &unlisted.address], &[&registry, &unlisted]);
    let client = folder.client(settings_for(&[&registry])).unwrap();
    assert!(client.inspect(&registry.image(), &registry.keyring("p")).await.is_ok());
    let refused = anonymous(&client, &unlisted.image()).await;
    assert_eq!(refused, Err(Error::NotAllowed(unlisted.address.clone())));
    assert_eq!(folder.images_asked_for(), [""; 0]);

    assert!(client.inspect(&registry.image(), &registry.keyring("stale")).await.is_ok());
    assert!(anonymous(&client, &registry.image()).await.is_ok());
    assert_eq!(folder.images_asked_for(), [format!("{}/app", registry.address)]);
}

#[tokio::test]
async fn a_mirror_gets_credentials_by_its_own_name_and_never_its_origins() {
    let (origin, mirror) = (private_registry().await, private_registry().await);
    for (covered, other, path) in [(&origin, &mirror, "app"), (&mirror, &origin, "hub/app")] {
        let folder = Folder::new();
        folder.add("a.json", "sh", &[&covered.address], &[&origin, &mirror]);
        let mirrors = vec![format!("{}={}/hub", origin.address, mirror.address).parse().unwrap()];
        let settings = RegistrySettings { mirrors, ..settings_for(&[&origin, &mirror]) };
        let before = other.count("GET");
        assert!(anonymous(&folder.client(settings).unwrap(), &origin.image()).await.is_ok());
        assert_eq!(folder.images_asked_for(), [format!("{}/{path}", covered.address)]);
        assert_eq!(other.count("GET"), before);
    }
}

#[test]
fn a_bad_folder_or_a_missing_plugin_stops_the_start() {
    let folder = Folder::new();
    let error = || folder.client(settings("")).err().unwrap_or_default();
    folder.add("a.yaml.bak", "sh", &["r.example"], &[]);
    assert!(error().ends_with("it holds no .json, .yaml or .yml file"), "{}", error());
    folder.add("a.yml", "sh", &["r.example"], &[]);
    assert_eq!(error(), "");
    for (name, pattern, expected) in [
        ("sh", "r.example", "provider \"sh\" is listed twice"),
        ("absent", "r.example", "cannot run the credential provider /bin/absent: No such file"),
        ("cat", "", "b.yaml: provider \"cat\": \"\" in matchImages"),
    ] {
        folder.add("b.yaml", name, &[pattern], &[]);
        assert!(error().contains(expected), "{}", error());
    }
}

//! Pushes images that consist of nothing but their configs to the real registry.

use std::sync::LazyLock;

use reqwest::{Client, Method};

use super::{Value, block_on, json, merged, setting};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";

static ADDRESS: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("E2E_REGISTRY").ok());

pub fn address() -> &'static str {
    ADDRESS.as_deref().unwrap()
}

pub fn http() -> Client {
    #[allow(deprecated, reason = "the provider that Tollgate itself uses")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder().no_proxy().build().unwrap()
}

/// An image that runs on every stand-in node, if there is a registry.
pub fn portable_image() -> Option<&'static str> {
    static IMAGE: LazyLock<String> = LazyLock::new(|| push("portable", &["amd64", "arm64"]));
    ADDRESS.is_some().then(|| IMAGE.as_str())
}

/// A single manifest for one architecture, or an index for several. Returns the image's name.
pub fn push(repository: &str, architectures: &[&str]) -> String {
    let config = |it| json!({"os": "linux", "architecture": it});
    push_configs(
        repository,
        &Vec::from_iter(architectures.iter().map(config)),
        architectures.len() > 1,
    )
}

/// One manifest for each config. An index lists each by its config's platform.
pub fn push_configs(repository: &str, configs: &[Value], has_index: bool) -> String {
    let client = http();
    let upload = |method: Method,
                  path: &dyn Fn(&str) -> String,
                  media_type: &str,
                  content: &Value| {
        let body = content.to_string();
        let hash = ring::digest::digest(&ring::digest::SHA256, body.as_bytes());
        let digest = format!(
            "sha256:{}",
            hash.as_ref().iter().map(|it| format!("{it:02x}")).collect::<String>()
        );
        let descriptor = json!({"mediaType": media_type, "digest": digest, "size": body.len()});
        let request = client
            .request(method, format!("http://{}/v2/{repository}/{}", address(), path(&digest)));
        block_on(async {
            request.header("content-type", media_type).body(body).send().await?.error_for_status()
        })
        .unwrap();
        descriptor
    };
    let (mut entries, mut last) = (Vec::new(), Value::Null);
    for content in configs {
        let config_type = "application/vnd.oci.image.config.v1+json";
        let config = upload(
            Method::POST,
            &|digest| format!("blobs/uploads/?digest={digest}"),
            config_type,
            content,
        );
        last = json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": []});
        let mut entry =
            upload(Method::PUT, &|digest| format!("manifests/{digest}"), MANIFEST, &last);
        entry["platform"] = merged(content.clone(), json!({"config": null, "history": null}));
        entries.push(entry);
    }
    if has_index {
        last = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": entries});
    }
    upload(Method::PUT, &|_| "manifests/1".into(), last["mediaType"].as_str().unwrap(), &last);
    format!("{}/{repository}:1", address())
}

/// A spec that needs one kernel module.
pub fn needing(module: &str) -> String {
    format!(
        "version: v1alpha1
compatibilities:
- rules:
  - name: driver
    matchFeatures:
    - feature: kernel.loadedmodule
      matchExpressions: {{{module}: {{op: Exists}}}}
"
    )
}

/// A new amd64 image whose artifact needs one kernel module.
pub fn push_needing(repository: &str, module: &str) -> String {
    let image = push(repository, &["amd64"]);
    attach(&image, &needing(module), &[]);
    image
}

/// Attaches a spec to an image with the real `oras`, as NFD's manual does.
pub fn attach(image: &str, spec: &str, flags: &[&str]) {
    let folder = std::path::Path::new(&setting("REGISTRY_LOG"))
        .with_file_name(image.replace(['/', ':'], "-"));
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("spec.yaml"), spec).unwrap();
    let transport = if image.starts_with(address()) {
        "--plain-http".into()
    } else {
        format!("--ca-file={}", setting("REGISTRY_CA"))
    };
    let output = std::process::Command::new(setting("ORAS"))
        .current_dir(folder)
        .args(["attach", "--registry-config=none.json", &transport])
        .args(flags)
        .args(["--artifact-type=application/vnd.nfd.image-compatibility.v1alpha1", image])
        .arg("spec.yaml:application/vnd.nfd.image-compatibility.spec.v1alpha1+yaml")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

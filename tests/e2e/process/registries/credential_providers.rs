//! A credential provider's plugin, in front of the private registry.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use super::*;

needs!(LocalProcess);

/// Notes each request. It gives the password in its file, and then fails if told to.
const PLUGIN: &str = r#"#!/bin/sh
cd "$(dirname "$0")"
cat >> requests
cat <<END
{"apiVersion": "credentialprovider.kubelet.k8s.io/v1", "kind": "CredentialProviderResponse",
 "cacheKeyType": "Registry", "auth": {"$HOST": {"username": "$1", "password": "$(cat password)"}}}
END
if [ -e outage ]; then echo 'the token service is down' >&2; exit 1; fi
"#;

struct Plugin {
    folder: PathBuf,
    flags: [String; 2],
}

impl Plugin {
    fn new(lab: &Lab, front: &str, cache_duration: &str) -> Self {
        let folder = PathBuf::from(setting("REGISTRY_LOG")).with_file_name(lab.own("plugin"));
        fs::create_dir(&folder).unwrap();
        let flags = ["config", "bin-dir"]
            .map(|it| format!("--image-credential-provider-{it}={}", folder.display()));
        let (plugin, host) = (Self { folder, flags }, setting(&format!("{front}_REGISTRY")));
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1",
            "kind": "CredentialProviderConfig",
            "providers": [{
                "name": "cloud",
                "apiVersion": "credentialprovider.kubelet.k8s.io/v1",
                "matchImages": [host],
                "defaultCacheDuration": cache_duration,
                "args": ["tenant"],
                "env": [{"name": "HOST", "value": host}],
            }],
        });
        plugin.write("config.json", &config.to_string());
        plugin.write("password", "s3cret");
        plugin.write("cloud", PLUGIN);
        fs::set_permissions(plugin.folder.join("cloud"), PermissionsExt::from_mode(0o755)).unwrap();
        plugin
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.folder.join(file), text).unwrap();
    }

    fn runs(&self) -> usize {
        fs::read_to_string(self.folder.join("requests")).unwrap().lines().count()
    }

    fn controller(&self, flags: &[&str]) -> Controller {
        start(&[&[&*self.flags[0], &self.flags[1], "--log-level=debug"], flags].concat())
    }
}

#[test]
fn one_run_serves_many_images_and_a_refused_token_is_replaced() {
    let lab = Lab::two_tiers(json!({}));
    let plugin = Plugin::new(&lab, "BEARER", "12h");
    let image = |name: &str| push_private("BEARER", &lab.own(name), &["arm64"]);
    plugin.write("password", "revoked");
    let controller = plugin.controller(&[]);
    let refused = lab.pod("refused").cpu("1m").image(&image("refused")).placed();
    assert!(refused.annotation("image-verdict-reason").contains("401"));

    plugin.write("password", "s3cret");
    let pods = ["a", "b", "c", "d"].map(|it| lab.pod(it).cpu("1m").image(&image(it)).create());
    for pod in &pods {
        assert_eq!([pod.node(), pod.annotation("image-verdict")], ["regular", "Compatible"]);
    }
    let uncovered = push_private("BASIC", &lab.own("uncovered"), &["arm64"]);
    let uncovered = lab.pod("uncovered").cpu("1m").image(&uncovered).placed();
    assert!(uncovered.annotation("image-verdict-reason").contains("401"));
    assert_eq!(plugin.runs(), 2);
    assert!(!controller.log.lock().contains("s3cret"));
}

#[test]
fn a_failing_plugin_releases_no_held_pod_even_after_a_restart() {
    let lab = Lab::spot();
    let plugin = Plugin::new(&lab, "BASIC", "0s");
    let controller = plugin.controller(&["--image-recheck=1s"]);
    let held = lab.pod("held").image(&push_private("BASIC", &lab.name, &["s390x"])).create();
    held.waits("IncompatibleImage", "s390x");

    plugin.write("outage", "");
    until("the failure", || controller.log.lock().contains("the token service is down"));
    drop(controller);
    let controller = plugin.controller(&["--image-recheck=1s"]);
    let image = push_private("BASIC", &lab.own("new"), &["amd64"]);
    let reason = lab.pod("new").image(&image).placed().annotation("image-verdict-reason");
    assert!(reason.contains("the credential provider cloud ended with exit status: 1"), "{reason}");
    throughout("the pod is held", || held.workloads().is_empty());
    assert!(!controller.log.lock().contains("s3cret"));

    fs::remove_file(plugin.folder.join("outage")).unwrap();
    push(&lab.name, &["ppc64le"]);
    held.waits("IncompatibleImage", "ppc64le");
}

#[test]
fn a_command_uses_the_plugin_and_a_bad_config_stops_the_controller() {
    let lab = Lab::spot();
    let plugin = Plugin::new(&lab, "BASIC", "1m");
    let image = push_private("BASIC", &lab.name, &["amd64"]);
    let allowed = format!("--allowed-registry={}", setting("BASIC_REGISTRY"));
    let authority = format!("--registry-ca={}", setting("REGISTRY_CA"));
    let [config, bin_dir] = &plugin.flags;
    assert_eq!(check(&[&image, &allowed, &authority]).0, 2);
    assert_eq!(check(&[&image, &allowed, &authority, config, bin_dir]).0, 0);

    plugin.write("cloud.yaml", "kind: CredentialProviderConfig");
    let mut controller = Controller::spawn(&[NO_LEASE, config, bin_dir]);
    assert_ne!(controller.exit_code(), Some(0));
    until("the cause", || controller.log.lock().contains("cloud.yaml: missing field `apiVersion`"));
}

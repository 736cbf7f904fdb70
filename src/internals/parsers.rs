//! Each hand-written parser, on arbitrary text. None may panic, hang or run out of memory.

use std::{sync::LazyLock, time::SystemTime};

use reqwest::header::{HeaderMap, HeaderValue, LINK, RETRY_AFTER, WWW_AUTHENTICATE};
use serde_json::{Value, json};

use crate::{
    api::files::{self, Nodes},
    compat::{
        self, Build, Config, Image, ImageChecker, ImageConfig, ImagePatterns, Inspection,
        NamedSpec, Platform, Spec, Usage, lint::lint,
    },
    model::{Node, Quantity},
    registry::{HostPattern, Keyring, Mirror, manifest, mirror, referrers, throttle, token},
};

static NODES: LazyLock<Nodes> = LazyLock::new(|| {
    let mut nodes = Nodes::default();
    let device = json!({"attributes": {"class": "0600", "vendor": "8086"}});
    let features = json!({
        "flags": {"kernel.loadedmodule": {"elements": {"nvme": {}}}},
        "attributes": {"kernel.version": {"elements": {"full": "5.10.0-rc1+a", "major": "5"}}},
        "instances": {"pci.device": {"elements": [device]}},
    });
    let object =
        json!({"kind": "NodeFeature", "metadata": {"name": "n"}, "spec": {"features": features}});
    assert!(nodes.read(&object.to_string()).is_ok());
    nodes
});

fn evaluate(spec: &str) {
    let specs = vec![NamedSpec::new("", Spec::parse(spec))];
    ImageChecker::new(&[Image { specs, ..Image::default() }], &NODES.features)
        .why(&NODES.cluster.nodes["n"]);
}

/// Judges an image with this config on a node with a GPU.
fn evaluate_config(json: &[u8]) {
    let Ok(config) = ImageConfig::parse(json) else { return };
    let build = Build {
        config: Config::Read(config.into()),
        ..Build::new(Platform::new("linux", "amd64"))
    };
    let inspected = Some(Inspection::without_digest(vec![build]));
    let image = [Image { inspected, usage: Usage::with_gpu(), ..Image::default() }];
    let labels = [
        ("kubernetes.io/arch", "amd64"),
        ("nvidia.com/cuda.driver.major", "535"),
        ("nvidia.com/gpu.product", "A100"),
    ];
    let node = Node::labelled(labels.map(|(key, value)| (key.into(), value.into())).into());
    ImageChecker::new(&image, &NODES.features).within(&NODES.cluster).why(&node);
    image[0].needs();
}

fn evaluate_rule(rule: Value) {
    evaluate(&json!({"compatibilities": [{"rules": [rule]}]}).to_string());
}

fn evaluate_expression(expression: Value) {
    let term = json!({"feature": "kernel.version", "matchExpressions": {"full": expression}});
    evaluate_rule(json!({"matchFeatures": [term]}));
}

fn headers(text: &str) {
    let Ok(value) = HeaderValue::from_str(text) else { return };
    let Ok(page) = "https://r.invalid/v2/".parse() else { return };
    let names = [LINK, RETRY_AFTER, WWW_AUTHENTICATE];
    let headers = HeaderMap::from_iter(names.map(|name| (name, value.clone())));
    referrers::next_page(&headers, &page);
    throttle::retry_after(&headers, SystemTime::UNIX_EPOCH);
    token::url(&headers, "app");
}

/// Runs the parser of this name, which is also that of its seed file in `fuzz/seeds`.
pub fn parse(parser: &str, text: &str) {
    match parser {
        "spec" => {
            lint(text);
            evaluate(text);
        }
        "regex" => evaluate_expression(json!({"op": "InRegexp", "value": [text]})),
        "version" => evaluate_expression(json!({"op": "Ge", "type": "version", "value": [text]})),
        "template" => evaluate_rule(json!({
            "varsTemplate": text,
            "matchFeatures": [{"feature": "pci.device", "matchExpressions": {}}],
        })),
        "manifests" => drop((files::specs(text), Nodes::default().read(text))),
        "quantity" => {
            if let Ok(quantity) = text.parse::<Quantity>() {
                assert_eq!(quantity.to_string().parse(), Ok(quantity));
            }
        }
        "names" => {
            ImagePatterns::new(text).cover(&compat::spellings(text));
            drop((text.parse::<HostPattern>(), text.parse::<Mirror>()));
        }
        "docker-config" => {
            let mut keyring = Keyring::default();
            if keyring.add(text.as_bytes()).is_ok() {
                let (registry, repository) = ("r.example:5000".into(), "a/b".into());
                keyring.matching(&mirror::Location { registry, repository });
            }
        }
        "oci" => {
            manifest::platform_in_config(text.as_bytes());
            let manifest = manifest::Manifest::read(text.as_bytes());
            manifest.iter().flat_map(|it| it.entries()).for_each(|it| drop(it.platform()));
        }
        "config" => evaluate_config(text.as_bytes()),
        "cuda" => {
            for name in ["NVIDIA_REQUIRE_CUDA", "CUDA_VERSION", "TORCH_CUDA_ARCH_LIST"] {
                let config = json!({"config": {"Env": [format!("{name}={text}")]}});
                evaluate_config(config.to_string().as_bytes());
            }
        }
        "headers" => headers(text),
        other => panic!("no parser is called {other:?}"),
    }
}

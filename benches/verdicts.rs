//! The example spec, and then CUDA needs too, on 5,000 nodes. docs/images.md has the method and the current figures.

use std::{
    collections::BTreeMap,
    hint::black_box,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tollgate::internals::Fleet;

const NODES: usize = 5000;
const POOLS: usize = 50;
const KERNELS: usize = 20;

/// A fixed pseudo-random number.
fn mix(a: usize, b: usize) -> usize {
    let x = (a as u64 * 0x9e37_79b9 + b as u64 + 1).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    ((x ^ (x >> 29)).wrapping_mul(0x94d0_49bb_1331_11eb) >> 32) as usize
}

/// Even pools match the spec. A pool shares its devices and kernel; modules differ on every node.
fn features(node: usize) -> String {
    let pool = node % POOLS;
    let mut modules: Value =
        (0..150).map(|n| (format!("module_{n}_{}", mix(node, n) % 4), json!({}))).collect();
    modules["ata_generic"] = json!({});
    let setting = |n| ["y", "m"][mix(pool % KERNELS, n) % 2];
    let config: Value =
        (0..1500).map(|n| (format!("KERNEL_OPTION_{n:04}_X"), setting(n))).collect();
    let device = |n: usize| {
        let id = |salt: usize| format!("{:04x}", mix(pool, n * 4 + salt) % 0x10000);
        let class = if n == 29 { "0600" } else { "0200" };
        json!({
            "attributes": {
                "class": class,
                "vendor": "1b36",
                "device": id(0),
                "subsystem_vendor": id(1),
                "subsystem_device": id(2),
            },
        })
    };
    json!({
        "flags": {"kernel.loadedmodule": {"elements": modules}},
        "attributes": {
            "cpu.model": {
                "elements": {"vendor_id": (["Intel", "AMD"][pool % 2]), "id": pool.to_string()},
            },
            "kernel.config": {"elements": config},
            "system.name": {"elements": {"nodename": name(node)}},
        },
        "instances": {"pci.device": {"elements": (0..30).map(device).collect::<Value>()}},
    })
    .to_string()
}

/// As long a requirement as NVIDIA's images have, on a base image that needs a CPU level.
fn cuda_config() -> String {
    let terms = (0..60)
        .map(|n| format!(" brand=b{},driver>={},driver<{}", n % 12, 535 + n / 12, 536 + n / 12));
    let require = format!("NVIDIA_REQUIRE_CUDA=cuda>=13.0{}", String::from_iter(terms));
    let env = [&require, "CUDA_VERSION=13.0.1", "TORCH_CUDA_ARCH_LIST=8.0 8.6 9.0"];
    json!({"architecture": "amd64", "config": {"Env": env, "Labels": {"name": "ubi9/ubi"}}})
        .to_string()
}

fn name(node: usize) -> String {
    format!("node-{node:04}")
}

/// The baseline: the same JSON as ordinary maps of strings, with nothing shared.
#[derive(Deserialize)]
#[allow(dead_code, reason = "only its size matters")]
struct Unshared {
    flags: ByFeature<BTreeMap<String, serde::de::IgnoredAny>>,
    attributes: ByFeature<Strings>,
    instances: ByFeature<Vec<BTreeMap<String, Strings>>>,
}

type Strings = BTreeMap<String, String>;
type ByFeature<T> = BTreeMap<String, BTreeMap<String, T>>;

fn resident_mib() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|it| it.strip_prefix("VmRSS:")).context("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

fn median(mut samples: Vec<Duration>) -> f64 {
    samples.sort();
    samples[samples.len() / 2].as_secs_f64()
}

fn timed<T>(work: impl FnOnce() -> T) -> Duration {
    let start = Instant::now();
    black_box(work());
    start.elapsed()
}

fn main() -> Result<()> {
    let mut fleet =
        Fleet::new(&std::fs::read_to_string("examples/image-compatibility/1-spec.yaml")?)?;
    (0..NODES).for_each(|node| fleet.add_node(&name(node), &format!("pool-{}", node % POOLS)));
    let empty = resident_mib()?;
    (0..NODES).try_for_each(|node| fleet.publish(&name(node), &features(node)))?;
    let shared = resident_mib()? - empty;
    ensure!(fleet.open_classes() == POOLS / 2, "the verdict is wrong");

    let first =
        median((0..31).map(|_| (fleet.forget(), timed(|| fleet.open_classes())).1).collect());
    let repeated = median((0..10_001).map(|_| timed(|| fleet.open_classes())).collect());

    let spec = json!({"containers": [{"name": "main", "image": "app"}], "tolerations": [{"operator": "Exists"}]});
    let names: Value = (0..NODES).map(name).collect();
    let call =
        serde_json::to_vec(&json!({"Pod": {"metadata": {}, "spec": spec}, "NodeNames": names}))?;
    let answer: Value = serde_json::from_slice(&fleet.filter(&call)?)?;
    ensure!(answer["NodeNames"].as_array().map(Vec::len) == Some(NODES / 2), "the filter is wrong");
    let cold = median((0..31).map(|_| (fleet.forget(), timed(|| fleet.filter(&call))).1).collect());
    let warm = median((0..301).map(|_| timed(|| fleet.filter(&call))).collect());

    fleet.use_gpu(&cuda_config())?;
    for node in 0..NODES {
        let pool = node % POOLS;
        let driver = format!("{}.{pool}.01", if pool < 10 { 470 } else { 580 });
        fleet.set_gpu(&name(node), &driver, ["A100", "H100", "L4"][pool % 3]);
    }
    fleet.forget();
    ensure!(fleet.open_classes() == (POOLS - 10) / 2, "the verdict with CUDA is wrong");
    let with_cuda =
        median((0..31).map(|_| (fleet.forget(), timed(|| fleet.open_classes())).1).collect());

    let plain = (0..NODES)
        .map(|node| serde_json::from_str(&features(node)))
        .collect::<Result<Vec<Unshared>, _>>()?;
    let unshared = resident_mib()? - empty - shared;
    black_box(plain);

    println!("{NODES} nodes with {:.1} KB of features each", features(0).len() as f64 / 1e3);
    println!("first verdict     {:8.2} ms", first * 1e3);
    println!(
        "repeated verdict  {:8.2} µs    1/{:.0} of the first",
        repeated * 1e6,
        first / repeated
    );
    println!(
        "first, with CUDA  {:8.2} ms    {:.2} of the first",
        with_cuda * 1e3,
        with_cuda / first
    );
    println!("first filter call {:8.2} ms", cold * 1e3);
    println!("warm filter call  {:8.2} ms    1/{:.1} of the first", warm * 1e3, cold / warm);
    println!(
        "node features     {shared:8.1} MiB   1/{:.0} of unshared maps ({unshared:.0} MiB)",
        unshared / shared
    );
    Ok(())
}

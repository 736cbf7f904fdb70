//! DeviceClasses, ResourceSlices, ResourceClaims and their templates.

use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

use super::Decoded;
use crate::model::{DeviceRequest, Gpu, GpuSlice, VersionRange, gpu::Brand};

const GPU_DRIVER: &str = "gpu.nvidia.com";
/// The field selector for the ResourceSlices of NVIDIA's GPUs.
pub const GPU_SLICES: &str = "spec.driver=gpu.nvidia.com";
/// On a claim that Kubernetes made from a template.
const GENERATED_ANNOTATION: &str = "resource.kubernetes.io/pod-claim-name";

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The extended resource that it provides, or nothing, and whether it selects only NVIDIA's GPUs.
pub fn decode_device_class(object: &DynamicObject) -> Decoded<(String, bool)> {
    let spec = &object.data["spec"];
    let selects_gpus = |selector: &Value| {
        let expression = selector["cel"]["expression"].as_str().unwrap_or_default();
        let plain = expression.replace([' ', '"', '\''], "");
        plain.contains(&format!("device.driver=={GPU_DRIVER}")) && !plain.contains("||")
    };
    let resource = spec["extendedResourceName"].as_str().unwrap_or_default();
    Ok((resource.into(), list(&spec["selectors"]).any(selects_gpus)))
}

pub fn decode_slice(object: &DynamicObject) -> Decoded<GpuSlice> {
    let spec = &object.data["spec"];
    let gpu = |device: &Value| {
        let attribute = |name: &str, kind: &str| {
            let all = &device["attributes"];
            all.get(name).or(all.get(format!("{GPU_DRIVER}/{name}")))?[kind].as_str()
        };
        let version = |name| VersionRange::parse(attribute(name, "version")?);
        let brand = attribute("productName", "string").or(attribute("brand", "string"));
        Gpu {
            driver: version("driverVersion"),
            cuda: version("cudaDriverVersion"),
            capability: version("cudaComputeCapability"),
            brand: brand.map(Brand::of).unwrap_or_default(),
        }
        .completed()
    };
    let mut kinds = Vec::from_iter(list(&spec["devices"]).map(gpu));
    kinds.sort();
    kinds.dedup();
    let is_whole =
        |it: &&Value| it["attributes"]["type"]["string"].as_str().is_none_or(|it| it == "gpu");
    let count = list(&spec["devices"]).filter(is_whole).count() as u32;
    Ok(GpuSlice { node: spec["nodeName"].as_str().unwrap_or_default().into(), kinds, count })
}

/// Empty for a generated claim, as pods name its template.
pub fn decode_claim(object: &DynamicObject) -> Decoded<Vec<DeviceRequest>> {
    let is_generated = object.annotations().contains_key(GENERATED_ANNOTATION);
    Ok(if is_generated { vec![] } else { requests(&object.data["spec"]) })
}

pub fn decode_claim_template(object: &DynamicObject) -> Decoded<Vec<DeviceRequest>> {
    Ok(requests(&object.data["spec"]["spec"]))
}

fn requests(claim: &Value) -> Vec<DeviceRequest> {
    let request = |request: &Value| {
        let exactly = &request["exactly"];
        let all = list(&request["firstAvailable"]).chain([exactly]);
        let classes = all.filter_map(|it| it["deviceClassName"].as_str()).map(String::from);
        let count = exactly["count"].as_u64().and_then(|it| it.try_into().ok());
        let takes_any = list(&exactly["selectors"]).next().is_none();
        let is_exact = exactly.is_object()
            && exactly["allocationMode"] != "All"
            && exactly["adminAccess"] != true;
        DeviceRequest {
            classes: classes.collect(),
            count: count.filter(|_| takes_any),
            exact_count: is_exact.then(|| count.unwrap_or(1)),
        }
    };
    list(&claim["devices"]["requests"]).map(request).collect()
}

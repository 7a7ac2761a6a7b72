//! What `kiln-bench` tells `kiln bench`.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Measurement {
    /// The triple and the CPU that the code was compiled for.
    pub target: String,
    pub median_ms: f64,
    pub min_ms: f64,
    pub calls: usize,
    /// From opening the library to the end of the first call.
    pub first_result_ms: f64,
    /// The most memory that was resident.
    pub peak_mb: f64,
    /// In launch order; none unless a profile was asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernels: Vec<KernelTime>,
}

/// What one kernel does in an average call.
#[derive(Default, Serialize, Deserialize)]
pub struct KernelTime {
    pub function: String,
    pub schedule: String,
    pub nodes: Vec<String>,
    pub on_device: bool,
    pub launches: f64,
    pub ms: f64,
    pub flops: f64,
    pub bytes: f64,
    /// The size of its weights, which each launch reads anew.
    pub weight_bytes: f64,
    /// The time that its arithmetic or its bytes would take at best, once `kiln bench` has measured that.
    pub limit_ms: Option<f64>,
}

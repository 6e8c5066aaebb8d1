//! `wherefore doctor`.

use std::path::PathBuf;

use clap::Args;
use serde_json::{Value, json};
use wherefore::Result;
use wherefore::engine::backend::cuda::{Absent, Gpu, Probe};
use wherefore::engine::backend::{Backend, Cpu, Cuda, Precision};
use wherefore::engine::self_check;
use wherefore::files::cache_folder;
use wherefore::tasks::conditional::{Config, Net, Objective};

use super::{print, print_json};

#[derive(Args)]
#[command(after_help = "With a GPU, it also compiles the default model's kernels and checks them against the CPU. It \
                        fails if there is a GPU that cannot be used.")]
pub struct Doctor {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Which GPU to look at, counting from 0
    #[arg(long, value_name = "N", default_value_t)]
    gpu: usize,
}

/// What the machine has.
pub struct Findings {
    gpu: Option<Gpu>,
    /// NVRTC's version and path.
    nvrtc: Option<(String, PathBuf)>,
    cpu: String,
    cache: Option<PathBuf>,
    tuned: Option<usize>,
    /// The device that `auto` takes, or why the GPU cannot be used.
    verdict: Result<String>,
}

impl Findings {
    pub fn to_json(&self) -> Value {
        let Self { gpu, nvrtc, cpu, cache, tuned, verdict } = self;
        json!({
            "version": env!("CARGO_PKG_VERSION"),
            "gpu": gpu,
            "nvrtc": nvrtc.as_ref().map(|(version, path)| json!({"version": version, "path": path.to_string_lossy()})),
            "cpu": cpu,
            "cache": cache.as_ref().map(|cache| cache.to_string_lossy()),
            "tuned_choices": tuned,
            "problem": verdict.as_ref().err().map(ToString::to_string),
        })
    }
}

impl Doctor {
    pub fn examine(&self) -> Result<Findings> {
        let probe = Probe::of(self.gpu);
        let gpu = probe.gpu.clone().ok().and_then(Result::ok);
        let nvrtc = probe
            .nvrtc
            .as_ref()
            .ok()
            .map(|nvrtc| (format!("{}.{}", nvrtc.version.0, nvrtc.version.1), nvrtc.path.clone()));
        let (cpu, cache) = (Cpu::<f32>::new(None, Precision::F32)?.name(), cache_folder());
        let mut tuned = None;
        let verdict = probe.usable().and_then(|found| match found {
            Ok(usable) => {
                let precision = usable.gpu.default_precision();
                let cuda = Cuda::new(usable, precision)?;
                tuned = Some(cuda.tuned_choices());
                self_check(&cuda, &Net::new(&Config::PAPER, Objective::PAPER)?)?;
                Ok(format!("the GPU in {precision}, whose kernels agree with the CPU"))
            }
            Err(Absent(reason)) => Ok(format!("the CPU, since {reason}")),
        });
        Ok(Findings { gpu, nvrtc, cpu, cache, tuned, verdict })
    }

    pub fn run(self) -> Result<()> {
        let findings = self.examine()?;
        if self.json {
            print_json(&findings.to_json())?;
            return findings.verdict.map(drop);
        }
        let Findings { gpu, nvrtc, cpu, cache, tuned, verdict } = findings;
        let no_nvrtc = if gpu.is_some() { "none that can be used" } else { "not needed without a GPU" };
        let driver = gpu.as_ref().map(|gpu| format!("for CUDA {}.{}", gpu.driver / 1000, gpu.driver % 1000 / 10));
        let gpu = gpu.map(|gpu| {
            let (architecture, gigabytes) = (gpu.architecture, gpu.memory_bytes as f64 / 1e9);
            format!("{}: sm_{architecture}, {} multiprocessors, {gigabytes:.1} GB", gpu.name, gpu.sms)
        });
        let lines = [
            ("version", Some(env!("CARGO_PKG_VERSION").into())),
            ("GPU", gpu),
            ("driver", driver),
            ("NVRTC", Some(nvrtc.map_or(no_nvrtc.into(), |(version, path)| format!("{version}, {}", path.display())))),
            ("CPU", Some(cpu)),
            ("cache", cache.map(|cache| cache.display().to_string())),
            ("tuning", tuned.map(tuning)),
        ];
        for (name, found) in lines {
            print(format_args!("{name:<8} {}", found.as_deref().unwrap_or("none")))?;
        }
        print(format_args!("`--device auto` takes {}", verdict?))
    }
}

fn tuning(choices: usize) -> String {
    match choices {
        0 => "this card is not tuned: `wherefore tune` times its kernels for a model".into(),
        _ => format!("this card is tuned, with {choices} choices"),
    }
}

//! Choosing a backend at run time.

use serde::{Deserialize, Serialize};

use super::cuda::{Absent, Probe};
use super::{Backend, Cpu, Cuda};
use crate::{Error, Result};

/// The precision of the operands of matrix products. Sums and parameters are `f32` in either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Precision {
    Bf16,
    F32,
}

impl std::fmt::Display for Precision {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(if *self == Self::Bf16 { "bf16" } else { "f32" })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum DeviceChoice {
    /// The GPU if the machine has one, else the CPU
    #[default]
    Auto,
    Cpu,
    Cuda,
}

#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(feature = "cli", derive(clap::Args), command(next_help_heading = "Device"))]
pub struct DeviceOptions {
    /// Where to compute
    #[cfg_attr(feature = "cli", arg(long, value_enum, default_value_t))]
    pub device: DeviceChoice,
    /// Precision of matrix products [default: bf16 on a GPU, f32 on the CPU]
    #[cfg_attr(feature = "cli", arg(long, value_enum))]
    pub precision: Option<Precision>,
    /// CPU threads [default: one for each core]
    #[cfg_attr(feature = "cli", arg(long, value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=4096)))]
    pub threads: Option<usize>,
}

/// An open backend of either kind.
#[expect(clippy::large_enum_variant, reason = "a program has one or two")]
pub enum Device {
    Cpu(Cpu<f32>),
    Cuda(Cuda),
}

/// Evaluates an expression that is generic over the backend.
macro_rules! on_device {
    ($device:expr, $backend:ident => $body:expr) => {
        match $device {
            $crate::backend::Device::Cpu($backend) => $body,
            $crate::backend::Device::Cuda($backend) => $body,
        }
    };
}
pub(crate) use on_device;

impl Device {
    /// Opens the chosen device. A GPU that is present but unusable is an error even under `Auto`, since a quiet run on
    /// the CPU would look like a slow GPU.
    pub fn open(options: DeviceOptions) -> Result<Self> {
        if options.device != DeviceChoice::Cpu {
            match Probe::run().usable()? {
                Ok(usable) => return Cuda::new(usable, options.precision.unwrap_or(Precision::Bf16)).map(Self::Cuda),
                Err(Absent(reason)) if options.device == DeviceChoice::Cuda => {
                    return Err(Error::Device(format!("no GPU was found: {reason}. `--device cpu` runs without one")));
                }
                Err(_) => {}
            }
        }
        Cpu::new(options.threads, options.precision.unwrap_or(Precision::F32)).map(Self::Cpu)
    }

    pub fn name(&self) -> String {
        on_device!(self, backend => backend.name())
    }

    pub fn precision(&self) -> Precision {
        on_device!(self, backend => backend.precision())
    }
}

//! A test-only `libcuda.so` that interprets the PTX inside real cubins, a warp at a time.
//!
//! `driver` holds the entry points, `ptx` turns a cubin into kernels, `isa` gives each instruction its meaning, and
//! `machine` runs a launch and watches it for faults.

mod config;
mod driver;
mod error;
mod heap;
mod isa;
mod machine;
mod ptx;
mod tensor_map;

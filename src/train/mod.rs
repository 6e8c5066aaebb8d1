//! The training loop, the optimizer and the metrics.

pub mod metrics;

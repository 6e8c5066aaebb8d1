//! The data layer and the metrics.

mod corpus;
mod ecpe;
mod encodings;
mod fuzz;
mod joint;
mod jsonl;
mod limits;
mod metrics;
mod properties;
mod sampling;
mod sources;
mod splits;
mod support;
#[cfg(feature = "convert")]
mod tables;
mod twins;
mod words;

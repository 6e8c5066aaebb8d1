//! The data layer and the metrics, through the public API.

mod corpus;
mod ecpe;
mod jsonl;
mod metrics;
mod properties;
mod sampling;
mod sources;
mod splits;
mod support;
mod words;

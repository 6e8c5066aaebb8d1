//! The CREST data layer and its metrics, through the public API.

mod jsonl;
mod marking;
mod metrics;
mod splits;
mod support;

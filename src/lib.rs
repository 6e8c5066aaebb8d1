//! A GPU engine that trains and runs models of cause and effect in text.

pub mod data;
mod error;
pub mod files;
pub mod train;

pub use error::{Error, Result};

//! Models, made of layers.

pub mod conditional;
pub mod folder;
pub mod pretrained;

//! Pretrained checkpoints and their tokenizers, through the public API. No test leaves this machine.

mod config;
mod hub;
mod support;
mod tensors;
mod tokenizer;

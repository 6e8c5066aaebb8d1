//! Reads text: encodings, compressed files, tables, tokenizers and pretrained checkpoints. It knows no task.

pub(crate) mod boundaries;
mod chinese;
pub(crate) mod corpus;
mod coverage;
pub(crate) mod encoding;
#[cfg(feature = "download")]
pub(crate) mod http;
mod identity;
pub(crate) mod input;
mod json;
pub(crate) mod limits;
pub(crate) mod lines;
mod markers;
pub(crate) mod pretrained;
pub(crate) mod rows;
pub(crate) mod stored;
mod tokenizer;
pub(crate) mod values;

pub(crate) use chinese::is_chinese;
pub use chinese::without_chinese_spaces;
pub(crate) use coverage::Coverage;
pub(crate) use encoding::read_text;
pub use encoding::{Encoding, guarded, read_settings};
pub use identity::{Id, Origin, Part};
pub use json::{read_json, write_json, write_jsonl};
pub(crate) use markers::{add_markers, bracket_id};
pub use pretrained::Checkpoint;
pub use rows::{BadRow, Converted, Rows};
pub use stored::Stored;
pub use tokenizer::Tokenizer;

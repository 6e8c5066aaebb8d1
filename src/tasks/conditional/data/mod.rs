//! Documents: their files, their samples, their splits and their words.

mod conditions;
mod demo;
mod document;
mod donors;
mod download;
mod ecpe;
mod encoded;
mod facts;
mod folder;
mod groups;
mod joint;
mod jsonl;
mod sample;
mod source;
mod split;
#[cfg(test)]
mod tests;
mod twins;
mod vectors;
mod vocabulary;
mod words;

pub use document::Document;
pub use encoded::{Encoded, EncodedSample, WordIds};
pub use folder::files_in;
pub(crate) use groups::seen_among;
pub use joint::{Joint, Marks};
pub use sample::{Kind, Sampled, sample, sample_each};
pub use source::{Corpus, convert, load, parse};
pub(crate) use source::{ecpe_entries, is_ecpe, stream, stream_bytes};
pub use split::Protocol;
pub(crate) use split::{FOLDS, Split, Splitting, split, without_contradictions};
pub(crate) use vectors::{WordVectors, read_vectors};
pub(crate) use vocabulary::Vocabulary;
pub(crate) use words::{needs_segmenting, words};

//! Word vectors with dropout.

use super::{Layout, Tensor};
use crate::Result;
use crate::backend::ops::{Dropout, Embed, EmbedBackward};
use crate::backend::records::{Span, Step, Word};
use crate::backend::{Backend, List};

const INITIAL_BOUND: f64 = 0.1;

pub struct Embedding {
    pub table: Tensor,
    pub width: usize,
}

/// A batch's words, grouped by [`WordSorter`].
pub struct Occurrences<'a, B: Backend> {
    pub words: List<'a, B, Word>,
    pub positions: List<'a, B, u32>,
}

impl Embedding {
    pub fn new(layout: &mut Layout, name: &str, rows: usize, width: usize) -> Result<Self> {
        Ok(Self { table: layout.add(format!("{name}.weight"), &[rows, width], INITIAL_BOUND)?, width })
    }

    pub fn forward<B: Backend>(
        &self,
        backend: &B,
        parameters: &B::Values,
        words: List<B, u32>,
        (dropout, step): (Dropout, List<B, Step>),
        output: &mut B::Operands,
    ) -> Result<()> {
        backend.embed(Embed { words, step, width: self.width, dropout, table: self.table.at(parameters), output })
    }

    /// Rows that the batch does not use are left as they are, which must be zero.
    pub fn backward<B: Backend>(
        &self,
        backend: &B,
        Occurrences { words, positions }: Occurrences<B>,
        (dropout, step): (Dropout, List<B, Step>),
        output_gradient: &B::Operands,
        gradients: &mut B::Values,
    ) -> Result<()> {
        let table_gradient = self.table.at(gradients);
        backend.embed_backward(EmbedBackward {
            words,
            positions,
            step,
            width: self.width,
            dropout,
            output_gradient,
            table_gradient,
        })
    }
}

/// Groups a batch's positions by word, with a counting sort.
pub struct WordSorter {
    /// For each word of the vocabulary; all zero between calls.
    counters: Vec<u32>,
}

impl WordSorter {
    pub fn new(vocabulary_size: usize) -> Self {
        Self { counters: vec![0; vocabulary_size] }
    }

    /// The distinct words, frequent ones first, and their positions.
    pub fn sort(&mut self, ids: &[u32]) -> (Vec<Word>, Vec<u32>) {
        // Written without a branch, since whether a word is new cannot be predicted.
        let (mut distinct, mut count) = (vec![0; ids.len() + 1], 0);
        for &id in ids {
            distinct[count] = id;
            count += usize::from(self.counters[id as usize] == 0);
            self.counters[id as usize] += 1;
        }
        let (mut words, mut frequent, mut start) = (Vec::with_capacity(count), 0, 0);
        for (index, &id) in distinct[..count].iter().enumerate() {
            let len = std::mem::replace(&mut self.counters[id as usize], start);
            words.push(Word { id, positions: Span { start, len } });
            start += len;
            if len > Word::FREQUENT {
                words.swap(frequent, index);
                frequent += 1;
            }
        }
        let mut positions = vec![0; ids.len()];
        for (position, &id) in ids.iter().enumerate() {
            positions[self.counters[id as usize] as usize] = position as u32;
            self.counters[id as usize] += 1;
        }
        for word in &words {
            self.counters[word.id as usize] = 0;
        }
        (words, positions)
    }
}

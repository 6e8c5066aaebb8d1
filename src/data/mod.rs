//! Corpora, sampling, splits, tokenizing and batches. Knows nothing of tensors.

//! Structs that the host and the kernels share. Each is defined once, here, and its CUDA declaration is generated.

#![allow(missing_docs, reason = "each description names its fields")]

use bytemuck::{Pod, Zeroable};

/// A type that has a name in CUDA C++.
pub(crate) trait CType {
    fn c_name() -> String;
}

impl CType for u32 {
    fn c_name() -> String {
        "unsigned".into()
    }
}

impl CType for f32 {
    fn c_name() -> String {
        "float".into()
    }
}

impl<T: CType, const N: usize> CType for [T; N] {
    fn c_name() -> String {
        format!("Array<{}, {N}>", T::c_name())
    }
}

/// Defines a `repr(C)` struct with a `declaration()` that spells the same struct in CUDA C++.
macro_rules! shared_struct {
    ($(#[$meta:meta])* $vis:vis struct $name:ident { $($(#[$field_meta:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[repr(C)]
        #[derive(Clone, Copy)]
        $vis struct $name { $($(#[$field_meta])* pub $field: $type,)* }

        impl $crate::engine::backend::records::CType for $name {
            fn c_name() -> String {
                stringify!($name).into()
            }
        }

        impl $name {
            pub(crate) fn declaration() -> String {
                use $crate::engine::backend::records::CType;
                let fields = [$(format!("{} {};", <$type>::c_name(), stringify!($field))),*].join(" ");
                let (name, size, align) = (Self::c_name(), size_of::<Self>(), align_of::<Self>());
                format!("struct alignas({align}) {name} {{ {fields} }};\nstatic_assert(sizeof({name}) == {size});\n")
            }
        }
    };
}
pub(crate) use shared_struct;

/// An index that stands for no element.
pub const NOWHERE: u32 = u32::MAX;

shared_struct! {
    /// Consecutive rows, such as a sequence's tokens.
    #[derive(Debug, PartialEq, Pod, Zeroable)]
    pub struct Span {
        start: u32,
        len: u32,
    }
}

impl Span {
    /// Where these rows lie in a matrix with `width` columns.
    #[inline(always)]
    pub fn elements(self, width: usize) -> std::ops::Range<usize> {
        self.start as usize * width..(self.start + self.len) as usize * width
    }
}

shared_struct! {
    /// One distinct token id of a batch.
    #[derive(Debug, Pod, Zeroable)]
    pub struct DistinctId {
        id: u32,
        /// Its range of the list of positions, which is sorted by id.
        positions: Span,
    }
}

impl DistinctId {
    /// Ids with more positions than this come first in their list, and a block sums each one's gradient.
    pub const FREQUENT: u32 = 16;
}

shared_struct! {
    /// One sample of a [`Head`](crate::engine::nn::Head). Labels and flags are 0 or 1.
    #[derive(Debug, Pod, Zeroable)]
    pub struct Sample {
        /// Its sources, then its anchor, then its context.
        segments: Span,
        /// The number of its sources.
        sources: u32,
        label: u32,
        /// The class that the pair alone should get.
        label_without_context: u32,
        /// Whether its mask labels count in the loss.
        has_mask_labels: u32,
    }
}

shared_struct! {
    /// The numbers that change from one training step to the next.
    #[derive(Debug, Default, Pod, Zeroable)]
    pub struct Step {
        dropout_key: [u32; 2],
        /// The tokens and the sequences in the step's earlier microbatches.
        rows_before: [u32; 2],
        /// What one sample's cross-entropy counts for in the batch's loss.
        label_weight: f32,
        /// What one segment's mask cross-entropy counts for.
        mask_weight: f32,
        learning_rate: f32,
        /// The learning rate over Adam's first bias correction.
        step_size: f32,
        /// One over the square root of Adam's second bias correction.
        second_correction: f32,
    }
}

shared_struct! {
    /// Zeroes each element with a given probability and scales up the rest. Whether an element is dropped is a hash of
    /// the step's key, the site and its index in the whole batch, so that both passes and both backends agree with no
    /// stored mask, however the batch is split.
    #[derive(Debug)]
    pub struct Dropout {
        /// An element is dropped when its hash is below this.
        threshold: u32,
        scale: f32,
        /// A number that differs for each place in a model that has dropout.
        site: u32,
        /// 1 if the matrix has a row for each sequence, 0 if for each token.
        per_sequence: u32,
    }
}

impl Dropout {
    /// No dropout.
    pub const NONE: Self = Self { threshold: 0, scale: 1.0, site: 0, per_sequence: 0 };

    /// The same for a matrix that has a row for each sequence.
    pub fn of_sequences(self) -> Self {
        Self { per_sequence: 1, ..self }
    }

    /// Dropout of tokens' rows at site 0. [`Layout::dropout`](crate::engine::nn::Layout::dropout) checks the rate, and
    /// chooses a site.
    pub fn new(rate: f64) -> Self {
        Self { threshold: (rate * 2f64.powi(32)) as u32, scale: (1.0 / (1.0 - rate)) as f32, ..Self::NONE }
    }
}

shared_struct! {
    /// The gradient that a sum is added to, and one that it is taken from. The second, or both, may be [`NOWHERE`].
    #[derive(Debug, Pod, Zeroable)]
    pub struct Target {
        plus: u32,
        minus: u32,
    }
}

shared_struct! {
    /// A run of one tensor's parameters, for an optimizer. Flags are 0 or 1.
    #[derive(Debug, Pod, Zeroable)]
    pub struct Chunk {
        /// The start and the length are multiples of 4.
        start: u32,
        len: u32,
        /// All the chunks of its tensor.
        siblings: Span,
        /// Whether weight decay and LAMB's trust ratio apply.
        decayed: u32,
        /// Whether the optimizer zeroes its gradients.
        cleared: u32,
        /// What the step size is multiplied by.
        rate_multiplier: f32,
    }
}

impl Chunk {
    pub const MAX_LEN: usize = 8192;
}

shared_struct! {
    /// Where the head's tensors start among the parameters. Those that its shape lacks are not read.
    #[derive(Debug, Default)]
    pub struct HeadTensors {
        mask_weight: u32,
        mask_bias: u32,
        with_context_weight: u32,
        with_context_bias: u32,
        without_context_weight: u32,
        without_context_bias: u32,
    }
}

pub(crate) fn declarations() -> String {
    let batch = [Span::declaration(), DistinctId::declaration(), Sample::declaration(), Step::declaration()];
    batch.concat()
        + &Dropout::declaration()
        + &Target::declaration()
        + &Chunk::declaration()
        + &HeadTensors::declaration()
}

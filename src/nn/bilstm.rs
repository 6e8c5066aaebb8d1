//! A bidirectional LSTM over unpadded sequences, with the tensors of `torch.nn.LSTM`.
//!
//! One product gives the input's share of the gates, for every row and both directions, and one operation then runs all
//! time steps. Both read a packed copy of the weights, in the backend's own order and precision.

use super::{Layout, Tensor};
use crate::Result;
use crate::backend::ops::{
    At, Destination, Lstm, LstmBackward, LstmHistory, LstmShape, Matmul, Pack, Partials, Pass, Weight, WeightGradient,
    WeightShape, padded,
};
use crate::backend::records::{NOWHERE, Span, Target};
use crate::backend::{Backend, List};

/// A batch's sequences.
pub struct Sequences<'a, B: Backend> {
    /// Any list with an item for each row.
    pub rows: List<'a, B, u32>,
    /// As [`longest_first`] orders them.
    pub spans: List<'a, B, Span>,
}

pub fn longest_first(spans: &[Span]) -> Vec<Span> {
    let mut starts = vec![0; spans.iter().map(|span| span.len as usize + 1).max().unwrap_or(0)];
    for span in spans {
        starts[span.len as usize] += 1;
    }
    let mut longer = 0;
    for start in starts.iter_mut().rev() {
        longer += std::mem::replace(start, longer);
    }
    let mut sorted = spans.to_vec();
    for &span in spans {
        sorted[starts[span.len as usize]] = span;
        starts[span.len as usize] += 1;
    }
    sorted
}

struct Direction {
    input_weight: Tensor,
    hidden_weight: Tensor,
    biases: [Tensor; 2],
}

/// Says which parameter is at each place of the packed weights.
struct Places {
    inputs: usize,
    shape: LstmShape,
    gate_rows: Vec<Option<usize>>,
    directions: [Direction; 2],
}

impl Places {
    fn input(&self, direction: usize, gate: usize, column: usize) -> u32 {
        let row = self.gate_rows[gate].filter(|_| column < self.inputs);
        row.map_or(NOWHERE, |row| self.directions[direction].input_weight.index(row * self.inputs + column))
    }

    fn recurrent(&self, direction: usize, gate: usize, column: usize) -> u32 {
        let (tensors, hidden) = (&self.directions[direction], self.shape.hidden);
        self.gate_rows[gate].map_or(NOWHERE, |row| match column.checked_sub(hidden) {
            None => tensors.hidden_weight.index(row * hidden + column),
            Some(beyond) => tensors.biases.get(beyond).map_or(NOWHERE, |bias| bias.index(row)),
        })
    }

    /// A matrix with a row for each gate of each direction.
    fn matrix(&self, columns: usize, place: fn(&Self, usize, usize, usize) -> u32) -> impl Iterator<Item = u32> {
        let gates = self.shape.gates();
        (0..2 * gates)
            .flat_map(move |row| (0..columns).map(move |column| place(self, row / gates, row % gates, column)))
    }
}

pub struct BiLstm<B: Backend> {
    places: Places,
    /// The input weights, then the recurrent ones.
    packed: B::Operands,
    sources: B::Indices,
    packed_len: usize,
}

pub struct BiLstmState<B: Backend> {
    gates: B::Operands,
    /// Both hidden vectors of each row.
    pub output: B::Operands,
}

pub struct BiLstmGradients<B: Backend> {
    history: LstmHistory<B>,
    pub output: B::Operands,
    /// Of the input weights, and of the recurrent weights with the biases.
    pub partials: [Partials<B>; 2],
}

impl<B: Backend> BiLstm<B> {
    pub fn new(backend: &B, layout: &mut Layout, name: &str, inputs: usize, hidden: usize) -> Result<Self> {
        let mut direction = |suffix| {
            let mut add = |kind, shape: &[usize]| {
                layout.add(format!("{name}.{kind}_l0{suffix}"), shape, (hidden as f64).sqrt().recip())
            };
            Result::<_>::Ok(Direction {
                input_weight: add("weight_ih", &[4 * hidden, inputs])?,
                hidden_weight: add("weight_hh", &[4 * hidden, hidden])?,
                biases: [add("bias_ih", &[4 * hidden])?, add("bias_hh", &[4 * hidden])?],
            })
        };
        let directions = [direction("")?, direction("_reverse")?];
        let arrangement = backend.lstm_layout(hidden);
        let places = Places { inputs, shape: LstmShape { hidden }, gate_rows: arrangement.gate_rows, directions };
        let mut sources: Vec<u32> = places.matrix(padded(inputs), Places::input).collect();
        for direction in 0..2 {
            let source = |place: &Option<(usize, usize)>| {
                place.map_or(NOWHERE, |(gate, column)| places.recurrent(direction, gate, column))
            };
            sources.extend(arrangement.recurrent.iter().map(source));
        }
        Ok(Self {
            places,
            packed: backend.operands(sources.len())?,
            sources: backend.table(&sources)?,
            packed_len: sources.len(),
        })
    }

    fn input_shape(&self) -> WeightShape {
        WeightShape { outputs: 2 * self.places.shape.gates(), inputs: padded(self.places.inputs), groups: 1 }
    }

    fn recurrent_shape(&self) -> WeightShape {
        WeightShape { outputs: self.places.shape.gates(), inputs: self.places.shape.state(), groups: 2 }
    }

    fn recurrent(&self) -> At<&B::Operands> {
        At { buffer: &self.packed, start: self.input_shape().outputs * self.input_shape().inputs }
    }

    fn through_input_weights(
        &self,
        backend: &B,
        rows: List<B, u32>,
        pass: Pass<B>,
        input: &B::Operands,
        output: &mut B::Operands,
    ) -> Result<()> {
        backend.matmul(Matmul {
            rows,
            pass,
            shape: self.input_shape(),
            weight: Weight::Operands(At { buffer: &self.packed, start: 0 }),
            input,
            output,
        })
    }

    pub fn state(&self, backend: &B, rows: usize) -> Result<BiLstmState<B>> {
        let shape = self.places.shape;
        Ok(BiLstmState {
            gates: backend.operands(rows * 2 * shape.gates())?,
            output: backend.operands(rows * 2 * shape.hidden)?,
        })
    }

    pub fn gradients(&self, backend: &B, rows: usize) -> Result<BiLstmGradients<B>> {
        let partials = |shape: WeightShape, place| {
            let targets: Vec<_> =
                self.places.matrix(shape.inputs, place).map(|plus| Target { plus, minus: NOWHERE }).collect();
            Partials::new(backend, backend.weight_gradient_parts(shape), &targets)
        };
        let shape = self.places.shape;
        Ok(BiLstmGradients {
            history: LstmHistory {
                cells: backend.values(rows * 2 * shape.cells())?,
                states: backend.operands(rows * 2 * shape.state())?,
            },
            output: backend.operands(rows * 2 * shape.hidden)?,
            partials: [
                partials(self.input_shape(), Places::input)?,
                partials(self.recurrent_shape(), Places::recurrent)?,
            ],
        })
    }

    /// Must follow every change to the parameters.
    pub fn pack(&mut self, backend: &B, parameters: &B::Values) -> Result<()> {
        backend.pack(Pack { len: self.packed_len, sources: &self.sources, parameters, packed: &mut self.packed })
    }

    /// `input` is padded. With `gradients`, it keeps what the backward pass needs.
    pub fn forward(
        &self,
        backend: &B,
        sequences: &Sequences<B>,
        input: &B::Operands,
        BiLstmState { gates, output }: &mut BiLstmState<B>,
        gradients: Option<&mut BiLstmGradients<B>>,
    ) -> Result<()> {
        self.through_input_weights(backend, sequences.rows, Pass::FORWARD, input, gates)?;
        let history = gradients.map(|gradients| &mut gradients.history);
        backend.lstm(Lstm {
            sequences: sequences.spans,
            shape: self.places.shape,
            recurrent: self.recurrent(),
            gates,
            history,
            output,
        })
    }

    pub fn backward(
        &self,
        backend: &B,
        &Sequences { rows, spans }: &Sequences<B>,
        input: &B::Operands,
        BiLstmState { gates, .. }: &mut BiLstmState<B>,
        BiLstmGradients { history, output, partials }: &mut BiLstmGradients<B>,
        input_gradient: Option<&mut B::Operands>,
    ) -> Result<()> {
        let (shape, recurrent) = (self.places.shape, self.recurrent());
        backend.lstm_backward(LstmBackward {
            sequences: spans,
            shape,
            recurrent,
            cells: &history.cells,
            output_gradient: output,
            gates,
        })?;
        let weights = [(self.input_shape(), input), (self.recurrent_shape(), &history.states)];
        for ((shape, input), partials) in weights.into_iter().zip(partials) {
            let destination = Destination::Partials(partials);
            backend.weight_gradient(WeightGradient { rows, shape, input, output_gradient: gates, destination })?;
        }
        input_gradient
            .map_or(Ok(()), |gradient| self.through_input_weights(backend, rows, Pass::BACKWARD, gates, gradient))
    }
}

//! Predicts with a trained model, where an input that cannot be answered stops no other.

use std::borrow::Cow;

use serde::Serialize;

use super::folder::{WEIGHTS, open_weights};
use super::{Encoded, Input, Outputs, Task};
use crate::engine::backend::Device;
use crate::engine::{Module, Runner};
use crate::text::{BadRow, Id, Stored};
use crate::{Error, Result};

/// What [`Model::predict`](crate::Model::predict) gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Answers<P> {
    /// One prediction for each input, in order.
    pub predictions: Vec<P>,
    /// What the user should know, such as that a clause was too long for the encoder.
    pub notes: Vec<String>,
}

/// A line that cannot be answered. As JSON, it is what `wherefore predict` prints in the line's place.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct LineError {
    /// The line's number, counting from 1.
    pub line: usize,
    /// The line's id, if one could be read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Id>,
    /// What is wrong with it.
    pub error: String,
}

/// A line's input with its prediction, or else its error.
pub type Answered<I> = Result<(I, <I as Input>::Prediction), LineError>;

/// A trained model of a known task, on a device. [`Model`](crate::Model) holds one of any task.
pub struct Predictor<T: Task> {
    pub(crate) task: T,
    runner: Runner<T::Module>,
}

/// The inputs that can be answered, and for each of all that were given, why it cannot be.
struct Screened<'a, I: Input> {
    inputs: Cow<'a, [I]>,
    encoded: Option<Encoded<<I::Task as Task>::Data>>,
    refusals: Vec<Option<Error>>,
}

impl<I: Input<Task = T>, T: Task<Input = I>> Predictor<T> {
    /// Opens the folder that training wrote. Nothing is read from it afterwards.
    pub fn open(folder: &Stored, device: Device) -> Result<Self> {
        let task = T::open(folder)?;
        let module = task.module()?;
        let weights = open_weights(&folder.join(WEIGHTS), module.layout())?;
        Ok(Self { task, runner: Runner::new(device, module, |start, values| weights.read(start, values))? })
    }

    /// Does the host's parallel work on this model's own threads.
    pub(crate) fn on_threads<R: Send>(&self, work: impl FnOnce(&T) -> R + Send) -> R {
        self.runner.prepare(|| work(&self.task))
    }

    pub(crate) fn encode(&self, inputs: &[I]) -> Result<Encoded<T::Data>> {
        self.on_threads(|task| task.encode(inputs))
    }

    pub(crate) fn outputs(&self, data: &T::Data) -> Result<Outputs<T>> {
        self.runner.predict(data)
    }

    pub(crate) fn check(&self, input: &I) -> Result<()> {
        self.task.admit(input)?;
        let refusal = self.encode(std::slice::from_ref(input))?.refusals.into_iter().flatten().next();
        refusal.map_or(Ok(()), |cause| Err(input.error(cause)))
    }

    pub(crate) fn predict(&self, inputs: &[I]) -> Result<Answers<I::Prediction>> {
        let Screened { inputs, encoded, refusals } = self.screen(inputs)?;
        refusals.into_iter().flatten().next().map_or_else(|| self.answer(&inputs, encoded), Err)
    }

    pub(crate) fn predict_each(&self, inputs: &[I]) -> Result<Answers<Result<I::Prediction>>> {
        let Screened { inputs, encoded, refusals } = self.screen(inputs)?;
        let Answers { predictions, notes } = self.answer(&inputs, encoded)?;
        Ok(Answers { predictions: interleave(refusals, predictions.into_iter().map(Ok)), notes })
    }

    /// Answers the rows of a file. Each one that is bad, or that the model cannot take, gets its error in its place.
    pub fn predict_rows(&self, rows: Vec<Result<I, BadRow>>) -> Result<Answers<Answered<I>>> {
        let (mut inputs, mut unread) = (Vec::with_capacity(rows.len()), Vec::with_capacity(rows.len()));
        for row in rows {
            let error = |bad: BadRow| LineError { line: bad.origin.line, id: bad.id, error: bad.cause };
            unread.push(row.map(|input| inputs.push(input)).map_err(error).err());
        }
        let Answers { predictions, notes } = self.predict_each(&inputs)?;
        let answered = inputs.into_iter().zip(predictions).map(|(input, prediction)| match prediction {
            Ok(prediction) => Ok((input, prediction)),
            Err(error) => {
                let (origin, id) = input.place();
                let error = if let Error::Line { cause, .. } = error { cause } else { error.to_string() };
                Err(LineError { line: origin.map_or(0, |origin| origin.line), id: Some(id.clone()), error })
            }
        });
        Ok(Answers { predictions: interleave(unread, answered), notes })
    }

    fn answer(&self, inputs: &[I], encoded: Option<Encoded<T::Data>>) -> Result<Answers<I::Prediction>> {
        let Some(Encoded { data, notes, .. }) = encoded else {
            return Ok(Answers { predictions: Vec::new(), notes: Vec::new() });
        };
        let outputs = self.outputs(&data)?;
        let decode = |task: &T| task.decode(inputs, &data, outputs);
        // One input is decoded sooner than a thread is woken.
        let predictions = if inputs.len() == 1 { decode(&self.task) } else { self.on_threads(decode) };
        Ok(Answers { predictions, notes })
    }

    /// Checks every input. Good ones are encoded only once, unless there is a bad one among them.
    fn screen<'a>(&self, all: &'a [I]) -> Result<Screened<'a, I>> {
        let mut refusals = Vec::from_iter(all.iter().map(|input| self.task.admit(input).err()));
        loop {
            let left = all.iter().zip(&refusals).filter(|(_, refusal)| refusal.is_none()).map(|(input, _)| input);
            let inputs = if refusals.iter().all(Option::is_none) { all.into() } else { Cow::from_iter(left.cloned()) };
            if inputs.is_empty() {
                return Ok(Screened { inputs, encoded: None, refusals });
            }
            let encoded = self.encode(&inputs);
            let refusal = |(index, input): (usize, &I)| match &encoded {
                Ok(encoded) => encoded.refusals[index].clone().map(|cause| input.error(cause)),
                Err(_) => self.check(input).err(),
            };
            let found = Vec::from_iter(inputs.iter().enumerate().map(refusal));
            if found.iter().all(Option::is_none) {
                return Ok(Screened { inputs, encoded: Some(encoded?), refusals });
            }
            let unrefused = refusals.iter_mut().filter(|refusal| refusal.is_none());
            unrefused.zip(found).for_each(|(place, found)| *place = found);
        }
    }
}

/// Each error in its place, and the next of `others` wherever there is none.
fn interleave<T, E>(errors: Vec<Option<E>>, mut others: impl Iterator<Item = Result<T, E>>) -> Vec<Result<T, E>> {
    errors.into_iter().filter_map(|error| error.map(Err).or_else(|| others.next())).collect()
}

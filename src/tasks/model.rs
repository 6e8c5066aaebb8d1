//! Opening a trained model, and predicting with it.

use std::any::Any;
use std::path::Path;

use super::TaskKind;
use crate::engine::backend::{Device, DeviceOptions, Precision};
use crate::run::folder::open_device;
use crate::run::{Answers, Input, LineError, Predictor, Task};
use crate::text::Stored;
use crate::{Error, Result, with_task};

/// A trained model on a device.
///
/// Any number of threads may predict with one model at once. On the CPU they share its weights and its threads; on a
/// GPU they tokenize side by side and take turns on its stream. No call's answers depend on another call.
pub struct Model {
    task: TaskKind,
    /// The [`Predictor`] of that task.
    predictor: Box<dyn Any + Send + Sync>,
    device: String,
    precision: Precision,
    is_on_gpu: bool,
}

impl Model {
    /// Opens the folder that training wrote. Nothing is read from it afterwards.
    pub fn open(folder: impl AsRef<Path>, device: DeviceOptions) -> Result<Self> {
        Self::load(folder.as_ref().into(), device)
    }

    /// Loads a model from the names and contents of its folder's files: `config.json`, `model.safetensors`, and either
    /// `vocab.txt` or `tokenizer.json` and `tokenizer_config.json`. The bytes are not needed afterwards.
    ///
    /// For a model of format 1 or 2, add `metrics.json`, which tells whether it was taught conditions.
    pub fn from_bytes(files: &[(&str, &[u8])], device: DeviceOptions) -> Result<Self> {
        Self::load(Stored::in_memory(files), device)
    }

    fn load(folder: Stored, options: DeviceOptions) -> Result<Self> {
        let (task, device) = (TaskKind::of_model(&folder)?, open_device(&folder, options)?);
        let (name, precision, is_on_gpu) = (device.name(), device.precision(), matches!(device, Device::Cuda(_)));
        let predictor =
            with_task!(task, T => Box::new(Predictor::<T>::open(&folder, device)?) as Box<dyn Any + Send + Sync>);
        Ok(Self { task, predictor, device: name, precision, is_on_gpu })
    }

    /// Its task, which decides the inputs that it takes.
    pub fn task(&self) -> TaskKind {
        self.task
    }

    /// The name of the GPU or the CPU that it runs on.
    pub fn device(&self) -> &str {
        &self.device
    }

    /// Whether that is a GPU.
    pub fn is_on_gpu(&self) -> bool {
        self.is_on_gpu
    }

    /// The precision that it computes in.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// Fails if this model cannot answer `input`: it is invalid or of another task, has too many causes, or is in words
    /// that the model does not know. No other input affects that.
    pub fn check<I: Input>(&self, input: &I) -> Result<()> {
        self.predictor::<I>()?.check(input)
    }

    /// Predicts for any number of [`Document`](crate::Document)s or [`Relation`](crate::Relation)s, in batches of bounded size. Many in one call are
    /// faster than one at a time. It fails as a whole if any fails its [`check`](Self::check).
    pub fn predict<I: Input>(&self, inputs: &[I]) -> Result<Answers<I::Prediction>> {
        self.predictor::<I>()?.predict(inputs)
    }

    /// As [`predict`](Self::predict), but an input that fails its check gets its error, and the others their answers. It
    /// fails as a whole only if the device or the model does.
    pub fn predict_each<I: Input>(&self, inputs: &[I]) -> Result<Answers<Result<I::Prediction>>> {
        self.predictor::<I>()?.predict_each(inputs)
    }

    /// Predicts for JSON lines in UTF-8, as `wherefore predict` does: each gets its prediction as JSON, or its error.
    pub fn predict_lines(&self, text: impl AsRef<[u8]>) -> Result<Answers<Result<String, LineError>>> {
        with_task!(self.task, T => self.answer_as_json::<<T as Task>::Input>(text.as_ref()))
    }

    fn answer_as_json<I: Input>(&self, text: &[u8]) -> Result<Answers<Result<String, LineError>>> {
        let rows = I::stream_bytes(text)?.collect::<Result<_>>()?;
        let Answers { predictions, notes } = self.predictor::<I>()?.predict_rows(rows)?;
        let json = |(_, prediction)| serde_json::to_string(&prediction).expect("every prediction has a JSON form");
        Ok(Answers { predictions: predictions.into_iter().map(|answered| answered.map(json)).collect(), notes })
    }

    /// The model with its task known, or an error if it takes other inputs than `I`.
    pub fn predictor<I: Input>(&self) -> Result<&Predictor<I::Task>> {
        self.predictor.downcast_ref().ok_or_else(|| {
            let (task, inputs) = with_task!(self.task, T => (T::NAME, <T as Task>::Input::PLURAL));
            Error::Data(format!("this is a {task} model, which takes {inputs}, not {}", I::PLURAL))
        })
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter
            .debug_struct("Model")
            .field("task", &self.task())
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}

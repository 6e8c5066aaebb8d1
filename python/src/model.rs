//! An open model, and its answers as Python's objects.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};
use wherefore::run::Options;
use wherefore::run::options::from_options;
use wherefore::tasks::{AnsweredLines, Source, Streaming};
use wherefore::{DeviceOptions, Error};

use crate::{detached, exception, json};

/// An interrupted call still finishes its batch, which on a CPU must not take minutes.
const CPU_BATCH_BYTES: usize = 1 << 17;

#[pyclass(frozen, module = "wherefore._native")]
pub struct Model {
    model: wherefore::Model,
}

/// The lines that some predictions came from, which can explain them.
#[pyclass(frozen, module = "wherefore._native")]
pub struct Batch(Mutex<AnsweredLines>);

#[pymethods]
impl Batch {
    fn explain(&self, index: usize) -> Vec<(String, String)> {
        let pieces = self.0.lock().unwrap_or_else(PoisonError::into_inner).explain(index).0.into_iter();
        let named = |(emphasis, text)| (format!("{emphasis:?}").to_lowercase(), text);
        pieces.map(|piece| piece.map_or_else(|| ("plain".into(), "\n".into()), named)).collect()
    }
}

/// What a call has answered so far.
struct Answers {
    /// The class of a prediction.
    class: Py<PyAny>,
    predictions: Py<PyList>,
    notes: Vec<String>,
    /// The places of the errors among the predictions.
    failures: Vec<usize>,
}

impl Answers {
    fn add(&mut self, py: Python, mut lines: AnsweredLines) -> PyResult<()> {
        self.notes.append(&mut lines.notes);
        let (batch, mut buffer) = (Bound::new(py, Batch(Mutex::new(lines)))?, Vec::new());
        let (lines, predictions) =
            (batch.get().0.lock().unwrap_or_else(PoisonError::into_inner), self.predictions.bind(py));
        let mut made = Vec::with_capacity(lines.len());
        for index in 0..lines.len() {
            self.failures.extend(lines.error(index).map(|_| predictions.len() + index));
            let prediction = self.class.bind(py).call1((json::parse(py, lines.json(index, &mut buffer))?,))?;
            prediction.setattr(intern!(py, "_batch"), &batch)?;
            prediction.setattr(intern!(py, "_index"), index)?;
            made.push(prediction);
        }
        made.into_iter().try_for_each(|prediction| predictions.append(prediction))
    }
}

#[pymethods]
impl Model {
    #[new]
    fn open(py: Python, folder: PathBuf, options: &str) -> PyResult<Self> {
        detached(py, || {
            let options: Options = serde_json::from_str(options).map_err(|error| Error::Settings(error.to_string()))?;
            wherefore::Model::open(folder, from_options::<DeviceOptions>(&options)?).map(|model| Self { model })
        })
    }

    #[getter]
    fn task(&self) -> &str {
        self.model.task().name()
    }

    #[getter]
    fn device(&self) -> &str {
        self.model.device()
    }

    #[getter]
    fn precision(&self) -> String {
        self.model.precision().to_string()
    }

    #[getter]
    fn is_on_gpu(&self) -> bool {
        self.model.is_on_gpu()
    }

    #[expect(clippy::too_many_arguments, reason = "they are `Model.predict`'s keywords")]
    fn predict(
        &self,
        source: &Bound<PyAny>,
        column: Option<&str>,
        encoding: Option<&str>,
        conditions: Option<&Self>,
        prediction_class: Py<PyAny>,
        predictions: Py<PyList>,
        tell: Option<Py<PyAny>>,
    ) -> PyResult<(Vec<String>, Vec<usize>)> {
        let py = source.py();
        let path;
        let source = match source.cast::<PyBytes>() {
            Ok(lines) => Source::Bytes(lines.as_bytes()),
            Err(_) => {
                path = source.extract::<PathBuf>()?;
                Source::File(&path)
            }
        };
        let mut how = Streaming::default();
        (how.column, how.conditions) = (column, conditions.map(|conditions| &conditions.model));
        if let Some(label) = encoding {
            how.encoding =
                label.parse().map_err(|cause| exception(py, Error::Settings(format!("`--encoding`: {cause}"))))?;
        }
        if !self.model.is_on_gpu() {
            how.batch_bytes = CPU_BATCH_BYTES;
        }
        let mut answers = Answers { class: prediction_class, predictions, notes: Vec::new(), failures: Vec::new() };
        let mut raised = None;
        let mut take = |lines| {
            let add = |py: Python| {
                answers.add(py, lines)?;
                tell.as_ref().map_or(Ok(true), |tell| tell.bind(py).call1((py.None(),))?.is_truthy())
            };
            match Python::try_attach(add) {
                Some(Ok(true)) => return Ok(()),
                Some(Err(error)) => raised = Some(error),
                _ => {}
            }
            Err(Error::Stopped { step: 0, steps: 0 })
        };
        let outcome = py.detach(|| self.model.predict_stream(source, how, &mut take));
        outcome.map_err(|error| raised.unwrap_or_else(|| exception(py, error)))?;
        Ok((answers.notes, answers.failures))
    }
}

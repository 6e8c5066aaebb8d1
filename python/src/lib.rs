//! `wherefore._native`. `wherefore/_native.pyi` describes it, and the modules beside that are what users call.

mod json;
mod model;

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::path::PathBuf;

use pyo3::prelude::*;
use wherefore::cli::calls::{self, Call, Given};
use wherefore::{Error, Event};

#[global_allocator]
static ALLOCATOR: wherefore::CommandAllocator = wherefore::CommandAllocator;

/// The exception of `wherefore.errors` that stands for an error.
fn exception(py: Python, error: Error) -> PyErr {
    let (errno, path, line) = match &error {
        Error::Io { path, source } => (source.raw_os_error(), Some(path), None),
        Error::Line { path, line, .. } => (None, Some(path), Some(*line)),
        Error::File { path, .. } => (None, Some(path), None),
        _ => (None, None, None),
    };
    let details = (error.code(), error.to_string(), errno, path.map(|path| path.as_os_str()), line);
    let made = py.import("wherefore.errors").and_then(|errors| errors.call_method1("_from_native", details));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

/// Works without the GIL, on threads of its own: rayon's global ones are gone in a forked process.
fn detached<T: Send>(py: Python, work: impl FnOnce() -> wherefore::Result<T> + Send) -> PyResult<T> {
    let in_pool = || rayon::ThreadPoolBuilder::new().build().map_err(Error::thread)?.install(work);
    py.detach(in_pool).map_err(|error| exception(py, error))
}

#[derive(FromPyObject)]
enum OptionValue {
    Truth(bool),
    Text(OsString),
}

#[pyfunction]
fn call<'py>(
    py: Python<'py>,
    names: Vec<String>,
    operands: Vec<OsString>,
    options: Vec<(String, OptionValue)>,
    scratch: Option<PathBuf>,
    tell: Py<PyAny>,
) -> PyResult<Bound<'py, PyAny>> {
    let given = |(name, value)| match value {
        OptionValue::Truth(truth) => (name, Given::Truth(truth)),
        OptionValue::Text(text) => (name, Given::Text(text)),
    };
    let call = Call {
        names: &names,
        operands,
        options: options.into_iter().map(given).collect(),
        scratch: scratch.as_deref(),
    };
    let mut on_event = |event: Event| {
        let goes_on = |py: Python| tell.bind(py).call1((pythonize::pythonize(py, &event)?,))?.is_truthy();
        // There is nobody to tell once the interpreter is shutting down.
        match Python::try_attach(|py| goes_on(py).unwrap_or(false)) {
            Some(true) => ControlFlow::Continue(()),
            _ => ControlFlow::Break(()),
        }
    };
    let result = detached(py, || call.run(&mut on_event))?;
    json::parse(py, result.to_string().as_bytes())
}

#[pyfunction]
fn options(py: Python, names: Vec<String>) -> PyResult<Vec<(String, String)>> {
    calls::options(&names).map_err(|error| exception(py, error))
}

#[pyfunction(name = "main")]
fn run_command_line(py: Python, words: Vec<OsString>) -> u8 {
    py.detach(|| wherefore::cli::main(words))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<model::Model>()?;
    module.add_class::<model::Batch>()?;
    module.add_function(wrap_pyfunction!(json::json_lines, module)?)?;
    module.add_function(wrap_pyfunction!(call, module)?)?;
    module.add_function(wrap_pyfunction!(options, module)?)?;
    module.add_function(wrap_pyfunction!(run_command_line, module)?)
}

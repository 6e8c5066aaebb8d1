//! Python's objects as JSON, and back. Rows take the same way as a file's lines, so they are read and refused alike.

use std::io::Write;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString};

/// No field that is read lies nearly so deep, and an object that holds itself has no end.
const MAX_DEPTH: usize = 8;

pub fn parse<'py>(py: Python<'py>, json: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    Ok(serde_transcode::transcode(&mut parser, pythonize::Pythonizer::new(py))?)
}

/// A JSON line for each row. A row that is no mapping is a text. `plain` turns any other type into one of JSON's.
#[pyfunction]
pub fn json_lines<'py>(rows: &Bound<'py, PyAny>, plain: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    let mut writer = Writer { json: Vec::new(), plain };
    for row in rows.try_iter()? {
        let mut row = row?;
        if !row.is_instance_of::<PyDict>() && !row.is_instance_of::<PyString>() {
            row = plain.call1((row,))?;
        }
        match row.cast::<PyDict>() {
            // A file that starts with `{}` would be taken for plain text.
            Ok(fields) if fields.is_empty() => writer.json.extend(br#"{"text":null}"#),
            Ok(_) => writer.write(&row, 0)?,
            Err(_) => {
                writer.json.extend(br#"{"text":"#);
                writer.write(&row, 1)?;
                writer.json.push(b'}');
            }
        }
        writer.json.push(b'\n');
        rows.py().check_signals()?;
    }
    Ok(PyBytes::new(rows.py(), &writer.json))
}

struct Writer<'a, 'py> {
    json: Vec<u8>,
    plain: &'a Bound<'py, PyAny>,
}

impl<'py> Writer<'_, 'py> {
    fn write(&mut self, value: &Bound<'py, PyAny>, depth: usize) -> PyResult<()> {
        let written = if let Ok(text) = value.cast::<PyString>() {
            return self.write_text(text);
        } else if value.is_none() || depth > MAX_DEPTH {
            serde_json::to_writer(&mut self.json, &())
        } else if let Ok(truth) = value.cast::<PyBool>() {
            serde_json::to_writer(&mut self.json, &truth.is_true())
        } else if value.is_instance_of::<PyInt>() {
            match value.extract::<i64>() {
                Ok(integer) => serde_json::to_writer(&mut self.json, &integer),
                Err(_) => return Ok(write!(self.json, "{}", value.call_method0("__index__")?.str()?)?),
            }
        } else if let Ok(number) = value.cast::<PyFloat>() {
            // NaN, which is how pandas spells an empty cell, becomes null.
            serde_json::to_writer(&mut self.json, &number.value())
        } else if let Ok(items) = value.cast::<PyList>() {
            return self.write_each(items.iter(), *b"[]", |this, item| this.write(&item, depth + 1));
        } else if let Ok(fields) = value.cast::<PyDict>() {
            return self.write_each(fields.iter(), *b"{}", |this, (name, value)| {
                this.write_text(&name.str()?)?;
                this.json.push(b':');
                this.write(&value, depth + 1)
            });
        } else {
            return self.write(&self.plain.call1((value,))?, depth + 1);
        };
        written.map_err(|error| PyValueError::new_err(error.to_string()))
    }

    fn write_text(&mut self, text: &Bound<PyString>) -> PyResult<()> {
        match text.to_str() {
            Ok(text) => serde_json::to_writer(&mut self.json, text).map_err(std::io::Error::from)?,
            // A lone surrogate has no UTF-8. Escaped, it spoils its own field and no other.
            Err(_) => write!(self.json, "{}", text.py().import("json")?.call_method1("dumps", (text,))?)?,
        }
        Ok(())
    }

    fn write_each<T>(
        &mut self,
        items: impl Iterator<Item = T>,
        [open, close]: [u8; 2],
        write: impl Fn(&mut Self, T) -> PyResult<()>,
    ) -> PyResult<()> {
        self.json.push(open);
        for (index, item) in items.enumerate() {
            self.json.extend((index > 0).then_some(b','));
            write(self, item)?;
        }
        self.json.push(close);
        Ok(())
    }
}

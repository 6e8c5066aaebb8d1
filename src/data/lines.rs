//! The lines of a UTF-8 file, numbered for error messages.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::path::Path;

use super::Origin;
use crate::{Error, Result};

/// Reads one line at a time, passing over blank lines, byte-order marks and the whitespace around each line.
pub(super) struct Lines {
    reader: BufReader<Box<dyn Read + Send>>,
    line: String,
    origin: Origin,
}

impl Lines {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self::new(File::open(path).map_err(Error::io(path))?, path))
    }

    pub fn new(reader: impl Read + Send + 'static, name: &Path) -> Self {
        let reader = BufReader::with_capacity(1 << 16, Box::new(reader) as Box<dyn Read + Send>);
        Self { reader, line: String::new(), origin: Origin { path: name.into(), line: 0, is_ecpe: false } }
    }

    /// Moves to the next line; false at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            self.line.clear();
            self.origin.line += 1;
            match self.reader.read_line(&mut self.line) {
                Ok(0) => return Ok(false),
                Ok(_) if self.text().is_empty() => {}
                Ok(_) => return Ok(true),
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    return Err(self.error("not UTF-8 text; save the file as UTF-8, uncompressed"));
                }
                Err(error) => return Err(Error::io(&self.origin.path)(error)),
            }
        }
    }

    pub fn text(&self) -> &str {
        self.line.trim_start_matches('\u{feff}').trim()
    }

    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    pub fn error(&self, cause: impl Into<String>) -> Error {
        self.origin.error(cause)
    }

    /// An error that quotes the current line.
    pub fn expected(&self, what: &str) -> Error {
        self.error(format!("expected {what}, but found `{}`", excerpt(self.text())))
    }
}

/// The start of `text`, short and printable enough for an error message.
pub(super) fn excerpt(text: &str) -> String {
    const LENGTH: usize = 40;
    let start = text.chars().take(LENGTH).map(|c| if c.is_control() { ' ' } else { c });
    start.chain(text.chars().nth(LENGTH).map(|_| '…')).collect()
}

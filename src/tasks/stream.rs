//! Answers a file of any size a batch at a time, as `wherefore predict` does.

use std::collections::VecDeque;
use std::path::Path;

use super::pairs::{Story, add_conditions};
use super::{Model, TaskKind};
use crate::run::{Answered, Answers, Arrivals, Emphasis, Explanation, Input, LineError, Task};
use crate::text::{BadRow, Encoding};
use crate::{Error, Result, with_task};

/// What a clause or a relation takes besides its text.
const OVERHEAD_BYTES: usize = 16;

/// Where the rows to answer are.
#[derive(Clone, Copy, Debug)]
pub enum Source<'a> {
    /// Anything that `wherefore predict` reads; `-` is standard input.
    File(&'a Path),
    /// The content of such a file, in UTF-8.
    Bytes(&'a [u8]),
}

/// How [`Model::predict_stream`] reads its rows, and what it adds to their answers.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Streaming<'a> {
    /// For a file of raw text, the column or the key that holds the text.
    pub column: Option<&'a str>,
    /// The encoding of a file.
    pub encoding: Encoding,
    /// For a pairs model, the conditional model to ask about each pair.
    pub conditions: Option<&'a Model>,
    /// A batch is full at this many bytes of text. It changes no prediction.
    pub batch_bytes: usize,
}

impl Default for Streaming<'_> {
    fn default() -> Self {
        Self { column: None, encoding: Encoding::default(), conditions: None, batch_bytes: 1 << 21 }
    }
}

/// A batch of lines of any task, each with its prediction or its error. An index that is out of range panics.
pub struct AnsweredLines {
    /// What the user should know about them.
    pub notes: Vec<String>,
    lines: Box<dyn Lines>,
}

trait Lines: Send {
    fn len(&self) -> usize;
    fn error(&self, index: usize) -> Option<&LineError>;
    fn write_json(&self, index: usize, json: &mut Vec<u8>) -> serde_json::Result<()>;
    fn explain(&self, index: usize) -> Explanation;
}

impl<I: Input> Lines for Vec<Answered<I>> {
    fn len(&self) -> usize {
        self.len()
    }

    fn error(&self, index: usize) -> Option<&LineError> {
        self[index].as_ref().err()
    }

    fn write_json(&self, index: usize, json: &mut Vec<u8>) -> serde_json::Result<()> {
        match &self[index] {
            Ok((_, prediction)) => serde_json::to_writer(json, prediction),
            Err(bad) => serde_json::to_writer(json, bad),
        }
    }

    fn explain(&self, index: usize) -> Explanation {
        match &self[index] {
            Ok((input, prediction)) => I::Task::explain(input, prediction),
            Err(LineError { line, error, .. }) => {
                Explanation(vec![Some((Emphasis::Heading, format!("line {line}: error: {error}"))), None])
            }
        }
    }
}

impl AnsweredLines {
    /// The number of lines.
    pub fn len(&self) -> usize {
        self.lines.len()
    }

    /// Whether it has only notes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Why a line could not be answered, if it could not.
    pub fn error(&self, index: usize) -> Option<&LineError> {
        self.lines.error(index)
    }

    /// What `wherefore predict` prints for a line. It replaces the content of `buffer`.
    pub fn json<'a>(&self, index: usize, buffer: &'a mut Vec<u8>) -> &'a [u8] {
        buffer.clear();
        self.lines.write_json(index, buffer).expect("every prediction has a JSON form");
        buffer
    }

    /// What `wherefore predict --explain` shows for it.
    pub fn explain(&self, index: usize) -> Explanation {
        self.lines.explain(index)
    }
}

type Take<'a> = &'a mut dyn FnMut(AnsweredLines) -> Result<()>;
/// Adds to a batch's predictions, and gives notes.
type Complete<'a, I> = &'a (dyn Fn(&mut [Answered<I>]) -> Result<Vec<String>> + Sync);

impl Model {
    /// Hands `take` the answers in order, a batch at a time, while the next are computed. An error from `take` ends it.
    pub fn predict_stream(&self, source: Source, how: Streaming, take: Take) -> Result<()> {
        let Some(conditional) = how.conditions else {
            return with_task!(self.task(), T => self.answer::<<T as Task>::Input>(source, how, &|_| Ok(Vec::new()), take));
        };
        let refusal = match (self.task(), conditional.task()) {
            (TaskKind::Pairs, TaskKind::Conditional) => None,
            (TaskKind::Pairs, other) => Some(format!("takes a conditional model, not a {} one", other.name())),
            (other, _) => Some(format!("goes with a pairs model, not with a {} one", other.name())),
        };
        refusal.map_or(Ok(()), |cause| Err(Error::Settings(format!("`--conditions` {cause}"))))?;
        let complete = |answered: &mut [Answered<Story>]| {
            add_conditions(conditional, answered.iter_mut().flatten().map(|(_, prediction)| prediction))
        };
        self.answer(source, how, &complete, take)
    }

    fn answer<I: Input>(&self, source: Source, how: Streaming, complete: Complete<I>, take: Take) -> Result<()> {
        let predictor = self.predictor::<I>()?;
        let mut rows = match (source, how.column) {
            (Source::File(path), Some(column)) => I::stream_column(path, how.encoding, column),
            (Source::File(path), None) => I::stream(path, how.encoding),
            (Source::Bytes(bytes), None) => I::stream_bytes(bytes),
            (Source::Bytes(_), Some(_)) => Err(Error::Settings("`--column` is for a file or a table".into())),
        }?;
        if !rows.notes.is_empty() {
            take(AnsweredLines { notes: std::mem::take(&mut rows.notes), lines: Box::new(Vec::<Answered<I>>::new()) })?;
        }
        let answer = |batch: Result<Vec<Result<I, BadRow>>>| {
            let Answers { mut predictions, mut notes } = predictor.predict_rows(batch?)?;
            notes.extend(complete(&mut predictions)?);
            Result::<_>::Ok(AnsweredLines { notes, lines: Box::new(predictions) })
        };
        let is_live = match source {
            // Starting a thread takes longer than answering one short document.
            Source::Bytes(bytes) if bytes.len() <= how.batch_bytes => return take(answer(rows.collect())?),
            Source::Bytes(_) => false,
            Source::File(path) => is_live(path),
        };
        let size = |row: &Result<I, BadRow>| match row {
            Ok(input) => input.texts().map(|text| text.len() + OVERHEAD_BYTES).sum(),
            Err(bad) => bad.cause.len() + OVERHEAD_BYTES,
        };
        let mut batches = Arrivals::of(rows, size, how.batch_bytes.max(1), is_live)?;
        // With two batches under way, one keeps a GPU busy while the other is tokenized or decoded.
        let ahead = 1 + usize::from(self.is_on_gpu());
        std::thread::scope(|scope| {
            let mut under_way = VecDeque::new();
            loop {
                let answered = match under_way.pop_front().map(std::thread::ScopedJoinHandle::join) {
                    Some(joined) => joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                    None => match batches.next() {
                        Some(batch) => answer(batch),
                        None => return Ok(()),
                    },
                }?;
                while under_way.len() < ahead
                    && batches.is_ready()
                    && let Some(batch) = batches.next()
                {
                    let started = std::thread::Builder::new().spawn_scoped(scope, || answer(batch));
                    under_way.push_back(started.map_err(Error::thread)?);
                }
                take(answered)?;
            }
        })
    }
}

/// Whether the input is a pipe or a terminal, whose writer may be waiting for an answer.
fn is_live(file: &Path) -> bool {
    let path = if file == Path::new("-") { Path::new("/dev/stdin") } else { file };
    match path.metadata() {
        Ok(found) => !found.is_file() && !found.is_dir(),
        Err(_) => path != file,
    }
}

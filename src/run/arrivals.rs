//! Reads inputs on another thread, and hands them over in batches of bounded size.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use crate::{Error, Result};

/// The batches, and then the error that ended the inputs, if one did.
pub struct Arrivals<T> {
    queue: Arc<Queue<T>>,
    /// Left behind if the batches are not read to their end: it may be blocked on standard input.
    reader: Option<JoinHandle<Result<()>>>,
}

struct Queue<T> {
    waiting: Mutex<Waiting<T>>,
    changed: Condvar,
    /// A batch is handed over once it has this many bytes.
    enough: usize,
    /// The reader waits once it has this many.
    full: usize,
}

struct Waiting<T> {
    inputs: Vec<T>,
    bytes: usize,
    ended: bool,
}

impl<T> Queue<T> {
    fn once(&self, ready: impl Fn(&Waiting<T>) -> bool) -> MutexGuard<'_, Waiting<T>> {
        let waiting = self.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        self.changed.wait_while(waiting, |waiting| !ready(waiting)).unwrap_or_else(PoisonError::into_inner)
    }

    fn push(&self, bytes: usize, input: T) {
        let mut waiting = self.once(|waiting| waiting.bytes < self.full);
        // Waking is a system call, so it is done once for each batch.
        let completes = waiting.bytes < self.enough && waiting.bytes + bytes >= self.enough;
        waiting.inputs.push(input);
        waiting.bytes += bytes;
        drop(waiting);
        if completes {
            self.changed.notify_one();
        }
    }
}

/// Ends the queue when the reader returns or panics.
struct Writer<T>(Arc<Queue<T>>);

impl<T> Drop for Writer<T> {
    fn drop(&mut self) {
        self.0.once(|_| true).ended = true;
        self.0.changed.notify_one();
    }
}

impl<T: Send + 'static> Arrivals<T> {
    /// If the inputs are `live`, a batch is whatever has arrived. Otherwise each is `full`, and so the same on every run.
    pub fn of(
        mut inputs: impl Iterator<Item = Result<T>> + Send + 'static,
        size: impl Fn(&T) -> usize + Send + 'static,
        full: usize,
        live: bool,
    ) -> Result<Self> {
        let queue = Arc::new(Queue {
            waiting: Mutex::new(Waiting { inputs: Vec::new(), bytes: 0, ended: false }),
            changed: Condvar::new(),
            enough: if live { 1 } else { full },
            full,
        });
        let writer = Writer(queue.clone());
        let read = move || inputs.try_for_each(|input| input.map(|input| writer.0.push(size(&input), input)));
        Ok(Self { queue, reader: Some(std::thread::Builder::new().spawn(read).map_err(Error::thread)?) })
    }

    /// Whether asking for the next batch would not wait for the inputs' writer.
    pub fn is_ready(&self) -> bool {
        self.queue.enough > 1 || !self.queue.once(|_| true).inputs.is_empty()
    }
}

impl<T> Iterator for Arrivals<T> {
    type Item = Result<Vec<T>>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut waiting = self.queue.once(|waiting| waiting.bytes >= self.queue.enough || waiting.ended);
        // The first of many inputs wakes this thread, often on the reader's core. Giving way lets the others join it.
        let mut before = 0;
        while waiting.bytes > before && waiting.bytes < self.queue.full {
            before = waiting.bytes;
            drop(waiting);
            std::thread::yield_now();
            waiting = self.queue.once(|_| true);
        }
        if waiting.inputs.is_empty() {
            let outcome = self.reader.take()?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            return outcome.err().map(Err);
        }
        waiting.bytes = 0;
        self.queue.changed.notify_one();
        Some(Ok(std::mem::take(&mut waiting.inputs)))
    }
}

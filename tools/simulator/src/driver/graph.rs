//! Stream capture and graphs.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, ThreadId};

use cudarc::driver::sys::CUstreamCaptureMode as Mode;

use super::device::require_context;
use super::stream::{self, Work};
use super::{Handle, Handles, Out, entry_points, trace};
use crate::error::{Error, Result, ensure, error};

static GRAPHS: Handles<Vec<Work>> = Handles::new("graph");
static EXECUTABLES: Handles<Arc<Vec<Work>>> = Handles::new("executable graph");

/// The captures under way. They are listed apart from their streams, which stay locked while a kernel runs.
static CAPTURES: Mutex<Vec<Weak<Terms>>> = Mutex::new(Vec::new());

struct Terms {
    mode: Mode,
    thread: ThreadId,
    invalidated: AtomicBool,
}

impl Terms {
    fn invalidate(&self, action: &str) -> Error {
        self.invalidated.store(true, SeqCst);
        error!(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "{action} is not permitted during capture")
    }
}

pub struct Capture {
    terms: Arc<Terms>,
    work: Vec<Work>,
}

impl Capture {
    pub fn invalidate(&self, action: &str) -> Error {
        self.terms.invalidate(action)
    }

    fn check(&self) -> Result {
        let valid = !self.terms.invalidated.load(SeqCst);
        ensure!(valid, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "an earlier error has invalidated the capture");
        Ok(())
    }

    pub fn add(&mut self, work: Work) -> Result {
        self.check()?;
        require_pinned(&work)?;
        self.work.push(work);
        Ok(())
    }
}

fn require_pinned(work: &Work) -> Result {
    if let Work::Transfer(transfer) = work { transfer.require_pinned() } else { Ok(()) }
}

/// Requires a context, and fails if a capture forbids this thread the calls that are unsafe during one.
pub fn forbid_during_capture(action: &str) -> Result {
    require_context()?;
    let mut captures = CAPTURES.lock().unwrap();
    captures.retain(|terms| terms.strong_count() > 0);
    let forbidding = captures.iter().filter_map(Weak::upgrade).find(|terms| match terms.mode {
        Mode::CU_STREAM_CAPTURE_MODE_GLOBAL => true,
        Mode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL => terms.thread == thread::current().id(),
        Mode::CU_STREAM_CAPTURE_MODE_RELAXED => false,
    });
    forbidding.map_or(Ok(()), |terms| Err(terms.invalidate(action)))
}

entry_points! {
    fn cuStreamBeginCapture_v2(handle: Handle, mode: Mode) {
        ensure!(handle != 0, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
        let stream = stream::find(handle)?;
        let mut stream = stream.lock().unwrap();
        stream.health()?;
        ensure!(stream.capture.is_none(), CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
        let terms = Arc::new(Terms { mode, thread: thread::current().id(), invalidated: AtomicBool::new(false) });
        CAPTURES.lock().unwrap().push(Arc::downgrade(&terms));
        stream.capture = Some(Capture { terms, work: Vec::new() });
        trace::call("cuStreamBeginCapture")
    }

    fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) {
        Out(graph.0).set(0)?;
        let capture = stream::find(stream)?.lock().unwrap().capture.take();
        let capture = capture.ok_or_else(|| error!(CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing"))?;
        let Terms { mode, thread, .. } = *capture.terms;
        let allowed = mode == Mode::CU_STREAM_CAPTURE_MODE_RELAXED || thread == thread::current().id();
        ensure!(allowed, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began the capture");
        capture.check()?;
        graph.set(GRAPHS.add(capture.work))?;
        trace::call("cuStreamEndCapture")
    }

    fn cuGraphInstantiateWithFlags(executable: Out<Handle>, graph: Handle, _flags: u64) {
        require_context()?;
        executable.set(EXECUTABLES.add(GRAPHS.get(graph)?))?;
        trace::call("cuGraphInstantiateWithFlags")
    }

    fn cuGraphLaunch(executable: Handle, stream: Handle) {
        let (stream, work) = (stream::find(stream)?, EXECUTABLES.get(executable)?);
        let mut stream = stream.lock().unwrap();
        stream.forbid_capture("launching a graph")?;
        work.iter().try_for_each(require_pinned)?;
        trace::kernels("cuGraphLaunch", stream.run(&work)?)
    }

    fn cuGraphDestroy(graph: Handle) {
        GRAPHS.remove(graph).map(drop)
    }

    fn cuGraphExecDestroy(executable: Handle) {
        EXECUTABLES.remove(executable).map(drop)
    }
}

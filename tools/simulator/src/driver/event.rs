//! Events. Work is done by the time it is enqueued, so an event only holds the outcome of waiting for it.

use std::sync::Mutex;

use super::device::require_context;
use super::graph::forbid_during_capture;
use super::{Handle, Handles, Out, entry_points, stream, trace};
use crate::error::{Result, error};

static EVENTS: Handles<Mutex<Result>> = Handles::new("event");

fn wait(call: &str, event: Handle) -> Result {
    forbid_during_capture("waiting for an event")?;
    trace::call(call)?;
    EVENTS.get(event)?.lock().unwrap().clone()
}

entry_points! {
    fn cuEventCreate(event: Out<Handle>, _flags: u32) {
        require_context()?;
        event.set(EVENTS.add(Mutex::new(Ok(()))))
    }

    fn cuEventRecord(event: Handle, stream: Handle) {
        let stream = stream::find(stream)?;
        let stream = stream.lock().unwrap();
        *EVENTS.get(event)?.lock().unwrap() = match stream.capture {
            Some(_) => Err(error!(CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded during capture")),
            None => stream.health(),
        };
        stream.health()
    }

    fn cuEventQuery(event: Handle) {
        wait("cuEventQuery", event)
    }

    fn cuEventSynchronize(event: Handle) {
        wait("cuEventSynchronize", event)
    }

    fn cuEventDestroy_v2(event: Handle) {
        require_context()?;
        EVENTS.remove(event).map(drop)
    }
}

//! A trained model's folder of any task, as the start of another run.

use std::any::Any;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use safetensors::{Dtype, SafeTensors};

use super::Task;
use super::folder::{CONFIG, WEIGHTS, parse_weights};
use super::start::SavedEncoder;
use crate::engine::backend::cpu::math::all_finite;
use crate::files::map;
use crate::text::limits;
use crate::text::stored::open;
use crate::{Error, Result};

pub struct Trained {
    pub folder: PathBuf,
    /// Its pretrained encoder, unless it has none.
    pub encoder: Option<SavedEncoder>,
    task: Box<dyn Any + Send + Sync>,
    weights: Mmap,
}

impl Trained {
    pub fn open<T: Task>(folder: &Path) -> Result<Self> {
        let (task, path) = (T::open(&folder.into())?, folder.join(WEIGHTS));
        let weights = map(&path, &open(&path, limits::WEIGHTS_FILE)?)?;
        let trained = Self { folder: folder.to_owned(), encoder: task.encoder(), task: Box::new(task), weights };
        // Memory is allocated for every parameter before any tensor is read.
        let held = trained.tensors().map(|_| trained.weights.len() / size_of::<f32>())?;
        if trained.encoder.as_ref().is_some_and(|encoder| encoder.config.parameters() / 2 > held as u64) {
            return Err(Error::file(&path, format!("these are too few weights for the model in {CONFIG}")));
        }
        Ok(trained)
    }

    /// The model, if it is one of task `T`.
    pub fn of<T: Task>(&self) -> Option<&T> {
        self.task.downcast_ref()
    }

    /// Fills `out` with a tensor, which must have this shape and be finite.
    pub fn read(&self, name: &str, shape: &[usize], out: &mut [f32]) -> Result<()> {
        let (tensors, path) = (self.tensors()?, self.folder.join(WEIGHTS));
        let view = tensors.tensor(name).ok().filter(|view| view.dtype() == Dtype::F32 && view.shape() == shape);
        let view = view.ok_or_else(|| Error::file(&path, format!("there is no tensor {name} of F32 {shape:?}")))?;
        bytemuck::cast_slice_mut(out).copy_from_slice(view.data());
        match all_finite(out) {
            true => Ok(()),
            false => Err(Error::file(&path, format!("{name} holds numbers that are not finite"))),
        }
    }

    pub fn tensors(&self) -> Result<SafeTensors<'_>> {
        parse_weights(&self.folder.join(WEIGHTS), &self.weights)
    }
}

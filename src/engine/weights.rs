//! A module's parameters as a safetensors file.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use safetensors::SafeTensors;
use safetensors::tensor::{Dtype, TensorView};

use super::backend::cpu::math::all_finite;
use super::nn::{Layout, Tensor};
use crate::files::{map, write_atomically};
use crate::{Error, Result};

/// Writes each tensor of `layout` from the flat `values`. An existing file is replaced only by a complete one.
pub fn write(path: &Path, layout: &Layout, values: &[f32]) -> Result<()> {
    let views = layout.tensors().iter().map(|tensor| {
        let view = TensorView::new(Dtype::F32, tensor.shape.clone(), bytemuck::cast_slice(&values[tensor.range()]));
        view.map(|view| (tensor.name.as_str(), view))
    });
    let views = views.collect::<Result<Vec<_>, _>>().map_err(|error| Error::file(path, error))?;
    write_views(path, views)
}

pub(crate) fn write_views(path: &Path, views: Vec<(&str, TensorView)>) -> Result<()> {
    let bytes = safetensors::serialize(views, Some([("format".into(), "pt".into())].into()))
        .map_err(|error| Error::file(path, error))?;
    write_atomically(path, |file| file.write_all(&bytes))
}

pub(crate) fn parse<'a>(path: &Path, bytes: &'a [u8]) -> Result<SafeTensors<'a>> {
    SafeTensors::deserialize(bytes).map_err(|error| Error::file(path, format!("not a whole safetensors file: {error}")))
}

/// Where a file's numbers are read from.
pub enum Source<'a> {
    /// Pieces are copied from it, so that none of it counts as this process's memory.
    File(File),
    /// All of its bytes.
    Bytes(Cow<'a, [u8]>),
}

/// A safetensors file that has exactly a layout's tensors, in `f32`.
pub struct Weights<'a> {
    path: PathBuf,
    source: Source<'a>,
    /// Each tensor, with its offset in the file.
    places: Vec<(Tensor, usize)>,
}

impl<'a> Weights<'a> {
    /// Checks the file's header. `path` is for messages.
    pub fn new(path: &Path, source: Source<'a>, layout: &Layout) -> Result<Self> {
        let places = match &source {
            Source::File(file) => places(path, &map(path, file)?, layout),
            Source::Bytes(bytes) => places(path, bytes, layout),
        };
        Ok(Self { path: path.to_owned(), source, places: places? })
    }

    /// The same for the file at `path`.
    pub fn open(path: &Path, layout: &Layout) -> Result<Self> {
        Self::new(path, Source::File(File::open(path).map_err(Error::io(path))?), layout)
    }

    /// Fills `values` with the flat buffer's numbers from `start` on. One that is not finite is an error.
    pub fn read(&self, start: usize, values: &mut [f32]) -> Result<()> {
        let (end, mut done) = (start + values.len(), 0);
        let first = self.places.partition_point(|(tensor, _)| tensor.range().end <= start);
        for (tensor, offset) in self.places[first..].iter().take_while(|(tensor, _)| tensor.start < end) {
            let (from, to) = (tensor.start.max(start), tensor.range().end.min(end));
            values[done..from - start].fill(0.0);
            done = to - start;
            let (values, offset) = (&mut values[from - start..done], offset + (from - tensor.start) * size_of::<f32>());
            let bytes = bytemuck::cast_slice_mut(values);
            match &self.source {
                Source::File(file) => file.read_exact_at(bytes, offset as u64).map_err(Error::io(&self.path))?,
                Source::Bytes(all) => bytes.copy_from_slice(&all[offset..][..bytes.len()]),
            }
            if !all_finite(values) {
                return Err(Error::file(&self.path, format!("{} holds numbers that are not finite", tensor.name)));
            }
        }
        values[done..].fill(0.0);
        Ok(())
    }
}

fn places(path: &Path, bytes: &[u8], layout: &Layout) -> Result<Vec<(Tensor, usize)>> {
    let stored = parse(path, bytes)?;
    if let Some(name) = stored.names().into_iter().filter(|name| layout.tensor(name).is_none()).min() {
        return Err(Error::file(path, format!("the model has no tensor {name}")));
    }
    // Every shape is checked first, so that a wrong config cannot ask for more memory than the file takes.
    let place = |tensor @ Tensor { name, shape, .. }: &Tensor| {
        let view = stored.tensor(name).map_err(|_| Error::file(path, format!("the tensor {name} is missing")))?;
        if view.dtype() != Dtype::F32 || view.shape() != shape {
            let found = format!("{} {:?}", view.dtype(), view.shape());
            return Err(Error::file(path, format!("{name} is {found}, but the model needs F32 {shape:?}")));
        }
        Ok((tensor.clone(), view.data().as_ptr().addr() - bytes.as_ptr().addr()))
    };
    layout.tensors().iter().map(place).collect()
}

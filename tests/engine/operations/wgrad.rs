use wherefore::Result;
use wherefore::engine::backend::ops::{NORM_PARTIALS, Optimize, OptimizerKind, WeightGradients};
use wherefore::engine::backend::records::{Chunk, Span, Step};
use wherefore::engine::backend::{Arguments, Backend, Output, Purpose};
use wherefore::engine::nn::{Layout, Linear};

use super::own::Square;
use crate::rig::{Case, Extent, Rig, check_cuda};

/// Several layers' gradients and then a clipping optimizer, in one graph. A GPU may then put off its split-K sums,
/// and take the norm from its epilogues. The optimizer's first moments are the clipped gradients, so they show both.
#[derive(Debug)]
struct Clipped {
    tuning: &'static str,
    rows: usize,
    /// For each call, the layers that it has, and whether it adds to their gradients.
    calls: &'static [(&'static [usize], bool)],
    /// Whether an operation of one's own then squares one weight's gradient, which must be complete by then.
    squared: bool,
}

/// Outputs and inputs. They are more than one launch takes.
const SHAPES: [(usize, usize); 5] = [(136, 72), (8, 264), (24, 8), (264, 40), (16, 16)];
const ALL: &[usize] = &[0, 1, 2, 3, 4];

impl Case for Clipped {
    fn run<B: Backend>(&self, rig: &mut Rig<B>) -> Result<()> {
        let (backend, mut layout, mut layers) = (rig.backend, Layout::default(), Vec::new());
        backend.use_tuning(Some(self.tuning))?;
        for (index, (outputs, inputs)) in SHAPES.into_iter().enumerate() {
            let linear = Linear::new(&mut layout, &index.to_string(), inputs, outputs, 0.0)?;
            let [input, output_gradient] = [inputs, outputs].map(|width| {
                let values = rig.numbers(self.rows * width, 1.0);
                rig.operands(&values, Extent::dense(self.rows, width))
            });
            layers.push((linear, input?, output_gradient?));
        }
        let mut chunks = Vec::new();
        for tensor in layout.tensors() {
            let (range, cleared, siblings) = (tensor.range(), (!tensor.replaced).into(), Span { start: 0, len: 0 });
            let len = |start: usize| Chunk::MAX_LEN.min(range.end - start) as u32;
            let chunk = |start| Chunk {
                start: start as u32,
                len: len(start),
                siblings,
                decayed: 0,
                cleared,
                rate_multiplier: 1.0,
            };
            chunks.extend(range.clone().step_by(Chunk::MAX_LEN).map(chunk));
        }
        let zeros = || backend.zeros(layout.size());
        let (mut parameters, mut gradients, mut means, mut variances) = (zeros()?, zeros()?, zeros()?, zeros()?);
        let (rows, step) = (rig.list(&vec![0; self.rows])?, rig.list(&[Step::default()])?);
        let (table, mut norms) = (backend.table(bytemuck::cast_slice(&chunks))?, backend.fp32_buffer(NORM_PARTIALS)?);
        let mut recording = None;
        backend.replay(&mut recording, Purpose::Training, || {
            for &(which, accumulate) in self.calls {
                let layers = which.iter().map(|&index| &layers[index]);
                let layers = &Vec::from_iter(layers.map(|(linear, input, gradient)| linear.gradient(input, gradient)));
                backend.weight_gradients(WeightGradients {
                    rows: rows.get(),
                    layers,
                    gradients: &mut gradients,
                    accumulate,
                })?;
            }
            if self.squared {
                let outputs = [Output::Fp32(&mut gradients, layout.tensors()[0].range())];
                let square = Square { len: layout.tensors()[0].range().len(), ..Square::RIGHT };
                backend.operation(&square, Arguments { step: step.get(), lists: [], inputs: [], outputs })?;
            }
            backend.optimize(Optimize {
                step: step.get(),
                kind: OptimizerKind::Adamw,
                betas: [0.5, 0.5],
                epsilon: 1.0,
                decay: 0.0,
                clip: Some(1.0),
                chunks: &table,
                chunk_count: chunks.len(),
                replaced_len: layout.replaced_len(),
                parameters: &mut parameters,
                bf16_copy: None,
                gradients: &mut gradients,
                first: 0,
                exp_avg: &mut means,
                exp_avg_sq: &mut variances,
                norms: &mut norms,
            })
        })?;
        rig.output("clipped gradients", &means, Extent::dense(layout.size(), 1))
    }
}

#[test]
#[ignore = "needs a GPU or tools/simulate"]
fn cuda_matches_the_cpu() {
    let once: &[_] = &[(ALL, false)];
    let shared: &[_] = &[(ALL, false), (ALL, true), (ALL, true)];
    // One layer's sums are replaced, and then added to among others, while all are still to be reduced.
    let mixed: &[_] = &[(ALL, false), (&[1], false), (&[0, 1], true), (&[3], true)];
    let [unsplit, split] = ["wgrad=128x128", "wgrad=128x128-split3"];
    let cases = [
        (unsplit, 70, once),
        ("wgrad=128x128,grouped_wgrad=0", 70, once),
        (unsplit, 70, shared),
        (split, 400, once),
        (split, 400, shared),
        (split, 400, mixed),
        ("wgrad=128x64-warp32x32-split3", 400, shared),
    ];
    check_cuda(cases.map(|(tuning, rows, calls)| Clipped { tuning, rows, calls, squared: false }));
    check_cuda([unsplit, split].map(|tuning| Clipped { tuning, rows: 400, calls: once, squared: true }));
}

use wherefore::Result;
use wherefore::engine::backend::ops::{NORM_PARTIALS, Optimize, OptimizerKind};
use wherefore::engine::backend::records::{Chunk, Span, Step};
use wherefore::engine::backend::{Backend, Precision};

use crate::rig::{Case, Extent, Rig, check_cuda};

const FROZEN: usize = 8;

#[derive(Debug)]
struct Update {
    kind: OptimizerKind,
    clip: Option<f64>,
    /// Each tensor's chunks' lengths.
    tensors: Vec<Vec<usize>>,
}

impl Case for Update {
    fn run<B: Backend>(&self, rig: &mut Rig<B>) -> Result<()> {
        let (mut chunks, mut end) = (Vec::new(), FROZEN);
        for (index, lengths) in self.tensors.iter().enumerate() {
            let siblings = Span { start: chunks.len() as u32, len: lengths.len() as u32 };
            for &len in lengths {
                chunks.push(Chunk {
                    start: end as u32,
                    len: len as u32,
                    siblings,
                    decayed: (index % 2 == 0).into(),
                    cleared: (index % 3 != 2).into(),
                    rate_multiplier: if index < 2 { 1.0 } else { 2.5 },
                });
                end += len;
            }
        }
        let (all, trained) = (Extent::dense(end, 1), Extent::dense(end - FROZEN, 1));
        let (mut parameters, mut gradients, exp_avg) =
            (rig.numbers(end, 1.0), rig.numbers(end, 1.0), rig.numbers(trained.rows, 0.1));
        // A tensor of zeros has no trust ratio, and rows of an embedding have no gradient.
        parameters[FROZEN..FROZEN + self.tensors[0][0]].fill(0.0);
        gradients[end * 3 / 4..].fill(0.0);
        let exp_avg_sq: Vec<f64> = rig.numbers(trained.rows, 0.01).into_iter().map(f64::abs).collect();
        let mut bf16_copy = rig.operands(&parameters, all)?;
        let (mut parameters, mut gradients) = (rig.values(&parameters, all)?, rig.values(&gradients, all)?);
        let (mut exp_avg, mut exp_avg_sq) = (rig.values(&exp_avg, trained)?, rig.values(&exp_avg_sq, trained)?);
        let step =
            rig.list(&[Step { learning_rate: 0.3, step_size: 0.5, second_correction: 3.0, ..Step::default() }])?;
        let in_bf16 = rig.backend.precision() == Precision::Bf16;
        rig.backend.optimize(Optimize {
            step: step.get(),
            kind: self.kind,
            betas: [0.9, 0.999],
            epsilon: 1e-2,
            decay: 0.1,
            clip: self.clip,
            chunks: &rig.backend.table(bytemuck::cast_slice(&chunks))?,
            chunk_count: chunks.len(),
            replaced_len: 0,
            parameters: &mut parameters,
            bf16_copy: in_bf16.then_some(&mut bf16_copy),
            gradients: &mut gradients,
            first: FROZEN,
            exp_avg: &mut exp_avg,
            exp_avg_sq: &mut exp_avg_sq,
            norms: &mut rig.values(&[], Extent::dense(NORM_PARTIALS + 2 * chunks.len(), 1))?,
        })?;
        if in_bf16 {
            rig.output("what products read", &bf16_copy, all)
        } else {
            rig.output("what products read", &parameters, all)
        }?;
        let results = [
            ("parameters", parameters, all),
            ("gradients", gradients, all),
            ("means", exp_avg, trained),
            ("variances", exp_avg_sq, trained),
        ];
        results.into_iter().try_for_each(|(name, buffer, extent)| rig.output(name, &buffer, extent))
    }
}

#[test]
#[ignore = "needs a GPU or tools/simulate"]
fn cuda_matches_the_cpu() {
    let few = vec![vec![4], vec![2044], vec![Chunk::MAX_LEN, Chunk::MAX_LEN, 2052], vec![12]];
    let kinds = [
        (OptimizerKind::Adam, None),
        (OptimizerKind::Adamw, Some(1.0)),
        (OptimizerKind::Adamw, Some(1e6)),
        (OptimizerKind::Lamb, Some(1.0)),
    ];
    let many = Update { kind: OptimizerKind::Lamb, clip: Some(1.0), tensors: vec![vec![4; NORM_PARTIALS + 3]] };
    check_cuda(kinds.map(|(kind, clip)| Update { kind, clip, tensors: few.clone() }).into_iter().chain([many]));
}

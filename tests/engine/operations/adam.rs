use wherefore::Result;
use wherefore::backend::Backend;
use wherefore::backend::ops::{Adam, At};
use wherefore::backend::records::Step;

use crate::rig::{Case, Extent, Rig, check_cuda};

#[derive(Debug)]
struct Update {
    frozen: usize,
    len: usize,
}

impl Case for Update {
    fn run<B: Backend>(&self, rig: &mut Rig<B>) -> Result<()> {
        let (all, trained) = (Extent::dense(self.frozen + self.len, 1), Extent::dense(self.len, 1));
        let (parameters, mut gradients, means) =
            (rig.numbers(all.len(), 1.0), rig.numbers(all.len(), 1.0), rig.numbers(self.len, 0.1));
        gradients.iter_mut().skip(self.frozen + self.len / 2).for_each(|gradient| *gradient = 0.0);
        let variances: Vec<f64> = rig.numbers(self.len, 0.01).into_iter().map(f64::abs).collect();
        let (mut parameters, mut gradients) = (rig.values(&parameters, all)?, rig.values(&gradients, all)?);
        let (mut means, mut variances) = (rig.values(&means, trained)?, rig.values(&variances, trained)?);
        let step = rig.list(&[Step { step_size: 0.5, second_correction: 3.0, ..Step::default() }])?;
        rig.backend.adam(Adam {
            step: step.get(),
            len: self.len,
            betas: [0.9, 0.999],
            epsilon: 1e-2,
            decay: 0.1,
            parameters: At { buffer: &mut parameters, start: self.frozen },
            gradients: At { buffer: &mut gradients, start: self.frozen },
            means: &mut means,
            variances: &mut variances,
        })?;
        let results = [
            ("parameters", parameters, all),
            ("gradients", gradients, all),
            ("means", means, trained),
            ("variances", variances, trained),
        ];
        results.into_iter().try_for_each(|(name, buffer, extent)| rig.output(name, &buffer, extent))
    }
}

#[test]
#[ignore = "needs a GPU or tools/simulate"]
fn cuda_matches_the_cpu() {
    check_cuda([(0, 0), (0, 4), (8, 1020), (0, 1028)].map(|(frozen, len)| Update { frozen, len }));
}

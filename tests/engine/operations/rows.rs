use wherefore::Result;
use wherefore::backend::Backend;
use wherefore::backend::ops::{MoveRows, Movement};

use crate::rig::{Case, Extent, Rig, check_cuda, check_finite_differences};

/// Takes every third row, and widens the rows of a padded matrix in reverse.
#[derive(Debug)]
struct Move {
    rows: usize,
    width: usize,
}

impl Case for Move {
    fn run<B: Backend>(&self, rig: &mut Rig<B>) -> Result<()> {
        let (backend, &Self { rows, width }) = (rig.backend, self);
        let (narrow, wide) = (Extent::padded(rows, width), Extent::dense(rows, width));
        let list = rig.list(&Vec::from_iter((0..rows as u32).rev()))?;
        let (input, cotangent) = (rig.input("narrow", narrow.len(), 1.0), rig.cotangent("widened", wide.len()));
        let (mut small, mut large) = (rig.values(&[], wide)?, rig.operands(&input, narrow)?);
        backend.move_rows(MoveRows {
            rows: list.get(),
            width,
            movement: Movement::Widen { large: &large, small: &mut small },
        })?;
        rig.output("widened", &small, wide)?;
        (small, large) = (rig.values(&cotangent, wide)?, rig.operands(&[], narrow)?);
        backend.move_rows(MoveRows {
            rows: list.get(),
            width,
            movement: Movement::Narrow { small: &small, large: &mut large },
        })?;
        rig.gradient("narrow", &large, narrow)?;

        let width = narrow.stride;
        let (all, some) = (Extent::dense(3 * rows, width), Extent::dense(rows, width));
        let list = rig.list(&Vec::from_iter((0..rows as u32).map(|row| 3 * row)))?;
        let (input, to_all, to_some) =
            (rig.input("all", all.len(), 1.0), rig.cotangent("all", all.len()), rig.cotangent("taken", some.len()));
        let (mut small, mut large) = (rig.operands(&[], some)?, rig.operands(&input, all)?);
        backend.move_rows(MoveRows {
            rows: list.get(),
            width,
            movement: Movement::Take { large: &large, small: &mut small },
        })?;
        rig.output("all", &large, all)?;
        rig.output("taken", &small, some)?;
        (small, large) = (rig.operands(&to_some, some)?, rig.operands(&to_all, all)?);
        backend.move_rows(MoveRows {
            rows: list.get(),
            width,
            movement: Movement::AddBack { small: &small, large: &mut large },
        })?;
        rig.gradient("all", &large, all)
    }
}

#[test]
fn finite_differences() {
    check_finite_differences([Move { rows: 2, width: 6 }]);
}

#[test]
#[ignore = "needs a GPU or tools/simulate"]
fn cuda_matches_the_cpu() {
    check_cuda([(0, 6), (1, 6), (257, 6), (11, 200)].map(|(rows, width)| Move { rows, width }));
}

//! Reductions of many terms, and to many results.

use tilewright::DType;

use super::{Case, Op, Reduce};
use crate::data::Kind;
use crate::large::{Family, Stretch, Turn};

impl Case {
    /// Two axes, of which the reduced one comes first in half of the turns.
    fn resize(&mut self, [outputs, terms]: [usize; 2], turn: Turn) {
        let by_columns = turn.number % 4 >= 2 || (turn.is_huge() && turn.pick(&[false, true]));
        self.shape = if by_columns { vec![terms, outputs] } else { vec![outputs, terms] };
        self.axes = vec![usize::from(!by_columns)];
        turn.device(&mut self.device);
        if matches!(self.op, Op::Sum | Op::Mean) {
            turn.exact(&mut self.data);
        } else {
            // The extreme must be as likely to come late as early, so values must seldom tie.
            self.data = self.data.with_kind(Kind::Wide);
            if turn.is_huge() || self.dtype.size() == 1 {
                self.dtype = DType::F32;
            }
        }
    }

    fn thinned(&self, turn: Turn) -> usize {
        let mut size = [self.shape.iter().product()];
        turn.thin(&mut size);
        size[0]
    }
}

impl Stretch for Reduce {
    fn families(&self) -> Vec<Family<Case>> {
        let outputs =
            Family::axis(|case: &mut Case, turn| case.resize([turn.len, case.thinned(turn).max(2)], turn));
        let sum = |op| {
            Family::axis(move |case: &mut Case, turn| {
                (case.op, case.dtype) = (op, DType::F32);
                turn.dtype(&mut case.dtype);
                case.resize([case.thinned(turn), turn.len], turn);
            })
        };
        let any = |case: &mut Case, turn: Turn| case.resize([case.thinned(turn).max(4), turn.len], turn);
        match self {
            Self::Values => {
                let huge =
                    Family::axis(|case: &mut Case, turn| case.resize([case.thinned(turn), turn.len], turn));
                vec![outputs, sum(Op::Sum), sum(Op::Mean), Family::long(any), huge]
            }
            Self::Argmax => vec![outputs, Family::indexed(any)],
        }
    }
}

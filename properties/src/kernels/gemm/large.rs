//! Products that are long on one axis, and ones that cross a tile's blocks in each combination.

use super::{Case, Gemm, Groups, Plan};
use crate::Float;
use crate::device::values;
use crate::large::{Family, Stretch, Turn, exact_partials};

impl Case {
    fn resize(&mut self, [groups, m, k, n]: [usize; 4], turn: Turn) {
        (self.m, self.k, self.n) = (m, k, n);
        self.groups = match self.groups {
            _ if groups == 1 => None,
            Some(Groups::OnlyA(_)) if !turn.is_huge() => Some(Groups::OnlyA(groups)),
            Some(Groups::OnlyB(_)) => Some(Groups::OnlyB(groups)),
            _ => Some(Groups::Both(groups)),
        };
        turn.exact(&mut self.data);
        self.partials = exact_partials(self.partials, k);
    }

    fn tiles(&mut self) -> &mut usize {
        &mut self.device.get_or_insert_default().tiles
    }

    /// All on one tile. Every other turn has too little memory for one pass, and two of every six have two groups.
    fn crowd(&mut self, [m, k, n]: [usize; 3], turn: Turn) {
        self.resize([1 + turn.number % 6 / 4, m, k, n], turn);
        *self.tiles() = 1;
        let bytes = self.group_count() * (4 * m * n + (m + n) * k * values::dtype(self.dtype).size() * 2 / 3);
        self.plan = (!turn.every(2)).then_some(Plan::BytesPerTile(bytes));
        if turn.number % 8 < 2 {
            // Only then are the sums taken where they are to stay.
            (self.partials, self.output, self.alpha, self.beta) = (Float::F32, Float::F32, 1.0, None);
        }
    }
}

fn long(axis: usize) -> Family<Case> {
    Family::axis(move |case: &mut Case, turn| {
        let mut sizes = [case.group_count(), case.m, case.k, case.n];
        turn.along(axis, &mut sizes);
        case.resize(sizes, turn);
        turn.float(&mut case.dtype);
        turn.tiles(case.tiles());
        case.plan = case.plan.filter(|plan| matches!(plan, Plan::Splits(_)));
    })
}

impl Stretch for Gemm {
    fn families(&self) -> Vec<Family<Case>> {
        // Whole panels of columns take paths of their own.
        let narrow = |turn: Turn| if turn.number % 3 == 2 { turn.pick(&[2, 3, 5]) } else { 16 };
        let wide = |turn: Turn| if turn.number % 3 == 2 { turn.len } else { turn.len.next_multiple_of(16) };
        let few = |size: usize| 2 + size % 3;
        let blocks = [
            Family::new(24, 145..=180, move |case: &mut Case, turn| {
                // The planner takes K in passes, rather than M, only if it is much the longer.
                let k = if turn.every(2) { 32 } else { 448 } - case.k % 16;
                case.crowd([turn.len, k, narrow(turn)], turn)
            }),
            // Rows that end inside a panel, in a resumed pass.
            Family::new(4, 145..=150, |case: &mut Case, turn| {
                case.crowd([turn.len, 1200, 3], turn);
                case.plan =
                    Some(Plan::BytesPerTile(turn.len * 1200 * values::dtype(case.dtype).size() * 2 / 3));
            }),
            Family::new(2, 289..=300, |case: &mut Case, turn| case.crowd([turn.len, 3, 3], turn)),
            Family::new(24, 129..=270, move |case: &mut Case, turn| {
                case.crowd([few(case.m), 64 + case.k % 64, wide(turn)], turn)
            }),
            Family::new(24, 530..=600, move |case: &mut Case, turn| {
                case.crowd([2 + case.m % 12, turn.len, narrow(turn)], turn)
            }),
            Family::new(6, 145..=160, move |case: &mut Case, turn| {
                case.crowd([turn.len, 1 + few(case.k), wide(turn)], turn)
            }),
            Family::new(8, 145..=160, move |case: &mut Case, turn| {
                case.crowd([turn.len, 260 + case.k % 40, few(case.n)], turn)
            }),
            Family::new(8, 129..=160, move |case: &mut Case, turn| {
                case.crowd([few(case.m), 260 + case.k % 40, wide(turn)], turn)
            }),
        ];
        let thin = |sizes: fn(usize, usize) -> [usize; 3]| {
            Family::new(12, 513..=1100, move |case: &mut Case, turn| {
                case.crowd(sizes(turn.len, case.k), turn);
                (case.partials, case.plan) = (Float::F32, None);
            })
        };
        let thin = [
            thin(|len, other| [11 + other % 12, len, 1]),
            thin(|len, other| [1, 1 + other % 5, len]),
            thin(|len, other| [3, 1 + other % 2, len]),
        ];
        let shared = Family::new(8, 513..=1100, |case: &mut Case, turn| {
            case.resize([1, 3, 3 + case.k % 8, turn.len], turn);
            (*case.tiles(), case.plan) = (3, Some(Plan::Splits([1, 1, 2 + turn.number % 2, 1])));
        });
        (0..4).map(long).chain(blocks).chain(thin).chain([shared]).collect()
    }
}

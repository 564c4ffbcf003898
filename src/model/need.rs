//! The work and the memory that a plan needs however it is cut and placed.

use super::{Model, Op, OpKind, Origin, Plan};

impl Model {
    /// Those of a forward op's products. A branch and a loop of unknown length count as none.
    pub(crate) fn multiply_adds(&self, op: &Op) -> u64 {
        let count = |lengths: &[usize]| lengths.iter().product::<usize>() as u64;
        let (input, output) =
            (|slot: usize| self.info(op.inputs[slot]).shape(), || self.info(op.outputs[0]).shape());
        match &op.kind {
            OpKind::MatMul(_) => count(output()) * count(&input(0)[input(0).len() - 1..]),
            OpKind::Conv(_) => count(output()) * count(&input(1)[1..]),
            OpKind::ConvDataGrad(_) => count(input(0)) * count(&input(1)[1..]),
            OpKind::Lstm(_) => count(&input(0)[..2]) * (count(input(1)) + count(input(2))),
            OpKind::Scan(scan) => {
                let body = op.kind.bodies()[0].model();
                let trip = body.ops().map(|op| body.multiply_adds(op)).fold(0, u64::saturating_add);
                trip.saturating_mul(scan.trips as u64)
            }
            _ => 0,
        }
    }
}

impl Plan {
    /// The bytes of the weights, and of the constants and the state that are read.
    pub(super) fn lasting_bytes(&self) -> u64 {
        let mut is_read = vec![false; self.model.tensors.len()];
        self.ops().flat_map(|op| &op.inputs).for_each(|input| is_read[input.index()] = true);
        let lasting = self.model.tensors.iter().filter(|info| match info.origin {
            Origin::Weight(_) => true,
            Origin::Constant(_) | Origin::State => is_read[info.id.index()],
            Origin::Input | Origin::BroadcastInput | Origin::Op(_) => false,
        });
        lasting.map(|info| info.ty.bytes() as u64).sum()
    }

    /// The most bytes of inputs and results that are needed at once. A view takes none, and keeps what it views.
    pub(super) fn largest_live_set(&self) -> u64 {
        let tensors = &self.model.tensors;
        // The positions at which each tensor's memory is needed, and whether it has memory of its own.
        let mut spans: Vec<Option<(usize, usize)>> = vec![None; tensors.len()];
        let mut owns: Vec<bool> = tensors.iter().map(|info| info.is_input()).collect();
        for position in (0..self.order.len()).rev() {
            let op = self.op_at(position);
            let (traits, overwritten) = (op.traits(), self.in_place.slot(op.id));
            let mut end = position;
            for output in &op.outputs {
                let span = spans[output.index()].get_or_insert((position, position));
                (span.0, end) = (position, end.max(span.1));
                owns[output.index()] = !traits.view && traits.modifies.is_empty() && overwritten.is_none();
            }
            for (slot, input) in op.inputs.iter().enumerate() {
                let end = if traits.view || overwritten == Some(slot) { end } else { position };
                let span = spans[input.index()].get_or_insert((position, end));
                *span = (position, end.max(span.1));
            }
        }
        let mut changes = vec![0i64; self.order.len() + 1];
        for (info, span) in tensors.iter().zip(spans).filter(|(info, _)| owns[info.id.index()]) {
            if let Some((start, end)) = span {
                changes[start] += info.ty.bytes() as i64;
                changes[end + 1] -= info.ty.bytes() as i64;
            }
        }
        let live = changes.into_iter().scan(0, |live, change| {
            *live += change;
            Some(*live as u64)
        });
        live.max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use crate::error::Result;
    use crate::model::{LstmCell, LstmInputs, Model, TensorId, Window};
    use crate::numeric::DType;

    fn counted(shapes: &[&[usize]], build: fn(&mut Model, &[TensorId]) -> Result<TensorId>) -> u64 {
        let mut model = Model::new();
        let mut input =
            |(slot, shape): (usize, &&[usize])| model.input(&format!("x{slot}"), DType::F32, shape);
        let inputs = Vec::from_iter(shapes.iter().enumerate().map(|slot| input(slot).unwrap()));
        build(&mut model, &inputs).unwrap();
        model.ops().map(|op| model.multiply_adds(op)).sum()
    }

    #[test]
    fn each_kind_of_product_counts_its_multiply_adds() {
        assert_eq!(counted(&[&[2, 3, 5], &[2, 5, 7]], |m, x| m.matmul(x[0], x[1])), 2 * 3 * 5 * 7);
        let conv = counted(&[&[2, 6, 9], &[4, 3, 5]], |m, x| m.conv(x[0], x[1], &[Window::new(5)], 2));
        assert_eq!(conv, (2 * 4 * 5) * (3 * 5));
        let transposed = counted(&[&[2, 4, 5], &[4, 3, 5]], |m, x| {
            m.conv_transpose(x[0], x[1], &[Window::new(5)], 2, &[9])
        });
        assert_eq!(transposed, conv);
        let lstm = counted(&[&[5, 2, 3], &[4, 3, 7], &[4, 7, 7]], |m, x| {
            Ok(m.lstm(&LstmCell::default(), &LstmInputs::new(x[0], x[1], x[2]))?.sequence)
        });
        assert_eq!(lstm, 5 * 2 * 4 * (3 + 7) * 7);
    }
}

//! Reading the bits of each element as another type.

use std::sync::Arc;

use super::signature::{Signature, signature};
use super::{add_elementwise_vertices, cast};
use crate::error::{Error, Result};
use crate::graph::{Codelet, Fault, Field, Fields, Graph, Program, Tensor, Worker};
use crate::numeric::DType;
use crate::target::Target;

/// The elements of `to` that have the bits of those of `x`. A bool is a byte, of which any but 0 is true.
pub(crate) fn bit_cast(graph: &mut Graph, program: &mut Program, x: &Tensor, to: DType) -> Result<Tensor> {
    check_widths("BitCast", x.dtype(), to)?;
    if to == DType::Bool {
        let bytes = bit_cast(graph, program, x, DType::U8)?;
        return cast(graph, program, &bytes, to);
    }
    let result = match graph.whole_variable(x) {
        Some(_) => graph.add_like("BitCast", to, x)?,
        None => graph.add_spread("BitCast", to, x.shape())?,
    };
    let set = graph.add_compute_set("BitCast");
    add_elementwise_vertices(graph, set, &Arc::new(CopyBits { from: x.dtype(), to }), &[&result, x], &[])?;
    program.execute(set);
    Ok(result)
}

pub(crate) fn check_widths(what: &str, from: DType, to: DType) -> Result<()> {
    if from.size() == to.size() {
        return Ok(());
    }
    Err(Error::dtype(what, format!("{from} and {to} differ in width")))
}

struct CopyBits {
    from: DType,
    to: DType,
}

signature! {
    struct CopyBitsFields for CopyBits(self) {
        out: output(self.to),
        x: input(self.from),
    }
}

impl Codelet for CopyBits {
    fn name(&self) -> String {
        "CopyBits".into()
    }

    fn fields(&self) -> Vec<Field> {
        self.declared()
    }

    fn run(&self, fields: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
        let field = self.positions();
        fields.bytes_mut(field.out)?.copy_from_slice(fields.bytes(field.x)?);
        Ok(())
    }

    fn cycles(&self, lengths: &[usize], target: Target) -> u64 {
        lengths[self.positions().x].div_ceil(target.vector_width(self.from)) as u64
    }

    fn uses_all_workers(&self) -> bool {
        true
    }
}

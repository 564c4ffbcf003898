//! The text form of a model.

use std::fmt;

use super::passes::InPlace;
use super::{Model, Op, Origin, TensorId};

/// Constants of up to this many elements are written out.
const SHOWN_ELEMENTS: usize = 8;

impl Model {
    fn labels(&self, tensors: &[TensorId]) -> String {
        tensors.iter().map(|&tensor| self.info(tensor).label()).collect::<Vec<_>>().join(", ")
    }

    /// An op without its types and attributes: `y = Relu(x)`.
    pub(super) fn brief(&self, op: &Op) -> String {
        format!("{} = {}({})", self.labels(&op.outputs), op.operator().name(), self.labels(&op.inputs))
    }

    /// Writes the sources that are used, then the ops in the given order, then the anchors.
    pub(super) fn write_text(
        &self,
        f: &mut fmt::Formatter<'_>,
        ops: &[&Op],
        in_place: &InPlace,
    ) -> fmt::Result {
        let mut used = vec![false; self.tensors.len()];
        let anchored = self.anchors.iter().map(|(tensor, _)| tensor);
        ops.iter().flat_map(|op| &op.inputs).chain(anchored).for_each(|tensor| used[tensor.index()] = true);
        for tensor in &self.tensors {
            let (role, values) = match &tensor.origin {
                Origin::Input => ("input", None),
                Origin::BroadcastInput => ("broadcast input", None),
                Origin::Weight(_) => ("weight", None),
                Origin::State => ("state", None),
                Origin::Constant(values) if used[tensor.id.index()] => ("constant", Some(values)),
                Origin::Constant(_) | Origin::Op(_) => continue,
            };
            write!(f, "{role} {}: {:?}", tensor.label(), tensor.ty)?;
            if let Some(values) = values.filter(|values| values.len() <= SHOWN_ELEMENTS) {
                let shown: Vec<_> = match values.dtype().is_float() {
                    true => values.to_f64().iter().map(|&x| (x as f32).to_string()).collect(),
                    false => (0..values.len()).map(|index| values.element_text(index)).collect(),
                };
                write!(f, " = {}", shown.join(", "))?;
            }
            writeln!(f)?;
        }
        ops.iter().try_for_each(|op| self.write_op(f, op, in_place.slot(op.id)))?;
        for &(tensor, anchor) in &self.anchors {
            writeln!(f, "anchor {}: {anchor:?}", self.info(tensor).label())?;
        }
        Ok(())
    }

    fn write_op(&self, f: &mut fmt::Formatter<'_>, op: &Op, overwritten: Option<usize>) -> fmt::Result {
        let typed = |&tensor: &TensorId| format!("{}: {:?}", self.info(tensor).label(), self.info(tensor).ty);
        let outputs: Vec<_> = op.outputs.iter().map(typed).collect();
        write!(f, "{} = {}({})", outputs.join(", "), op.operator().name(), self.labels(&op.inputs))?;
        let attributes = op.operator().attributes();
        if !attributes.is_empty() {
            write!(f, " {{{attributes}}}")?;
        }
        if let Some(slot) = overwritten {
            write!(f, " over {}", self.info(op.inputs[slot]).label())?;
        }
        if let Some(name) = &op.name {
            write!(f, "  # {}", name.escape_debug())?;
        }
        writeln!(f)?;
        for body in op.kind.bodies() {
            let model = body.model();
            writeln!(
                f,
                "    body ({}) -> ({})",
                model.labels(body.parameters()),
                model.labels(body.results())
            )?;
            let text = model.to_string();
            let mut lines = text.lines().filter(|line| !line.starts_with("anchor "));
            lines.try_for_each(|line| writeln!(f, "        {line}"))?;
        }
        Ok(())
    }
}

/// One line for each source, op and anchor.
impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_text(f, &self.ops().collect::<Vec<_>>(), &InPlace::default())
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("tensors", &self.tensors.len())
            .field("ops", &self.ops().count())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Anchor;
    use crate::{Array, Result};

    #[test]
    fn a_large_integer_constant_is_written_in_full() -> Result<()> {
        let mut model = Model::new();
        let constant = model.constant(&Array::scalar(i64::MAX - 1))?;
        model.anchor(constant, Anchor::Final)?;
        assert!(model.to_string().contains("= 9223372036854775806\n"), "{model}");
        Ok(())
    }
}

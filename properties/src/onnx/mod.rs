//! Cases as ONNX models, to hand to another runtime or to its tracker.

mod runtime;
mod sketch;

use std::path::Path;

pub use runtime::{Answer, on_runtime};
use serde_json::Value;
pub(crate) use sketch::{Sketch, left_open};
use tilewright::onnx::File;
use tilewright::{Array, Error, Result};

use crate::bound::Accuracy;
use crate::kernels::{self, conv, elementwise, gather, nonlinearity, norm, pool, reduce, softmax};
use crate::{Check, Failure, Property};

/// A case as an ONNX model, with its inputs and the oracle's outputs.
#[derive(Clone, Debug)]
pub struct OnnxCase {
    file: File,
    inputs: Vec<Array>,
    outputs: Vec<sketch::Output>,
}

impl OnnxCase {
    /// The model. All its data comes as inputs.
    pub fn model(&self) -> &File {
        &self.file
    }

    /// The values of the model's inputs, in their order.
    pub fn inputs(&self) -> &[Array] {
        &self.inputs
    }

    /// The oracle's results, rounded to the types of the model's outputs, in their order.
    pub fn expected(&self) -> Vec<Array> {
        self.outputs.iter().map(|output| output.rounded.clone()).collect()
    }

    /// Writes it as an ONNX test folder: `model.onnx`, and `test_data_set_0` with the inputs and expected outputs.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<()> {
        self.file.save_test_case(folder, &self.inputs, &self.expected())
    }

    fn judge(&self, results: &[Array], check: &mut Check) -> Result<(), Failure> {
        if results.len() != self.outputs.len() {
            let detail = format!("There are {}, not {}.", results.len(), self.outputs.len());
            return Err(Failure::new("the number of outputs is wrong", detail));
        }
        self.outputs.iter().zip(results).try_for_each(|(output, got)| output.judge(got, check))
    }
}

/// A property whose cases can be ONNX models.
pub(crate) trait Expressible: Property {
    /// Puts the case's inputs, ops and expected outputs in the sketch. The device and its options play no part: the
    /// bounds are for IEEE arithmetic, with sums in f32.
    fn express(&self, case: &Self::Case, sketch: &mut Sketch) -> Result<()>;

    fn to_onnx(&self, case: &Self::Case, accuracy: Accuracy) -> Result<OnnxCase> {
        let mut sketch = Sketch::new(accuracy);
        self.express(case, &mut sketch)?;
        sketch.finish()
    }
}

trait Visitor {
    fn visit(&mut self, property: impl Expressible);
}

fn visit_all(visitor: &mut impl Visitor) {
    use elementwise::Elementwise::{Binary, Cast, ScaledAdd, Select, Unary};
    visitor.visit(kernels::Gemm::default());
    [Unary, Binary, Select, Cast, ScaledAdd].into_iter().for_each(|property| visitor.visit(property));
    [reduce::Reduce::Values, reduce::Reduce::Argmax].into_iter().for_each(|property| visitor.visit(property));
    visitor.visit(nonlinearity::Nonlinearities::Forward);
    visitor.visit(softmax::Softmax::Forward);
    visitor.visit(kernels::Loss::default());
    visitor.visit(kernels::Normalise::default());
    visitor.visit(conv::Conv::Forward);
    [pool::Pool::Max, pool::Pool::Average].into_iter().for_each(|property| visitor.visit(property));
    visitor.visit(gather::Gather::Forward);
    visitor.visit(kernels::Lstm::forward(kernels::lstm::Ours));
    [norm::Norm::Layer, norm::Norm::Batch].into_iter().for_each(|property| visitor.visit(property));
}

/// The serialised case of the property of this name.
pub(crate) fn export(name: &str, case: &Value) -> Result<OnnxCase> {
    struct Export<'a> {
        name: &'a str,
        case: &'a Value,
        outcome: Option<Result<OnnxCase>>,
        others: Vec<String>,
    }
    impl Visitor for Export<'_> {
        fn visit(&mut self, property: impl Expressible) {
            if property.name() != self.name {
                return self.others.push(property.name().into());
            }
            let case = crate::harness::parse_case(&property, self.case)
                .map_err(|reason| Error::invalid(format!("not a valid `{}` case", self.name), reason));
            self.outcome = Some(case.and_then(|case| property.to_onnx(&case, Accuracy::default())));
        }
    }
    let mut export = Export { name, case, outcome: None, others: Vec::new() };
    visit_all(&mut export);
    export.outcome.unwrap_or_else(|| {
        let cause = format!("a case of {name:?}; it can those of {}", export.others.join(", "));
        Err(Error::unsupported("ONNX cannot express", cause))
    })
}

//! Cases as ONNX models, to hand to another runtime or to its tracker.

mod runtime;
mod sketch;

use std::path::Path;

pub use runtime::{Answer, on_runtime, on_runtime_with};
use serde_json::Value;
pub(crate) use sketch::{Sketch, left_open};
use tilewright::onnx::File;
use tilewright::{Array, Error, Result};

use crate::bound::Accuracy;
use crate::ops::Form;
use crate::random_model::SingleOp;
use crate::runtime::{Refusal, Runtime};
use crate::{AnyProperty, Check, Failure, Property};

/// ONNX does not say what becomes of it.
pub(crate) const NAN_IN_AN_EXTREME: &str = "NaN is in a maximum or a minimum";
/// Past this, a runtime that takes integers through f64 is off.
pub(crate) const EXACT_IN_F64: f64 = (1u64 << 53) as f64;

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

    /// Runs it on a runtime, and gives a report if it fails.
    pub(crate) fn try_on(&self, runtime: &mut dyn Runtime) -> Result<Option<String>> {
        let names = self.file.inputs().into_iter().map(|port| port.name().to_owned());
        let failure =
            match runtime.run(&self.file.to_bytes(), &Vec::from_iter(names.zip(self.inputs.clone()))) {
                Ok(results) => self.judge(&results, &mut Check::explaining()).err().map(|it| it.to_string()),
                Err(Refusal::Unsupported(message)) => {
                    return Err(Error::unsupported(format!("{} declines it", runtime.name()), message));
                }
                Err(refusal) => Some(refusal.to_string()),
            };
        let nodes: String = self.file.nodes().map(|node| format!("\n    {node}")).collect();
        Ok(failure.map(|failure| format!("On {}, {failure}\n\nThe model:\n{nodes}\n", runtime.name())))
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

/// An [`Expressible`] property, whatever its case type.
pub(crate) trait Exporter {
    fn title(&self) -> &str;
    fn export(&self, case: &Value) -> Result<OnnxCase>;
    fn on_runtime(self: Box<Self>, runtime: runtime::Runtime) -> AnyProperty;
}

impl<P: Expressible> Exporter for P {
    fn title(&self) -> &str {
        self.name()
    }

    fn export(&self, case: &Value) -> Result<OnnxCase> {
        let case = crate::harness::parse_case(self, case)
            .map_err(|reason| Error::invalid(format!("not a valid `{}` case", self.name()), reason))?;
        self.to_onnx(&case, Accuracy::default())
    }

    fn on_runtime(self: Box<Self>, runtime: runtime::Runtime) -> AnyProperty {
        runtime::OnRuntime { property: *self, runtime }.into()
    }
}

fn own_property(form: &'static Form) -> Box<dyn Exporter> {
    Box::new(SingleOp::of(form))
}

/// The properties that take the ops to other runtimes.
fn exporters() -> impl Iterator<Item = Box<dyn Exporter>> {
    Form::all().iter().flat_map(|form| form.exporters.map_or_else(|| vec![own_property(form)], |list| list()))
}

/// The serialised case of the property of this name.
pub(crate) fn export(name: &str, case: &Value) -> Result<OnnxCase> {
    if name == crate::runtime::PROPERTY {
        let (file, inputs, expected) = crate::runtime::to_onnx(case)?;
        let outputs = file.outputs().into_iter().zip(expected).map(sketch::Output::exactly).collect();
        return Ok(OnnxCase { file, inputs, outputs });
    }
    let of_kernels = || Form::all().iter().filter_map(|form| form.exporters).flat_map(|list| list());
    let found = of_kernels().chain(Form::all().iter().map(own_property)).find(|found| found.title() == name);
    found.map(|exporter| exporter.export(case)).unwrap_or_else(|| {
        let others = Vec::from_iter(of_kernels().map(|other| other.title().to_owned())).join(", ");
        let cause = format!("a case of {name:?}; it can those of {others} and the `op_` properties");
        Err(Error::unsupported("ONNX cannot express", cause))
    })
}

//! From a file to a model: check what is supported, order the nodes, bind the sources, and build node by node.

mod activations;
mod arithmetic;
mod attention;
mod bits;
mod blocks;
mod constants;
mod control;
mod dataflow;
mod digits;
mod einsum;
mod exact;
mod expand;
mod experts;
mod float64;
mod formula;
mod half;
mod indexing;
mod inner;
mod integers;
mod layer_table;
mod layers;
mod layout;
mod links;
mod lstm;
mod masks;
mod mixed;
mod node;
mod norms;
mod packing;
mod pools;
mod provenance;
mod quantised;
mod random;
mod ranking;
mod recur;
mod recurrent;
mod reductions;
mod resize;
mod rule;
mod running;
mod sampling;
mod signal;
mod sources;
mod stateful;
mod steps;
mod support;
mod table;
mod taps;
#[cfg(test)]
mod tests;
mod trainable;
mod transposed;
mod wishes;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::proto::NodeProto;
use super::{File, Inputs, Precision};
use crate::error::{Error, Result};
use crate::model::{Anchor, Model, Op, TensorId};
use crate::numeric::Array;
pub use mixed::{NarrowNode, Narrowed};
use node::Node;
pub use trainable::Kept;

/// What [`File::import`] needs to know beyond the file.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    inputs: BTreeMap<String, Array>,
    pub(super) shapes: BTreeMap<String, Vec<usize>>,
    pub(super) dims: BTreeMap<String, usize>,
    half: bool,
    precision: Option<Precision>,
    kept_wide: Vec<String>,
    pub(super) loss: Option<String>,
    frozen: BTreeSet<String>,
    pub(super) also_trained: BTreeSet<String>,
}

impl ImportOptions {
    /// Gives an input's values. They settle its shape, and are built into the model only if an operator needs
    /// them at compile time, as Reshape does its shape, or if they replace an initializer.
    pub fn input(mut self, name: &str, values: Array) -> Self {
        self.shapes.insert(name.into(), values.shape().to_vec());
        self.inputs.insert(name.into(), values);
        self
    }

    /// Gives the values of several inputs.
    pub fn inputs(self, inputs: &Inputs) -> Self {
        inputs.iter().fold(self, |options, (name, values)| options.input(name, values.clone()))
    }

    /// Gives an input's shape alone.
    pub fn input_shape(mut self, name: &str, shape: &[usize]) -> Self {
        self.inputs.remove(name);
        self.shapes.insert(name.into(), shape.to_vec());
        self
    }

    /// Gives the length of a symbolic dimension.
    pub fn dim(mut self, name: &str, len: usize) -> Self {
        self.dims.insert(name.into(), len);
        self
    }

    /// Computes in f16 what the file has in f32. Inputs and outputs keep their types, and so does arithmetic on
    /// constants alone, and what the model itself widens from f16 to f32. A finite constant beyond
    /// f16's range is clamped, with a notice.
    pub fn half(self, half: bool) -> Self {
        Self { half, ..self }
    }

    /// Computes an f32 model in mixed precision, as PyTorch's autocast would: products are narrow, and what needs
    /// range or accuracy stays in f32. Weights that are trained stay in f32 too. `docs/precision.md` has the rules.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Exempts nodes from [`ImportOptions::precision`]: the one of this name, or else all whose name or
    /// [module](super::Node::module) the pattern matches. `*` stands for any text, and a module includes those within it.
    /// The import fails if the pattern matches no node.
    pub fn keep_f32(mut self, pattern: &str) -> Self {
        self.kept_wide.push(pattern.into());
        self
    }

    /// The same options for the model in the file's own types: without [`half`](Self::half) or a
    /// [`precision`](Self::precision).
    pub fn in_file_types(self) -> Self {
        Self { half: false, precision: None, kept_wide: Vec::new(), ..self }
    }

    pub(super) fn untrained(self) -> Self {
        Self { loss: None, frozen: BTreeSet::new(), also_trained: BTreeSet::new(), ..self }
    }

    /// Whether [`in_file_types`](Self::in_file_types) would change nothing.
    pub fn is_in_file_types(&self) -> bool {
        !self.half && self.precision.is_none() && self.kept_wide.is_empty()
    }

    /// Makes a weight of every floating initializer that this tensor depends on, other than those that are [`Kept`],
    /// such as literals and buffers. Without this, all initializers are constants.
    pub fn train(self, loss: &str) -> Self {
        Self { loss: Some(loss.into()), ..self }
    }

    /// Keeps initializers constant under [`ImportOptions::train`]: the one of this name, or else those that were folded
    /// from a parameter of this name, or else those that it matches as a pattern, in which `*` stands for any text.
    pub fn freeze(mut self, name: &str) -> Self {
        self.frozen.insert(name.into());
        self
    }

    /// Trains an initializer that [`ImportOptions::train`] would keep [by default](Kept::is_by_default). It takes names
    /// and patterns as [`freeze`](Self::freeze) does, and overrules a pattern there. The import fails if one that is
    /// named cannot be trained, or is frozen by name too.
    pub fn train_initializer(mut self, name: &str) -> Self {
        self.also_trained.insert(name.into());
        self
    }
}

/// A model with the file's names for its tensors. Nothing is anchored yet.
#[derive(Clone, Debug, Default)]
pub struct Imported {
    model: Model,
    pub(super) inputs: Vec<(String, TensorId)>,
    /// The given inputs that became constants or weights.
    pub(super) built_in: Vec<(String, Array)>,
    pub(super) outputs: Vec<(String, TensorId)>,
    /// The outputs that the file declares as float64.
    pub(super) float64_outputs: HashSet<String>,
    weights: Vec<(String, TensorId)>,
    /// The running statistics that training moves on.
    pub(super) statistics: Vec<(String, TensorId)>,
    kept: Vec<(String, Kept)>,
    tensors: HashMap<String, TensorId>,
    notices: Vec<String>,
}

impl Imported {
    /// The model. Each op carries the name of its node, or of that node's first output.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// The model with every output anchored, ready for a [`Plan`](crate::model::Plan).
    pub fn with_outputs_anchored(&self) -> Result<Model> {
        let (mut model, mut seen) = (self.model.clone(), HashSet::new());
        for &(_, output) in self.outputs.iter().filter(|output| seen.insert(output.1)) {
            model.anchor(output, Anchor::Final)?;
        }
        Ok(model)
    }

    /// The inputs that each run needs, which are those that were not built in.
    pub fn inputs(&self) -> &[(String, TensorId)] {
        &self.inputs
    }

    /// The outputs, in the file's order and types, except that float64 is f32 here.
    pub fn outputs(&self) -> &[(String, TensorId)] {
        &self.outputs
    }

    /// The initializers that became weights.
    pub fn weights(&self) -> &[(String, TensorId)] {
        &self.weights
    }

    /// Under [`ImportOptions::train`], the floating initializers that did not, and why.
    pub fn kept(&self) -> &[(String, Kept)] {
        &self.kept
    }

    /// The tensor with this name in the file.
    pub fn tensor(&self, name: &str) -> Option<TensorId> {
        self.tensors.get(name).copied()
    }

    /// What a user should be told about the import.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }
}

/// An import under way.
struct Importer<'a> {
    result: Imported,
    opset: i64,
    half: bool,
    precisions: half::Precisions,
    inner: inner::Inner,
    survey: Option<&'a mut mixed::Survey>,
}

impl File {
    /// Fails with everything in the file that is not supported, as [`File::import`] would.
    pub fn check_supported(&self) -> Result<()> {
        support::check(&expand::expanded(self)?.proto).map(drop)
    }

    /// Builds the model. Everything in it that is not supported is named in one error.
    pub fn import(&self, options: &ImportOptions) -> Result<Imported> {
        let file = expand::expanded(self)?;
        if options.precision.is_none() && options.kept_wide.is_empty() {
            return import_expanded(&file, options, None);
        }
        let (mixed, notices) = mixed::for_import(&file, &surveyed(&file, options)?, options)?;
        Ok(Imported { notices, ..import_expanded(&mixed, options, None)? })
    }

    /// The model in the [precision](ImportOptions::precision) of `options`, as a standard ONNX file with narrow
    /// weights and the same inputs and outputs. It gives the bits that an import with these options gives.
    ///
    /// # Errors
    /// As [`File::import`], or if the types need a newer opset in which one of the file's operators has changed.
    pub fn narrowed(&self, options: &ImportOptions) -> Result<Narrowed> {
        let (file, options) = (expand::expanded(self)?, options.clone().untrained());
        mixed::for_saving(&file, &surveyed(&file, &options)?, &options)
    }
}

/// What an import in the file's own types shows of its tensors.
fn surveyed(file: &File, options: &ImportOptions) -> Result<mixed::Survey> {
    if options.half {
        return Err(Error::invalid("precision", "it cannot be combined with computing everything in f16"));
    }
    let mut survey = mixed::Survey::default();
    let Imported { notices, weights, .. } = import_expanded(file, options, Some(&mut survey))?;
    survey.notices = notices;
    survey.trained = weights.into_iter().map(|(name, _)| name).collect();
    Ok(survey)
}

fn import_expanded(
    file: &File,
    options: &ImportOptions,
    mut survey: Option<&mut mixed::Survey>,
) -> Result<Imported> {
    import(file, options, &[], survey.as_deref_mut()).or_else(|error| {
        // Where a switch picks between branches of different shapes, its value is built in.
        let ifs = file.graph().all_nodes().filter(|node| node.op_type == "If");
        let conditions = ifs.flat_map(|node| node.input.first()).map(String::as_str);
        let switches = Vec::from_iter(conditions.filter(|&name| options.inputs.contains_key(name)));
        if switches.is_empty() { Err(error) } else { import(file, options, &switches, survey) }
    })
}

/// The inputs in `switches` are built in, like those that decide a shape.
fn import(
    file: &File,
    options: &ImportOptions,
    switches: &[&str],
    survey: Option<&mut mixed::Survey>,
) -> Result<Imported> {
    let (graph, opset) = (file.graph(), support::check(&file.proto)?);
    let nodes = dataflow::sorted(graph)?;
    let result = Imported { notices: support::notices(graph, opset), ..Imported::default() };
    let mut importer = Importer {
        result,
        opset,
        half: options.half,
        precisions: Default::default(),
        inner: Default::default(),
        survey,
    };
    importer.result.notices.extend(float64::notices(graph)?);
    importer.result.float64_outputs = graph
        .output
        .iter()
        .filter(|output| float64::is_declared(output))
        .map(|output| output.name.clone())
        .collect();
    importer.bind_sources(file, switches, options)?;
    importer.note_narrowed_weights(graph);
    nodes.into_iter().try_for_each(|node| importer.add_node(node))?;

    for output in &graph.output {
        let tensor = importer.as_in_file(importer.result.tensors[&output.name], &output.name)?;
        importer.result.outputs.push((output.name.clone(), tensor));
    }
    let mut seen = HashSet::new();
    importer.result.notices.retain(|notice| seen.insert(notice.clone()));
    Ok(importer.result)
}

impl Importer<'_> {
    fn add_node(&mut self, proto: &NodeProto) -> Result<()> {
        let rule = table::rule(proto).expect("the support check knows every operator");
        let [chip, segment] = proto.marks()?;
        let with_graphs = control::builder(&proto.op_type);
        let narrows = with_graphs.is_none() && self.narrows(proto, &rule);
        let inputs = self.operands(proto, &rule, narrows)?;
        let file_types = proto.input.iter().map(|name| self.file_type(name)).collect();
        self.precisions.pass_on(proto);
        let (mut model, opset) = (std::mem::take(&mut self.result.model), self.opset);
        let older = model.ops().next_back().map(Op::id);
        let build = |model: &mut Model| {
            let mut node = Node { model, proto, inputs, opset, file_types, narrows };
            let made = match with_graphs {
                Some(build) => build(&mut node, self),
                None => (rule.build)(&mut node),
            };
            (made.and_then(|made| self.track_statistics(&mut node, &made).map(|()| made)), node.narrows)
        };
        let (made, narrowed) =
            model.marked(chip.map(|chip| chip as usize), segment, |model| model.named(proto.label(), build));
        if let Some(survey) = &mut self.survey {
            survey.note_work(proto, model.ops().rev().take_while(|op| Some(op.id()) != older), &model);
        }
        self.result.model = model;
        self.precisions.pass_on(proto);
        // The builder's own errors already name the node.
        let named = |error: Error| match error.to_string().contains(&format!("'{}'", proto.label())) {
            true => error,
            false => error.within(&proto.describe()),
        };
        let made = made.map_err(named)?;
        if proto.output.iter().skip(made.len()).any(|name| !name.is_empty()) {
            let cause = format!("it lists {} outputs, but makes {}", proto.output.len(), made.len());
            return Err(Error::invalid(proto.describe(), cause));
        }
        for (name, tensor) in proto.output.iter().zip(made).filter(|(name, _)| !name.is_empty()) {
            self.define(name, tensor)?;
            if with_graphs.is_none() {
                self.note_precision(name, tensor, narrowed)?;
            }
        }
        Ok(())
    }

    /// Has each micro-batch move a batch normalisation's running statistics on, if they are being trained.
    fn track_statistics(&self, node: &mut Node, made: &[TensorId]) -> Result<()> {
        for (name, &running) in node.proto.input.iter().skip(3).zip(made.iter().skip(1)) {
            if let Some(&(_, weight)) = self.result.statistics.iter().find(|(tracked, _)| tracked == name) {
                let running = node.converted(running, node.model.dtype(weight)?)?;
                node.model.track(weight, running)?;
            }
        }
        Ok(())
    }

    fn define(&mut self, name: &str, tensor: TensorId) -> Result<()> {
        if self.result.model.tensor(tensor)?.name().is_none() {
            self.result.model.set_name(tensor, &format!("{name}{}", self.inner.suffix))?;
        }
        if let Some(survey) = &mut self.survey {
            survey.note_type(name, self.result.model.tensor(tensor)?);
        }
        self.result.tensors.insert(name.into(), tensor);
        Ok(())
    }
}

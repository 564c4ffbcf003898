//! Mixed precision, as a rewrite of the file.
//!
//! The nodes keep their names, and so do the tensors, some of which become narrow. Casts stand where a node needs
//! another type than its input has. A run in a precision imports the rewritten file, so a saved one gives the same bits.

mod choice;
mod opset;
mod rewrite;
mod roles;
mod scaled;
mod stored;
mod survey;

use std::collections::{HashMap, HashSet};

use choice::Choice;
use rewrite::Purpose;
pub(super) use survey::Survey;

use super::{ImportOptions, support};
use crate::error::{Error, Result};
use crate::onnx::File;
use crate::onnx::pattern::Pattern;
use crate::onnx::proto::{GraphProto, NodeProto};

/// A model in mixed precision, from [`File::narrowed`].
#[derive(Clone, Debug)]
pub struct Narrowed {
    file: File,
    nodes: Vec<NarrowNode>,
    multiply_adds: [u64; 2],
    weights: [u64; 2],
    notices: Vec<String>,
}

/// A node that computes in a narrow type.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NarrowNode {
    /// Its name, as [`ImportOptions::keep_f32`] takes it.
    pub name: String,
    /// Its ONNX type.
    pub operator: String,
    /// The [module](crate::onnx::Node::module) that it was traced from.
    pub module: Option<String>,
    /// The tensors that it reads in a narrow type.
    pub inputs: Vec<String>,
    /// The narrow tensors that it makes.
    pub outputs: Vec<String>,
    /// Whether it is narrow only because its inputs are.
    pub follows: bool,
    /// The multiply-adds of its products. The body of a loop counts once.
    pub multiply_adds: u64,
    /// The elements of the weights that it reads.
    pub weights: u64,
}

impl Narrowed {
    /// The file.
    pub fn file(&self) -> &File {
        &self.file
    }

    /// The narrow nodes that depend on the model's inputs, each after those that it reads.
    pub fn nodes(&self) -> &[NarrowNode] {
        &self.nodes
    }

    /// The multiply-adds of the narrow products, and those of all.
    pub fn multiply_adds(&self) -> [u64; 2] {
        self.multiply_adds
    }

    /// The elements of the f32 weights and constants that are now stored narrow, and those of all.
    pub fn weights(&self) -> [u64; 2] {
        self.weights
    }

    /// What a user should be told.
    pub fn notices(&self) -> &[String] {
        &self.notices
    }
}

/// The file to import in place of `file`, and the notices.
pub(super) fn for_import(
    file: &File,
    survey: &Survey,
    options: &ImportOptions,
) -> Result<(File, Vec<String>)> {
    let choice = choose(file, survey, options)?;
    let purpose = if options.loss.is_some() { Purpose::Training } else { Purpose::Running };
    Ok((rewrite::rewritten(file, &choice, purpose)?, [&survey.notices[..], &choice.notices].concat()))
}

pub(super) fn for_saving(file: &File, survey: &Survey, options: &ImportOptions) -> Result<Narrowed> {
    let choice = choose(file, survey, options)?;
    let mut narrow = rewrite::rewritten(file, &choice, Purpose::Saving)?;
    let mut notices = choice.notices.clone();
    let (opset, needed) = (support::check(&file.proto)?, choice.opset_needed());
    if opset < needed {
        opset::raise(&mut narrow, opset..needed, survey)?;
        notices.push(format!("the opset is raised from {opset} to {needed}, which has {}", choice.precision));
    }
    let nodes = choice.narrow_nodes(survey);
    let computing = file.graph().all_nodes().filter(|node| node.graphs().next().is_none());
    let all = computing.map(|node| survey.multiply_adds(node)).sum();
    let multiply_adds = [nodes.iter().map(|node| node.multiply_adds).sum(), all];
    Ok(Narrowed { file: narrow, nodes, multiply_adds, weights: choice.weights(), notices })
}

fn choose<'a>(file: &'a File, survey: &Survey, options: &ImportOptions) -> Result<Choice<'a>> {
    let Some(precision) = options.precision else {
        return Err(Error::invalid(
            "precision",
            "none is given, so there is nothing to narrow or to keep in f32",
        ));
    };
    let graph = file.graph();
    // Before IR version 4 every initializer had to be an input, and was a constant all the same.
    let is_replaceable = |name: &&str| file.proto.ir_version() >= 4 || options.inputs.contains_key(*name);
    let inputs = graph.input.iter().map(|input| input.name.as_str()).filter(is_replaceable);
    let masters = inputs.chain(survey.trained.iter().map(String::as_str)).collect();
    Choice::new(graph, survey, precision, &exempted(graph, &options.kept_wide)?, &masters)
}

/// The names of the nodes that the patterns choose.
fn exempted<'a>(graph: &'a GraphProto, patterns: &[String]) -> Result<HashSet<&'a str>> {
    if patterns.is_empty() {
        return Ok(HashSet::new());
    }
    let modules: HashMap<_, _> =
        graph.all_nodes().map(|node| (NodeProto::label(node), node.module())).collect();
    let mut chosen = HashSet::new();
    for text in patterns {
        if let Some((&name, _)) = modules.get_key_value(text.as_str()) {
            chosen.insert(name);
            continue;
        }
        let pattern = Pattern::new(text);
        let matching = modules.iter().filter(|(name, module)| {
            pattern.matches(name) || module.as_ref().is_some_and(|module| pattern.matches(module))
        });
        let matching = Vec::from_iter(matching.map(|(&name, _)| name));
        if matching.is_empty() {
            let what = format!("the pattern '{}'", text.escape_debug());
            return Err(Error::invalid(what, "it matches no node's name or module"));
        }
        chosen.extend(matching);
    }
    Ok(chosen)
}

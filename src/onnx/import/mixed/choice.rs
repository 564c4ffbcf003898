//! Decides which nodes are narrow.
//!
//! A walk forwards gives each f32 tensor a kind, and each node its type from its role and the kinds that it reads. A walk
//! backwards then finds the stored tensors that are only ever wanted narrow.

use std::collections::{HashMap, HashSet};

use super::NarrowNode;
use super::roles::{Role, opset_for_bf16, role};
use super::stored::{self, Fit};
use super::survey::{Survey, key};
use crate::error::Result;
use crate::numeric::{Array, DType};
use crate::onnx::Precision;
use crate::onnx::import::dataflow::{named, ordered};
use crate::onnx::import::float64;
use crate::onnx::import::table::{Rule, Slot, rule};
use crate::onnx::proto::{GraphProto, NodeProto};
use crate::onnx::tensor::code_of;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// The file stores it, or the elements that it rearranges. It has so many of them.
    Stored(Fit, u64),
    /// It is worked out from constants.
    Constant,
    /// It is made from integers, such as positions, which a narrow type would confuse.
    Counted,
    Wide,
    Narrow,
}

/// The type in which a node reads a tensor, from the narrowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Form {
    /// Rounded to FP8 under a scale.
    Scaled,
    Narrow,
    Wide,
}

pub(super) struct Choice<'a> {
    pub precision: Precision,
    pub notices: Vec<String>,
    /// The nodes of all graphs, each after those that it reads.
    order: Vec<&'a NodeProto>,
    /// Every f32 tensor has one.
    kinds: HashMap<&'a str, Kind>,
    /// The tensors of any type that follow from constants and shapes alone.
    fixed: HashSet<&'a str>,
    /// The tensors that are float64 in the file, and some that only follow from such. None is narrowed.
    doubles: HashSet<&'a str>,
    /// The keys of the narrow nodes.
    narrow: HashSet<&'a str>,
    /// The initializers and the outputs of Constant nodes, each with its elements and the form to store it in.
    stored: HashMap<&'a str, (u64, Form)>,
}

impl<'a> Choice<'a> {
    /// The nodes called `exempt` stay in f32, and so do the initializers among `masters`.
    pub fn new(
        graph: &'a GraphProto,
        survey: &Survey,
        precision: Precision,
        exempt: &HashSet<&str>,
        masters: &HashSet<&str>,
    ) -> Result<Self> {
        let (notices, order, kinds, fixed, doubles, narrow, stored) = Default::default();
        let mut choice = Self { precision, notices, order, kinds, fixed, doubles, narrow, stored };
        for tensor in &graph.initializer {
            choice.fixed.insert(tensor.name());
            if tensor.data_type == code_of(DType::F64) {
                choice.doubles.insert(tensor.name());
            } else if tensor.data_type == code_of(DType::F32) {
                choice.store(tensor.name(), &tensor.to_array()?)?;
            }
        }
        choice.walk(graph, survey, exempt)?;
        choice.narrow_stored(graph, exempt, masters);
        if choice.narrow.is_empty() {
            let notice =
                format!("nothing is computed in {precision}, as no product of f32 data is left to narrow");
            choice.notices.push(notice);
        }
        Ok(choice)
    }

    fn store(&mut self, name: &'a str, values: &Array) -> Result<()> {
        let (fit, elements) = (stored::fit(values, self.precision.activations())?, values.len() as u64);
        self.kinds.insert(name, Kind::Stored(fit, elements));
        self.stored.insert(name, (elements, Form::Wide));
        Ok(())
    }

    fn walk(&mut self, graph: &'a GraphProto, survey: &Survey, exempt: &HashSet<&str>) -> Result<()> {
        for input in &graph.input {
            if float64::is_declared(input) {
                self.doubles.insert(&input.name);
            } else if survey.dtype(&input.name) == Some(DType::F32) && !self.doubles.contains(&*input.name) {
                self.kinds.entry(&input.name).or_insert(Kind::Wide);
            }
        }
        for node in ordered(graph)? {
            for inner in node.graphs() {
                if node.reads().iter().any(|name| self.doubles.contains(name)) {
                    self.doubles.extend(inner.input.iter().map(|input| input.name.as_str()));
                }
                self.walk(inner, survey, exempt)?;
            }
            self.add(node, survey, exempt.contains(node.label()))?;
        }
        Ok(())
    }

    fn add(&mut self, node: &'a NodeProto, survey: &Survey, is_exempt: bool) -> Result<()> {
        let rule = rule(node).expect("the support check knows every operator");
        self.order.push(node);
        let values = || {
            node.input
                .iter()
                .enumerate()
                .filter(|(at, name)| rule.slot(*at) != Slot::Type && !name.is_empty())
        };
        let is_fixed = !rule.draws
            && node.graphs().next().is_none()
            && values().all(|(_, name)| self.fixed.contains(&**name));
        self.fixed.extend(named(&node.output).filter(|_| is_fixed));
        if self.gives_double(node) {
            self.doubles.extend(named(&node.output));
            return Ok(());
        }
        let outputs =
            Vec::from_iter(named(&node.output).filter(|name| survey.dtype(name) == Some(DType::F32)));
        let Some(&first) = outputs.first() else { return Ok(()) };
        if node.op_type == "Constant" {
            return self.store(first, &stored::of_constant(node)?);
        }
        let types = || values().filter_map(|(_, name)| survey.dtype(name));
        let kind = if node.op_type.starts_with("Cast")
            && types().any(|dtype| dtype.is_integer() && dtype.size() > 1)
            || node.op_type == "Range"
        {
            Kind::Counted
        } else {
            let is_mixed = types().any(|dtype| dtype.is_float() && dtype != DType::F32);
            let may_narrow = !is_exempt && !is_mixed && !is_fixed;
            let is_table = || node.input.first().and_then(|table| survey.rank(table)) > Some(1);
            match self.narrow_result(node, &rule, is_table).filter(|_| may_narrow) {
                Some(kind) => {
                    self.narrow.insert(key(node));
                    kind
                }
                None => self.wide_result(node, &rule, is_fixed),
            }
        };
        self.kinds.extend(outputs.into_iter().map(|name| (name, kind)));
        Ok(())
    }

    fn gives_double(&self, node: &NodeProto) -> bool {
        let code = code_of(DType::F64);
        let named_type =
            ["to", "dtype", "output_datatype"].into_iter().find_map(|name| node.find_attribute(name));
        let inner = node.graphs().flat_map(|graph| &graph.output).map(|output| output.name.as_str());
        match named_type {
            Some(named) => named.i() == i64::from(code),
            None if node.attribute.iter().any(|a| a.t.as_ref().is_some_and(|t| t.data_type == code)) => true,
            None => named(&node.input).chain(inner).any(|name| self.doubles.contains(name)),
        }
    }

    /// The f32 inputs that a node computes with.
    fn operands(&self, node: &'a NodeProto, rule: &Rule) -> Vec<(usize, Kind)> {
        let computed = node.input.iter().enumerate().filter(|(slot, _)| rule.computes_with(*slot));
        computed.filter_map(|(slot, name)| Some((slot, *self.kinds.get(name.as_str())?))).collect()
    }

    /// The kind of a node's results, if it can be narrow.
    fn narrow_result(&self, node: &'a NodeProto, rule: &Rule, is_table: impl Fn() -> bool) -> Option<Kind> {
        let operands = self.operands(node, rule);
        let follows = operands.iter().any(|&(_, kind)| kind == Kind::Narrow)
            && operands.iter().all(|(_, kind)| matches!(kind, Kind::Narrow | Kind::Stored(Fit::Plain, _)));
        match (role(node), &operands[..]) {
            (Role::Product { added, .. }, _) => {
                let admits = |&(slot, kind): &(usize, Kind)| match kind {
                    Kind::Counted | Kind::Stored(Fit::Beyond, _) => false,
                    Kind::Wide | Kind::Constant | Kind::Stored(Fit::Delicate, _) => Some(slot) != added,
                    Kind::Narrow | Kind::Stored(Fit::Plain | Fit::Literal, _) => true,
                };
                operands.iter().all(admits).then_some(Kind::Narrow)
            }
            // As under autocast, the sum that embeddings start is f32.
            (Role::Lookup, [(_, Kind::Stored(Fit::Plain, _))]) if is_table() => Some(Kind::Wide),
            (Role::Wide, _) => None,
            _ => follows.then_some(Kind::Narrow),
        }
    }

    fn wide_result(&self, node: &'a NodeProto, rule: &Rule, is_fixed: bool) -> Kind {
        let kinds = Vec::from_iter(self.operands(node, rule).into_iter().map(|(_, kind)| kind));
        let stored = kinds.iter().try_fold((Fit::Plain, 0u64), |(worst, sum), kind| match *kind {
            Kind::Stored(fit, elements) => Some((worst.max(fit), sum.saturating_add(elements))),
            _ => None,
        });
        let is_counted = kinds.contains(&Kind::Counted)
            && !kinds.iter().any(|kind| matches!(kind, Kind::Wide | Kind::Narrow));
        match (role(node), stored) {
            (Role::Move | Role::Lookup, Some((fit, elements))) if is_fixed => Kind::Stored(fit, elements),
            (Role::Move | Role::Lookup | Role::Arithmetic, _) if is_counted => Kind::Counted,
            _ if is_fixed => Kind::Constant,
            _ => Kind::Wide,
        }
    }

    /// Narrows each stored tensor, and each rearrangement of one, that no reader wants in f32.
    fn narrow_stored(&mut self, graph: &'a GraphProto, exempt: &HashSet<&str>, masters: &HashSet<&str>) {
        let results = graph.with_inner().into_iter().flat_map(|graph| &graph.output);
        let mut wanted: HashMap<_, _> = results.map(|output| (output.name.as_str(), Form::Wide)).collect();
        for &node in self.order.iter().rev() {
            let rearranges =
                node.op_type != "Constant" && matches!(self.kinds.get(key(node)), Some(Kind::Stored(..)));
            let widest = named(&node.output).filter_map(|name| wanted.get(name).copied()).max();
            if rearranges && widest.is_some_and(|form| form != Form::Wide) && !exempt.contains(node.label()) {
                self.narrow.insert(key(node));
            }
            for (name, form) in node.input.iter().zip(self.forms(node)) {
                let entry = wanted.entry(name).or_insert(Form::Scaled);
                *entry = form.unwrap_or(Form::Narrow).max(*entry);
            }
        }
        for (name, (_, form)) in self.stored.iter_mut().filter(|(name, _)| !masters.contains(*name)) {
            *form = wanted.get(name).copied().unwrap_or(Form::Wide);
        }
    }

    /// The form in which a node reads each input. None stands for any, as only the shape is read.
    pub fn forms(&self, node: &NodeProto) -> Vec<Option<Form>> {
        let rule = rule(node).expect("the support check knows every operator");
        let scales = self.precision.is_scaled() && matches!(role(node), Role::Product { scales: true, .. });
        let form = |(slot, name): (usize, &String)| match () {
            _ if matches!(&*node.op_type, "Shape" | "Size") => None,
            _ if !self.is_narrow(node) || !rule.computes_with(slot) || !self.is_f32(name) => Some(Form::Wide),
            _ if scales && slot < 2 => Some(Form::Scaled),
            _ => Some(Form::Narrow),
        };
        node.input.iter().enumerate().map(form).collect()
    }

    pub fn is_narrow(&self, node: &NodeProto) -> bool {
        self.narrow.contains(key(node))
    }

    /// Whether the original file has the tensor in f32.
    pub fn is_f32(&self, name: &str) -> bool {
        self.kinds.contains_key(name)
    }

    /// The form in which an initializer or a Constant node's value is stored.
    pub fn stored_as(&self, name: &str) -> Form {
        self.stored.get(name).map_or(Form::Wide, |&(_, form)| form)
    }

    pub fn opset_needed(&self) -> i64 {
        let narrow =
            self.order.iter().filter(|node| self.is_narrow(node) && self.precision != Precision::F16);
        narrow.map(|node| opset_for_bf16(node)).max().unwrap_or(0)
    }

    /// The elements that are stored narrow, and all.
    pub fn weights(&self) -> [u64; 2] {
        let narrow = self.stored.values().filter(|(_, form)| *form != Form::Wide);
        [narrow.map(|(elements, _)| elements).sum(), self.stored.values().map(|(elements, _)| elements).sum()]
    }

    pub fn narrow_nodes(&self, survey: &Survey) -> Vec<NarrowNode> {
        let describe = |node: &&NodeProto| {
            let inputs =
                node.input.iter().zip(self.forms(node)).filter(|(_, form)| *form != Some(Form::Wide));
            let inputs = Vec::from_iter(inputs.map(|(name, _)| name.clone()));
            let kinds = || inputs.iter().map(|name| self.kinds[name.as_str()]);
            NarrowNode {
                name: node.label().into(),
                operator: node.op_type.clone(),
                module: node.module(),
                outputs: named(&node.output).filter(|name| self.is_f32(name)).map(String::from).collect(),
                follows: !matches!(role(node), Role::Product { .. })
                    && kinds().any(|kind| kind == Kind::Narrow),
                multiply_adds: survey.multiply_adds(node),
                weights: kinds()
                    .map(|kind| if let Kind::Stored(_, elements) = kind { elements } else { 0 })
                    .sum(),
                inputs,
            }
        };
        self.order
            .iter()
            .filter(|node| self.is_narrow(node) && !self.fixed.contains(key(node)))
            .map(describe)
            .collect()
    }
}

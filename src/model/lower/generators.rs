//! Keeps the generator states in tensors, and swaps them in and out of the workers.
//!
//! A block loads a state before its first op that may draw, swaps only where the class changes, and saves at its
//! end. Between steps the states are therefore in memory, where the host seeds, saves and restores them.

use super::BasicBlock;
use crate::error::Result;
use crate::graph::{Function, Graph, Program};
use crate::kernels;
use crate::model::replicas::{Class, uses_generators};
use crate::model::{Op, Plan};

/// The name by which the host reads and writes a state.
pub(in crate::model) fn state_name(class: Class) -> &'static str {
    match class {
        Class::Identical => "identical generators",
        Class::Differing => "differing generators",
    }
}

/// The state that must be live for an op, unless it draws nothing.
pub(super) fn class_used(plan: &Plan, op: &Op) -> Option<Class> {
    uses_generators(&plan.model, op, &plan.options).then(|| plan.class(op))
}

/// The default keeps no state, and leaves the workers as it finds them.
#[derive(Default)]
pub(super) struct Generators {
    pub classes: &'static [Class],
    /// For each class, the functions that load and save its state.
    functions: Vec<[Function; 2]>,
}

impl Generators {
    pub fn new(plan: &Plan, graph: &mut Graph) -> Result<Self> {
        let classes: &[_] = match plan.options.is_managed() {
            _ if plan.ops().all(|op| class_used(plan, op).is_none()) => &[],
            true => &[Class::Identical, Class::Differing],
            false => &[Class::Identical],
        };
        let mut functions = Vec::new();
        for name in classes.iter().map(|&class| state_name(class)) {
            let state = kernels::add_generator_state(graph, name)?;
            graph.add_host_read(name, &state)?;
            graph.add_host_write(name, &state)?;
            let (mut load, mut save) = (Program::new(), Program::new());
            kernels::load_generators(graph, &mut load, &state)?;
            kernels::save_generators(graph, &mut save, &state)?;
            functions.push([graph.add_function(load)?, graph.add_function(save)?]);
        }
        Ok(Self { classes, functions })
    }

    /// Makes the state of a class live.
    pub fn switch(&self, block: &mut BasicBlock, class: Option<Class>) {
        if let Some(class) = class.filter(|&class| block.live != Some(class) && !self.classes.is_empty()) {
            self.save(block);
            block.program.call(self.functions[class as usize][0]);
            block.live = Some(class);
        }
    }

    pub fn finish(&self, mut block: BasicBlock) -> Program {
        self.save(&mut block);
        block.program
    }

    fn save(&self, block: &mut BasicBlock) {
        if let Some(live) = block.live {
            block.program.call(self.functions[live as usize][1]);
        }
    }
}

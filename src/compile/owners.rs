//! Which op of a model each step works for.
//!
//! A function is compiled once, for the ops of its first call. Every other call stands for ops further along the model,
//! so its steps belong to the ops that are that much later.

use super::CompiledStep;

/// The name of each op's node, by the number that a program's labels give it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Owners(pub Vec<String>);

impl Owners {
    /// The node and the name of a step, in calls that are together `shift` ops later than the first.
    pub fn of(&self, step: &CompiledStep, shift: i32) -> (Option<&str>, String) {
        let node = |shift: i32| Some(self.0.get(step.owner?.checked_add_signed(shift)? as usize)?.as_str());
        match node(0).zip(node(shift)) {
            Some((first, node)) => {
                (Some(node), step.name.replacen(&format!("{first}/"), &format!("{node}/"), 1))
            }
            None => (None, step.name.clone()),
        }
    }
}

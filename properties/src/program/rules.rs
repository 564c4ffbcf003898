//! The rules for writing, by brute force: a step may not write a constant, nor an element that it uses twice.

use std::collections::HashMap;

use tilewright::{Error, Program, compile};

use super::build::Builder;
use super::case::{Access, Role};
use crate::Failure;

/// What is wrong with a step, if anything.
#[derive(Default)]
pub(super) struct Breaches {
    /// Written addresses that another field uses too.
    raced: Vec<usize>,
    /// Addresses that one field writes twice, and written constants.
    aliased: Vec<usize>,
}

impl Breaches {
    pub fn is_empty(&self) -> bool {
        self.raced.is_empty() && self.aliased.is_empty()
    }
}

impl Builder<'_> {
    pub fn breaches<'f>(&self, fields: impl IntoIterator<Item = (Access, &'f [usize])>) -> Breaches {
        let mut users = HashMap::<usize, Vec<(usize, Access)>>::new();
        for (field, (access, addresses)) in fields.into_iter().enumerate() {
            addresses.iter().for_each(|&address| users.entry(address).or_default().push((field, access)));
        }
        let mut breaches = Breaches::default();
        for (address, users) in users {
            for &(writer, _) in users.iter().filter(|user| user.1 != Access::Input) {
                let own = users.iter().filter(|user| user.0 == writer).count();
                if own < users.len() {
                    breaches.raced.push(address);
                }
                if own > 1 || self.variables[self.owners[address]].role == Role::Constant {
                    breaches.aliased.push(address);
                }
            }
        }
        breaches
    }

    /// Requires the compiler to refuse a program, and to name one of its real breaches.
    pub fn expect_refusal(&mut self, program: Program, breaches: &Breaches) -> Result<(), Failure> {
        let Err(error) = compile(&self.graph, &[program]) else {
            return Err(Failure::new("a race or an aliased write was accepted", ""));
        };
        let in_variable = |address: usize, name: &str| self.variables[self.owners[address]].name == name;
        let (kind, is_real) = match &error {
            Error::Race { variable, element, .. } => {
                let is_named = |&address: &usize| {
                    in_variable(address, variable)
                        && address == self.variables[self.owners[address]].base + element
                };
                ("races refused", breaches.raced.iter().any(is_named))
            }
            Error::AliasedWrite { variable, .. } => {
                ("aliased writes refused", breaches.aliased.iter().any(|&at| in_variable(at, variable)))
            }
            _ => return Err(error.into()),
        };
        self.check.count(kind, 1);
        if is_real {
            Ok(())
        } else {
            Err(Failure::new("a refusal blames the wrong element", error.to_string()))
        }
    }
}

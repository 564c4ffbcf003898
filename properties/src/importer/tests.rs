//! Tests of the tables themselves, and the export that lets other runtimes check the oracle.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use serde_json::json;
use tilewright_oracles::onnx::Number;

use super::bounds::Output;
use super::*;
use crate::formats::protobuf::{self, Payload};

#[test]
fn every_operator_of_the_manual_has_a_row() {
    let manual = include_str!("../../../docs/onnx.md");
    let table = manual.lines().skip_while(|line| !line.starts_with("| Family | Operators")).skip(2);
    let cells = table.take_while(|line| line.starts_with('|')).filter_map(|line| line.split('|').nth(2));
    let listed: BTreeSet<_> = cells.flat_map(|cell| cell.split(',')).map(str::trim).collect();
    let rows = FAMILIES.iter().flat_map(|family| family.operators).map(|operator| operator.name);
    assert_eq!(listed, rows.collect());
}

/// Writes each case as a folder for `cross_check.py`: its model, its inputs, and the oracle's results with their bounds.
#[test]
#[ignore = "properties/cross_check.py runs it"]
fn export_cases() {
    let root =
        PathBuf::from(std::env::var_os("TILEWRIGHT_EXPORT").expect("TILEWRIGHT_EXPORT names a folder"));
    let mut runner = TestRunner::deterministic();
    for family in FAMILIES {
        let strategy = family.strategy();
        for index in 0..family.default_cases() {
            let case = Case { half: false, ..strategy.new_tree(&mut runner).unwrap().current() };
            let (node, folder) = (case.node().unwrap(), root.join(format!("{}_{index}", case.operator)));
            let ideals = node.evaluate().unwrap();
            let (model, given) = case.to_model(&node, &ideals);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("model.onnx"), model).unwrap();
            for (name, tensor) in given {
                fs::write(
                    folder.join(format!("{name}.pb")),
                    protobuf::tensor(&name, &tensor, &Payload::Raw).0,
                )
                .unwrap();
            }
            let describe = |slot: usize| {
                let output = Output { node: &node, slot, ideal: &ideals[slot], half: false };
                let bounds = output.bounds(family.operator(&case.operator).unwrap().rule).unwrap();
                let bounds = bounds.map(|it| it.iter().map(|it| it.error().to_string()).collect::<Vec<_>>());
                let text =
                    |&x: &Number| if let Number::Float(x) = x { x.to_string() } else { format!("{x:?}") };
                let values: Vec<_> = output.rounded().iter().map(text).collect();
                json!({ "shape": output.ideal.shape(), "values": values, "bounds": bounds })
            };
            let outputs: Vec<_> = case.used_outputs().map(describe).collect();
            fs::write(folder.join("oracle.json"), json!({ "case": case, "outputs": outputs }).to_string())
                .unwrap();
        }
    }
}

//! The manual's list of operators is the importer's.

use std::collections::BTreeSet;

use super::Sample;

#[test]
fn the_manual_lists_the_operators_that_are_read() {
    let manual = include_str!("../../../../docs/onnx.md");
    let table = manual.lines().skip_while(|line| !line.starts_with("| Family | Operators")).skip(2);
    let cells = table.take_while(|line| line.starts_with('|')).filter_map(|line| line.split('|').nth(2));
    let mut listed: BTreeSet<_> = cells.flat_map(|cell| cell.split(',')).map(str::trim).collect();
    // A sentence under the table names those that hold graphs.
    assert!(manual.contains("If, Loop and Scan"));
    listed.extend(["If", "Loop", "Scan"]);

    let schemas = include_str!("../../../../oracles/src/onnx/schemas.txt");
    let defined =
        schemas.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split(' ').next());
    let is_read = |operator: &&str| {
        let refusal = Sample::new().opset(29).node(&format!("y = {operator}")).import().err();
        !refusal.is_some_and(|refusal| refusal.to_string().contains(&format!("operator {operator} (")))
    };
    let (read, refused): (BTreeSet<_>, BTreeSet<_>) =
        defined.chain(listed.iter().copied()).partition(is_read);
    assert_eq!(Vec::from_iter(read.symmetric_difference(&listed)), [&""; 0]);
    assert!(refused.contains("StringConcat"));
}

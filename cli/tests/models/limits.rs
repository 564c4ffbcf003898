//! A small file that asks for too much is refused by a stated limit, within 2 GiB.

use super::Folder;
use super::files::*;

const COMPILING: &str = "compiling needs more than the limit";
const CONSTANTS: &str = "of all constants that are worked out at compile time";

fn with(model: &[u8]) -> Folder {
    let folder = Folder::new();
    folder.write("m.onnx", model);
    folder
}

/// `count` nodes `y0`, `y1` and so on, which are the outputs.
fn many(graph: Graph, count: usize, op: &str, inputs: &[&str]) -> Vec<u8> {
    let names: Vec<_> = (0..count).map(|index| format!("y{index}")).collect();
    let graph = names.iter().fold(graph, |graph, name| graph.node(op, inputs, name));
    graph.outputs(&names.iter().map(String::as_str).collect::<Vec<_>>())
}

fn list(graph: Graph, name: &str, values: &[i64]) -> Graph {
    graph.initializer(i64_tensor(name, &[values.len() as i64], values))
}

/// A graph with the scalars for a Range of `len` elements.
fn range_ends(len: i64) -> Graph {
    let ends = [("start", 0), ("end", len), ("step", 1)];
    ends.iter()
        .fold(Graph::default(), |graph, &(name, value)| graph.initializer(i64_tensor(name, &[], &[value])))
}

#[test]
fn a_gather_of_a_hundred_million_indices() {
    let graph = Graph::default().input("table", F32, "100000000").input("indices", I64, "100000000");
    let folder = with(&many(graph, 1, "Gather", &["table", "indices"]));
    folder.run_confined("profile m.onnx").ends(2).says(&["make y0", COMPILING, "--compile-limit"]);
}

#[test]
fn vertices_mappings_and_moves_all_count_and_the_limit_can_be_raised() {
    let two = |shape| Graph::default().input("a", F32, shape).input("b", F32, shape);
    let transposed = two("512 512").node("Exp", &["a"], "e").node("Transpose", &["e"], "t");
    let lookup = Graph::default().input("a", F32, "4000000").input("b", I64, "4000000");
    for model in [
        many(two("2048 2048"), 1, "MatMul", &["a", "b"]),
        many(transposed, 1, "Add", &["e", "t"]),
        many(lookup, 1, "Gather", &["a", "b"]),
    ] {
        let folder = with(&model);
        folder.run_confined("profile m.onnx --compile-limit 4").ends(2).says(&[COMPILING]);
        folder.run_confined("profile m.onnx").ends(0);
    }
}

#[test]
fn a_model_earns_the_room_for_its_weights_and_its_ops() {
    let weights = f32_tensor("w", &[1024, 1024], &vec![1.0; 1 << 20]);
    let dense = Graph::default().input("x", F32, "64 1024").initializer(weights);
    let long = Graph::default().input("x", F32, "100000");
    for model in [many(dense, 1, "MatMul", &["x", "w"]), many(long, 100, "Exp", &["x"])] {
        with(&model).run("profile m.onnx --no-outline --compile-limit 1").ends(0).says(&["The model fits"]);
    }
}

#[test]
fn a_product_whose_matrices_nearly_fill_the_tiles_still_has_a_profile() {
    let graph = Graph::default().input("a", F32, "8192 8192").input("b", F32, "8192 8192");
    with(&many(graph, 1, "MatMul", &["a", "b"]))
        .run_confined("profile m.onnx")
        .ends(0)
        .says(&["does not fit"]);
}

#[test]
fn a_view_that_is_shuffled_down_to_single_elements_is_copied_in_blocks() {
    let mut graph = list(Graph::default(), "shape", &[20011, 19997]).input("t0", F32, "20011 19997");
    for link in 0..6 {
        let [from, turned, to] = [format!("t{link}"), format!("turned{link}"), format!("t{}", link + 1)];
        graph = graph.node("Transpose", &[&from], &turned).node("Reshape", &[&turned, "shape"], &to);
    }
    with(&many(graph, 1, "Exp", &["t6"]))
        .run_confined("profile m.onnx --tiles 1")
        .ends(0)
        .says(&["does not fit"]);
}

#[test]
fn eighty_ranges() {
    let folder = with(&many(range_ends(1 << 24), 80, "Range", &["start", "end", "step"]));
    folder.run_confined("run m.onnx").ends(2).says(&["make y4", "the size in bytes", CONSTANTS]);
}

#[test]
fn a_setting_that_would_take_too_long_to_work_out() {
    let graph = list(Graph::default(), "shape", &[5000, 5000]);
    let graph = graph.node("ConstantOfShape", &["shape"], "c").node("MatMul", &["c", "c"], "product");
    let graph = graph.node("ReduceSum", &["product"], "sum");
    let folder = with(&many(graph, 1, "Range", &["sum"; 3]));
    folder.run_confined("profile m.onnx").ends(2).says(&["make y0", "the cost in cycles", CONSTANTS]);
}

#[test]
fn constants_that_are_too_costly_to_fold_are_left_to_the_device() {
    let graph =
        list(range_ends(1 << 24), "shape", &[4096, 4096]).node("Range", &["start", "end", "step"], "r");
    let graph =
        graph.node_with("Cast", &["r"], "f", &[("to", F32)]).node("Reshape", &["f", "shape"], "square");
    let folder = with(&many(graph, 1, "MatMul", &["square", "square"]));
    folder.run_confined("profile m.onnx").ends(0).says(&["make y0/"]);
}

#[test]
fn outputs_that_take_no_room_on_the_tiles_and_all_of_the_hosts() {
    let folder =
        with(&many(list(Graph::default(), "shape", &[500_000_000]), 80, "ConstantOfShape", &["shape"]));
    folder.run_confined("run m.onnx").ends(2).says(&["all outputs", "limit"]);
}

#[test]
fn a_large_output_is_shown_without_a_copy_in_f64() {
    let graph =
        list(Graph::default(), "shape", &[300_000_000]).initializer(tensor("yes", BOOL, &[]).bytes(9, [1]));
    let folder = with(&many(graph, 1, "Expand", &["yes", "shape"]));
    folder.run_confined("run m.onnx").ends(0).says(&["y0: bool [300000000] = [1, 1, 1, 1, 1, 1, ...]"]);
}

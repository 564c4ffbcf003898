//! Bad input ends in exit status 2 and a message with its cause, in little memory, and leaves the output alone.

use zip::CompressionMethod::{Deflated, Stored};

use super::Folder;
use super::files::*;

fn row() -> Vec<u8> {
    npy("<f4", false, "1, 3", &le_f32(&[1.0, 2.0, 3.0]))
}

fn archive_of(array: &[u8]) -> Vec<u8> {
    npz(Stored, &[("in/x", array)])
}

/// A graph with the input of [`dense`].
fn graph() -> Graph {
    Graph::default().input("in/x", F32, "1 3")
}

#[track_caller]
fn refused(model: &[u8], inputs: &[u8], phrases: &[&str]) {
    let folder = Folder::new();
    folder
        .write("model/m.onnx", model)
        .write("in.npz", inputs)
        .write("out.npz", "earlier")
        .write("secret", [0; 12]);
    folder.run_confined("run model/m.onnx --inputs in.npz --outputs out.npz").ends(2).says(phrases);
    assert_eq!(std::fs::read(folder.path("out.npz")).unwrap(), b"earlier");
    assert_eq!(folder.0.path().read_dir().unwrap().count(), 4, "nothing is left behind");
}

#[track_caller]
fn model_refused(model: &[u8], phrases: &[&str]) {
    refused(model, &archive_of(&row()), &[&["m.onnx"], phrases].concat());
}

#[test]
fn a_truncated_or_foreign_model() {
    for bytes in [&dense()[..40], &[], b"import torch\n", &row(), &gzipped(&dense())[..30]] {
        model_refused(bytes, &[]);
    }
    model_refused(&dense()[..40], &["not an ONNX model"]);
}

#[test]
fn everything_unsupported_is_named_at_once() {
    const COMPLEX64: i64 = 14;
    let graph =
        graph().input("d", COMPLEX64, "1").node("Unique", &["in/x"], "a").node("NonZero", &["a"], "b");
    let model = graph.node_with("Relu", &["b"], "y", &[("slope", 2)]).outputs(&["y"]);
    model_refused(&model, &["Unique", "make a", "NonZero", "complex64", "slope"]);
}

#[test]
fn a_graph_that_is_not_one() {
    let cycle = graph().node("Add", &["in/x", "b"], "a").node("Relu", &["a"], "b");
    model_refused(&cycle.outputs(&["b"]), &["cycle", "make a", "make b"]);
    model_refused(&graph().node("Relu", &["ghost"], "y").outputs(&["y"]), &["ghost"]);
    let mismatch = graph().node("MatMul", &["in/x", "in/x"], "y");
    model_refused(&mismatch.outputs(&["y"]), &["make y", "[1, 3]"]);
}

#[test]
fn a_dropout_that_would_keep_nothing() {
    let training = graph().initializer(tensor("on", BOOL, &[]).bytes(9, [1]));
    let model =
        training.initializer(f32_tensor("all", &[], &[1.0])).node("Dropout", &["in/x", "all", "on"], "y");
    model_refused(&model.outputs(&["y"]), &["make y", "the ratio must be"]);
}

#[test]
fn a_list_that_does_not_suit_its_operator() {
    let lists: [(&str, &[i64], &str); 6] = [
        ("Reshape", &[-1, -1], "cannot be reshaped"),
        ("Reshape", &[-3], "cannot be reshaped"),
        ("Split", &[2], "does not split"),
        ("Squeeze", &[1], "not of length 1"),
        ("Pad", &[1, 1], "not two for each"),
        ("Pad", &[0, -2, 0, -2], "crop more than all"),
    ];
    for (op, list, phrase) in lists {
        let model = graph().initializer(i64_tensor("list", &[list.len() as i64], list));
        model_refused(&model.node(op, &["in/x", "list"], "y").outputs(&["y"]), &["make y", phrase]);
    }
}

#[test]
fn a_tensor_of_2_to_the_40_elements() {
    let filled = graph().initializer(i64_tensor("shape", &[2], &[1 << 20, 1 << 20]));
    model_refused(&filled.node("ConstantOfShape", &["shape"], "y").outputs(&["y"]), &["make y", "limit"]);
    let stored = graph().initializer(f32_tensor("w", &[1 << 40], &[0.0])).node("Relu", &["w"], "y");
    model_refused(&stored.outputs(&["y"]), &["'w'", "limit"]);
    refused(
        &dense(),
        &archive_of(&npy("<f4", false, "1099511627776,", &[0; 4])),
        &["in.npz", "in/x", "limit"],
    );
}

#[test]
fn external_data_outside_the_folder() {
    for location in ["../secret", "/secret", "a/../../secret"] {
        let entry = Message::default().bytes(1, "location").bytes(2, location);
        let model = graph().initializer(tensor("w", F32, &[3]).bytes(13, entry).int(14, 1));
        model_refused(
            &model.node("Add", &["in/x", "w"], "y").outputs(&["y"]),
            &["'w'", "outside the model's folder"],
        );
    }
}

#[test]
fn a_missing_or_misshapen_input() {
    refused(&dense(), &npz(Stored, &[("x", &row())]), &["'x'", "'in/x'"]);
    let two = graph().input("other", F32, "3").node("Add", &["in/x", "other"], "y");
    model_refused(&two.outputs(&["y"]), &["missing input 'other'"]);
    refused(&dense(), &archive_of(&npy("<f4", false, "3, 1", &[0; 12])), &["'in/x'", "[batch, 3]", "[3, 1]"]);
}

#[test]
fn an_index_out_of_range() {
    let graph = Graph::default().input("in/x", I64, "1").initializer(f32_tensor("table", &[3], &[0.0; 3]));
    let model = graph.node("Gather", &["table", "in/x"], "y").outputs(&["y"]);
    refused(&model, &archive_of(&npy("<i8", false, "1,", &le_i64(&[77]))), &["make y", "77"]);
}

#[test]
fn a_damaged_array() {
    let whole = archive_of(&row());
    let mut flipped = whole.clone();
    let data = whole.windows(4).position(|window| window == 3f32.to_le_bytes()).unwrap();
    flipped[data] ^= 1;
    let nested = format!("{}{}", "(".repeat(4000), ")".repeat(4000));
    for (bytes, phrase) in [
        (whole[..whole.len() - 30].to_vec(), "truncated"),
        (b"1,2,3\n".to_vec(), "not a .npy or .npz file"),
        (flipped, "checksum"),
        (
            archive_of(&npy("<f4", false, "100000000, 3", &[0; 12])),
            "needs 1200000000 bytes, but there are 12",
        ),
        (archive_of(&npy("<f4", false, "-1, 3", &[0; 12])), "its shape is (-1, 3)"),
        (archive_of(&npy("<f4", false, &nested, &[])), "records"),
        (archive_of(&npy("|O", false, "1, 3", &[0; 12])), "not floats"),
        (archive_of(&npy("<f8", false, "1, 3", &[1e300f64.to_le_bytes(); 3].concat())), "1e300"),
        (archive_of(b"\x93NUMPY\x02\x00\xff\xff\xff\xff"), "the length of its header"),
    ] {
        refused(&dense(), &bytes, &["in.npz", phrase]);
    }
}

#[test]
fn an_archive_that_inflates_past_the_limit() {
    // Only the size that the archive declares is raised, since it is refused on that alone.
    let mut archive = npz(Deflated, &[("in/x", &npy("<f4", false, "300000000, 3", &[0; 12]))]);
    let directory = archive.windows(4).position(|window| window == b"PK\x01\x02").unwrap();
    archive[directory + 24..][..4].copy_from_slice(&3_600_000_080u32.to_le_bytes());
    refused(&dense(), &archive, &["in.npz", "inflates", "limit"]);
    refused(&dense(), &gzipped(&vec![0; 1 << 24]).repeat(200), &["in.npz", "inflates", "limit"]);
}

#[test]
fn a_model_that_does_not_fit_says_where_why_and_what_to_try() {
    let graph = graph().initializer(i64_tensor("shape", &[3], &[100_000_000, 1, 3]));
    let model = graph.node("Expand", &["in/x", "shape"], "big").node("Exp", &["big"], "y").outputs(&["y"]);
    model_refused(&model, &["does not fit", "is out of memory", "make y", "Try --half"]);
}

#[test]
fn a_small_file_of_millions_of_empty_nodes() {
    let nodes = Message::default().bytes(1, []).0.repeat(20_000_000);
    model_refused(&gzipped(&Message::default().bytes(7, nodes).0), &["number of nodes", "limit"]);
}

#[test]
fn a_tensor_that_is_joined_to_itself_again_and_again() {
    let doubled = (0..27).fold(graph().node("Exp", &["in/x"], "t0"), |graph, link| {
        let (from, to) = (format!("t{link}"), format!("t{}", link + 1));
        graph.node_with("Concat", &[&from, &from], &to, &[("axis", 0)])
    });
    model_refused(&doubled.node("Exp", &["t27"], "y").outputs(&["y"]), &["does not fit"]);
}

#[test]
fn an_output_that_cannot_be_written_is_refused_before_the_work() {
    let folder = Folder::new();
    folder.run("run absent.onnx --outputs nowhere/out.npz").ends(2).says(&["no folder nowhere"]);
    folder.run("run absent.onnx").ends(2).says(&["absent.onnx"]);
}

#[test]
fn a_name_cannot_steer_the_terminal() {
    let folder = Folder::new();
    folder.write("m.onnx", graph().node("NonZero", &["in/x"], "\x1b[2J").outputs(&["\x1b[2J"]));
    folder.run("profile m.onnx").ends(2).says(&[r"make \u{1b}[2J"]);
}

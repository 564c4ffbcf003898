//! Models whose tensors lie in other files.

use super::files::{F32, Graph, Message, le_f32, tensor};
use super::{Folder, floats};

/// `y = x + w`, beside a spare initializer whose data is missing.
fn model() -> Vec<u8> {
    let external = |name, file| {
        tensor(name, F32, &[2]).bytes(13, Message::default().bytes(1, "location").bytes(2, file)).int(14, 1)
    };
    let graph = Graph::default()
        .input("x", F32, "2")
        .initializer(external("w", "m.data"))
        .initializer(external("spare", "gone"));
    graph.node("Add", &["x", "w"], "y").outputs(&["y"])
}

#[test]
#[cfg(unix)]
fn a_model_and_its_data_may_both_be_links_into_one_folder() {
    let folder = Folder::new();
    folder
        .write("blobs/1", model())
        .write("blobs/2", le_f32(&[1.0, 2.0]))
        .write("elsewhere/2", le_f32(&[1.0, 2.0]));
    tilewright::arrays::write(folder.path("x.npz"), &[("x".into(), floats(&[2], &[10.0, 20.0]))]).unwrap();
    for (snapshot, data) in [("good", "blobs"), ("bad", "elsewhere")] {
        std::fs::create_dir(folder.path(snapshot)).unwrap();
        std::os::unix::fs::symlink("../blobs/1", folder.path(snapshot).join("m.onnx")).unwrap();
        std::os::unix::fs::symlink(format!("../{data}/2"), folder.path(snapshot).join("m.data")).unwrap();
    }
    folder.run("run good/m.onnx --inputs x.npz --outputs y.npz --tiles 2").ends(0);
    assert_eq!(folder.arrays("y.npz")[0].1, floats(&[2], &[11.0, 22.0]));
    folder.run("run bad/m.onnx --inputs x.npz --tiles 2").ends(2).says(&["outside the model's folder"]);
}

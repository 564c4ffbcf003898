//! `conform` passes what is right, and nothing else.

use super::Folder;
use super::files::*;

fn write_case(folder: &Folder, name: &str, expected: Message) {
    folder.write(&format!("{name}/model.onnx"), dense());
    folder.write(&format!("{name}/test_data_set_0/input_0.pb"), f32_tensor("", &[1, 3], &[1.0, 2.0, 3.0]));
    folder.write(&format!("{name}/test_data_set_0/output_0.pb"), expected);
}

#[test]
fn a_wrong_value_shape_or_type_fails() {
    for (expected, status, phrase) in [
        (f32_tensor("", &[1, 2], &[4.003, -1.0]), 0, "1 passed"),
        (f32_tensor("", &[1, 2], &[4.005, -1.0]), 1, "1 of 2 elements differ; the worst, at [0, 0]"),
        (f32_tensor("", &[1, 2], &[4.0, f32::NAN]), 1, "at [0, 1]"),
        (f32_tensor("", &[1, 2], &[f32::INFINITY, -1.0]), 1, "at [0, 0]"),
        (f32_tensor("", &[2], &[4.0, -1.0]), 1, "f32 [2] is expected"),
        (i64_tensor("", &[1, 2], &[4, -1]), 1, "i64 [1, 2] is expected"),
    ] {
        let folder = Folder::new();
        write_case(&folder, "case", expected);
        folder.run("conform case --tiles 2").ends(status).says(&[phrase]);
    }
}

#[test]
fn cases_are_found_below_a_folder_and_a_refused_one_does_not_stop_the_rest() {
    let folder = Folder::new();
    for name in ["all/a", "all/b", "all/more/c"] {
        write_case(&folder, name, f32_tensor("", &[1, 2], &[4.5, -1.0]));
    }
    folder.run("conform all --tiles 2 --atol 0.5").ends(0).says(&["3 passed"]);
    std::fs::remove_file(folder.path("all/a/test_data_set_0/output_0.pb")).unwrap();
    let ran = folder.run("conform all --tiles 2 --json").ends(2).says(&["no file output_0.pb"]).json();
    assert_eq!([&ran["passed"], &ran["failed"], &ran["refused"]], [0, 2, 1]);
    folder.write("empty/notes.txt", "").run("conform empty").ends(2).says(&["no model.onnx"]);
}

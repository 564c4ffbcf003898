//! Arrays as people save them.

use tilewright::{Array, f16};
use zip::CompressionMethod::{Deflated, Stored};

use super::files::*;
use super::{Folder, floats};

const ROWS: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

#[test]
fn every_way_of_saving_an_array_gives_the_same_result() {
    let plain = npy("<f4", false, "2, 3", &le_f32(&ROWS));
    let by_columns = [1.0f32, 4.0, 2.0, 5.0, 3.0, 6.0];
    let doubles: Vec<u8> = by_columns.iter().flat_map(|&x| f64::from(x).to_be_bytes()).collect();
    let halves: Vec<u8> = ROWS.iter().flat_map(|&x| f16::from_f32(x).to_le_bytes()).collect();
    let big_endian: Vec<u8> = ROWS.iter().flat_map(|x| x.to_be_bytes()).collect();
    let text = npy("<U1", false, "1,", b"a\0\0\0");
    let forms = [
        ("a.npy", plain.clone(), ""),
        ("a.npy.gz", gzipped(&plain), ""),
        ("a.npy", npy("<f4", true, "2, 3", &le_f32(&by_columns)), ""),
        ("a.npy", npy(">f4", false, "2, 3", &big_endian), ""),
        ("a.npy", npy(">f8", true, "2, 3", &doubles), "'in/x' is converted from float64 to f32"),
        ("a.npy", npy("<f2", false, "2, 3", &halves), "converted from float16"),
        ("a.npz", npz(Stored, &[("in/x", &plain)]), ""),
        ("a.npz", npz(Deflated, &[("notes", &text), ("in/x", &plain)]), "notes"),
        ("a.pb", f32_tensor("", &[2, 3], &ROWS).0, ""),
    ];
    for (name, bytes, notice) in forms {
        let folder = Folder::new();
        folder.write("m.onnx", dense()).write(name, bytes);
        for option in ["--input in/x=", "--inputs "] {
            let ran = folder.run(&format!("run m.onnx {option}{name} --outputs out.npz --tiles 4")).ends(0);
            assert_eq!(
                folder.arrays("out.npz"),
                [("/out/y".into(), floats(&[2, 2], &[4.0, -1.0, 10.0, -1.0]))]
            );
            if option == "--inputs " {
                assert!(
                    ran.stderr.contains(notice) && ran.stderr.is_empty() == notice.is_empty(),
                    "{}",
                    ran.stderr
                );
            }
        }
    }
}

#[test]
fn integers_change_width_but_never_value() {
    let folder = Folder::new();
    let identity =
        |dtype| Graph::default().input("x", dtype, "2").node("Identity", &["x"], "y").outputs(&["y"]);
    folder.write("narrow.onnx", identity(I32)).write("wide.onnx", identity(I64));
    let run = |model: &str, bytes: Vec<u8>| {
        folder.write("x.npy", bytes).run(&format!("run {model} --input x=x.npy --outputs y.npz --tiles 1"))
    };

    run("narrow.onnx", npy("<i8", false, "2,", &le_i64(&[-7, i32::MAX.into()])))
        .ends(0)
        .says(&["from int64 to i32"]);
    assert_eq!(folder.arrays("y.npz")[0].1, Array::new(&[2], &[-7, i32::MAX]).unwrap());
    run("wide.onnx", npy("|i1", false, "2,", &[0xff, 5])).ends(0).says(&["from int8 to i64"]);
    assert_eq!(folder.arrays("y.npz")[0].1, Array::new(&[2], &[-1i64, 5]).unwrap());
    run("wide.onnx", npy("<u8", false, "2,", &le_i64(&[i64::MAX, 0]))).ends(0);
    assert_eq!(folder.arrays("y.npz")[0].1, Array::new(&[2], &[i64::MAX, 0]).unwrap());

    run("narrow.onnx", npy("<i8", false, "2,", &le_i64(&[0, 1 << 31]))).ends(2).says(&[
        "'x'",
        "2147483648",
        "int32",
    ]);
    run("wide.onnx", npy("<u8", false, "2,", &le_i64(&[-1, 0]))).ends(2).says(&["18446744073709551615"]);
    run("wide.onnx", npy("<f4", false, "2,", &le_f32(&[1.0, 2.0])))
        .ends(2)
        .says(&["float32", "int64 is needed"]);
}

#[test]
fn arrays_of_every_type_and_of_no_size_survive_an_archive() {
    let arrays = [
        ("é/half", Array::scalar(f16::from_f32(0.1))),
        ("empty", floats(&[2, 0], &[])),
        ("mask", Array::new(&[2], &[true, false]).unwrap()),
        ("bytes", Array::new(&[1, 1], &[200u8]).unwrap()),
        ("words", Array::new(&[1], &[u32::MAX]).unwrap()),
    ];
    let (folder, arrays) = (Folder::new(), arrays.map(|(name, array)| (name.to_owned(), array)));
    tilewright::arrays::write(folder.path("all.npz"), &arrays).unwrap();
    assert_eq!(folder.arrays("all.npz"), arrays);
}

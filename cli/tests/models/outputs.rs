//! No work is lost: where outputs go, what they may replace, and what a closed stream or a signal does.
#![cfg(target_os = "linux")]

use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use zip::CompressionMethod::Stored;

use super::files::*;
use super::{Folder, Ran};

const TILEWRIGHT: &str = env!("CARGO_BIN_EXE_tilewright");
const CASE: &str =
    include_str!("../../../properties/regressions/conv-f16-partials-rounded-after-every-short-pass.json");

/// Each command that saves a file, up to that file's name.
const RUN: &str = "run m.onnx --tiles 2 --inputs in.npz --input y=y.pb --outputs";
const PROFILE: &str = "profile m.onnx --tiles 2 --inputs in.npz --input y=y.pb --html";
const TRAIN: &str = "train m.onnx --tiles 2 --inputs in.npz --input y=y.pb --loss loss --save";

fn external(name: &str, shape: &[i64], location: &str) -> Message {
    tensor(name, F32, shape).bytes(13, Message::default().bytes(1, "location").bytes(2, location)).int(14, 1)
}

/// A model that can be trained. Its weight and one of its inputs have external data.
fn project() -> Folder {
    let graph = Graph::default().input("x", F32, "1 2").input("y", F32, "1 2");
    let graph = graph.initializer(external("w", &[2], "w.bin")).node("Mul", &["x", "w"], "xw");
    let graph =
        graph.node("Add", &["xw", "y"], "sum").node_with("ReduceMean", &["sum"], "loss", &[("keepdims", 0)]);
    let (folder, pair) = (Folder::new(), le_f32(&[1.0, 2.0]));
    folder.write("m.onnx", graph.outputs(&["loss"])).write("w.bin", &pair).write("case.json", CASE);
    folder.write("in.npz", npz(Stored, &[("x", &npy("<f4", false, "1, 2", &pair))]));
    folder.write("y.pb", external("y", &[1, 2], "y.bin")).write("y.bin", &pair);
    folder
}

impl Folder {
    /// Runs a line of the shell, in which `$0` is the binary.
    fn shell(&self, line: &str) -> Ran {
        let mut shell = Command::new("sh");
        shell.args(["-c", line, TILEWRIGHT]);
        self.run_with(shell, "")
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    fn entries(&self) -> usize {
        self.0.path().read_dir().unwrap().count()
    }
}

#[test]
fn no_output_replaces_an_input_of_another_kind_by_any_name() {
    let victims = [
        (RUN, &["m.onnx", "w.bin", "y.bin"][..]),
        (PROFILE, &["m.onnx", "w.bin", "y.bin", "in.npz", "y.pb"]),
        (TRAIN, &["w.bin", "y.bin", "in.npz", "y.pb"]),
    ];
    for (command, name) in
        victims.iter().flat_map(|(command, names)| names.iter().map(move |name| (command, name)))
    {
        let folder = project();
        let before = folder.read(name);
        symlink(name, folder.path("soft")).unwrap();
        symlink(".", folder.path("here")).unwrap();
        fs::hard_link(folder.path(name), folder.path("hard")).unwrap();
        for spelling in [*name, "soft", "hard", &format!("here/./{name}"), &format!("/dev/fd/5 5>>{name}")] {
            folder.shell(&format!("$0 {command} {spelling}")).ends(2).says(&["would replace", name]);
            assert_eq!(folder.read(name), before);
        }
    }
}

#[test]
fn an_exported_case_does_not_replace_its_own_file() {
    for name in ["out/model.onnx", "out/test_data_set_0/case.json"] {
        let folder = Folder::new();
        folder.write(name, CASE).run(&format!("replay {name} --onnx out")).ends(2).says(&["would replace"]);
        assert_eq!(folder.read(name), CASE.as_bytes());
    }
}

#[test]
fn a_model_may_replace_itself_and_arrays_may_replace_arrays() {
    let folder = project();
    let before = folder.read("m.onnx");
    folder.run(&format!("{TRAIN} m.onnx")).ends(0);
    assert_ne!(folder.read("m.onnx"), before);
    folder.run(&format!("{RUN} in.npz")).ends(0);
    assert_eq!(folder.arrays("in.npz")[0].0, "loss");
}

#[test]
fn an_unwritable_place_is_refused_before_anything_is_read() {
    let folder = Folder::new();
    folder.write("folder/file", "");
    symlink("nowhere/out", folder.path("astray")).unwrap();
    symlink("loop", folder.path("loop")).unwrap();
    let long = "x".repeat(300);
    // Not even root may make a file in /proc.
    let places = [
        "nowhere/out",
        "folder",
        "new/",
        "folder/file/out",
        "astray",
        "loop",
        &long,
        "/proc/out",
        "/dev/fd/77",
    ];
    for (command, place) in
        [RUN, PROFILE, TRAIN].iter().flat_map(|command| places.map(|place| (command, place)))
    {
        folder.run(&format!("{command} {place}")).ends(2).says(&[&format!("{place}: it cannot be written")]);
    }
    for command in ["verify gemm --cases 1 --reports", "replay absent.json --onnx"] {
        folder.run(&format!("{command} /proc/out")).ends(2).says(&["/proc cannot be written"]);
        folder.run(&format!("{command} folder/file/out")).ends(2).says(&["folder/file is not a folder"]);
    }
    assert_eq!(folder.entries(), 3, "the checks leave nothing behind");
}

#[test]
fn a_link_to_a_file_that_is_not_there_yet_stays_a_link() {
    let folder = project();
    symlink("real.npz", folder.path("link")).unwrap();
    folder.run(&format!("{RUN} link")).ends(0);
    assert!(folder.path("link").is_symlink() && folder.arrays("real.npz").len() == 1);
}

#[test]
fn a_closed_or_full_stream_loses_no_work_and_changes_no_status() {
    let streams: [fn() -> Stdio; 2] =
        [|| std::io::pipe().unwrap().1.into(), || fs::File::create("/dev/full").unwrap().into()];
    for (stream, status_without_stdout) in streams.into_iter().zip([0, 2]) {
        let folder = project();
        let status = |line: &str, stdout: Stdio| {
            let mut command = Command::new(TILEWRIGHT);
            command.stdout(stdout).stderr(stream());
            folder.run_with(command, line).status
        };
        assert_eq!(status(&format!("{TRAIN} a.onnx --epochs 3"), Stdio::null()), Some(0));
        assert_eq!(status(&format!("{TRAIN} b.onnx --epochs 3"), stream()), Some(status_without_stdout));
        assert_eq!(folder.read("a.onnx"), folder.read("b.onnx"));
        assert_eq!(status("verify gemm --cases 1 --seed 1", Stdio::null()), Some(0));
        for refused in ["run absent.onnx", "replay absent.json", "conform .", "run --no-such-flag"] {
            assert_eq!(status(refused, stream()), Some(2), "{refused}");
        }
    }
}

#[test]
fn a_descriptor_is_appended_to() {
    let places = [
        "/dev/stdout >> log",
        "/dev/stderr 2>> log",
        "/dev/fd/1 >> log",
        "/dev/fd/7 7>> log",
        "/proc/self/fd/7 7>> log",
        "link >> log",
        "/dev/stdout | cat >> log",
    ];
    let folder = project();
    symlink("/dev/stdout", folder.path("link")).unwrap();
    folder.run(&format!("{PROFILE} page.html")).ends(0);
    for place in places {
        folder.write("log", "earlier\n").shell(&format!("$0 {PROFILE} {place}")).ends(0);
        assert!(
            folder.read("log").starts_with(&[b"earlier\n", &folder.read("page.html")[..]].concat()),
            "{place}"
        );
    }
    let summary = folder.run(&format!("{PROFILE} /dev/null")).ends(0).stdout;
    folder.shell(&format!("$0 {PROFILE} /dev/stdout > log")).ends(0);
    assert_eq!(folder.read("log"), [folder.read("page.html"), summary.into()].concat());
}

#[test]
fn a_save_that_fails_halfway_leaves_the_old_file_and_no_other() {
    let folder = project();
    let entries = folder.write("page.html", "earlier").entries();
    folder
        .shell(&format!("ulimit -f 1; $0 {PROFILE} page.html"))
        .ends(2)
        .says(&["page.html: it cannot be written"]);
    assert_eq!((folder.read("page.html"), folder.entries()), (b"earlier".into(), entries));
}

#[test]
fn a_signal_while_saving_leaves_the_old_file_and_no_other() {
    let graph = Graph::default().initializer(i64_tensor("shape", &[1], &[1 << 26]));
    let folder = Folder::new();
    folder.write("m.onnx", graph.node("ConstantOfShape", &["shape"], "y").outputs(&["y"]));
    // On a busy machine the save can end before the signal arrives, and must then be whole.
    let interrupts = |signal: i32| {
        folder.write("out.npz", "earlier");
        let mut command = Command::new(TILEWRIGHT);
        command.args(["run", "m.onnx", "--outputs", "out.npz"]).current_dir(&folder.0).stdout(Stdio::null());
        let mut child = command.spawn().unwrap();
        let is_begun = |entry: fs::DirEntry| {
            entry.file_name().as_encoded_bytes().starts_with(b".")
                && entry.metadata().is_ok_and(|found| found.len() > 0)
        };
        while !folder.0.path().read_dir().unwrap().flatten().any(is_begun) {
            if let Some(status) = child.try_wait().unwrap() {
                assert!(status.success());
                return false;
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        folder.shell(&format!("kill -{signal} {}", child.id())).ends(0);
        let (status, saved) = (child.wait().unwrap(), folder.read("out.npz"));
        assert_eq!(folder.entries(), 2);
        assert!(saved.len() > 4 << 26 || (saved == b"earlier" && status.signal() == Some(signal)));
        saved == b"earlier"
    };
    for signal in [2, 15] {
        assert!((0..10).any(|_| interrupts(signal)), "signal {signal} never stopped a save");
    }
}

//! Three small models: their matches, literally and as snapshots for review.

use tilewright::outline::{Algorithm, ScheduleFile};

use super::{BOTH, find, listed};

fn load(name: &str) -> ScheduleFile {
    ScheduleFile::read(format!("{}/tests/outline/{name}.json", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The snapshot comes first, so that a change can be reviewed as a picture before the literal is updated.
fn expect(name: &str, threshold: f32, matches: &str) {
    let schedule = load(name);
    let view = find(&schedule, Algorithm::Fast, threshold).view(&schedule);
    insta::with_settings!({ snapshot_path => "../../snapshots", prepend_module_to_snapshot => false, omit_expression => true }, {
        insta::assert_snapshot!(format!("outline-{name}-at-{threshold}"), view);
    });
    for algorithm in BOTH {
        assert_eq!(listed(&find(&schedule, algorithm, threshold)), matches, "{algorithm:?}");
    }
}

#[test]
fn inference_shares_one_layer() {
    expect("mul-relu-inference", 0.01, "[0,2,4,6]x2");
}

#[test]
fn training_shares_the_layer_and_single_ops() {
    let matches = "[0,2,4,6]x2 [0,2,4,6,11,12,15,16,19,20,23]x1 [13,17,21,24]x1 [10,14,18,22]x1";
    expect("mul-relu-training", 0.01, matches);
}

#[test]
fn a_negative_threshold_adds_bodies_made_of_calls() {
    let matches = "[10,18]x5 [0,4]x4 [0,2,4,6]x2 [11,15,19]x2 \
                   [0,2,4,6,11,12,15,16,19,20,23]x1 [13,17,21,24]x1 [10,14,18,22]x1";
    expect("mul-relu-training", -1.0, matches);
}

#[test]
fn forward_and_backward_convolutions_share_a_body() {
    expect("conv-anchors", -1.0, "[7,13]x6 [0,3]x3 [7,9,11,13,15,17]x2 [0,1,2,3,4,5,8,10,12,14,16,18]x1");
}

#[test]
fn a_body_lists_its_calls_arguments_and_results() {
    let outline = find(&load("mul-relu-training"), Algorithm::Fast, -1.0);
    // ReluGrad, both Muls, SgdUpdate and the next ReluGrad.
    let body = &outline.matches()[0];
    let calls: Vec<_> = body.children().iter().map(|call| (call.offset, call.callee)).collect();
    assert_eq!(calls, [(0, 6), (1, 3), (3, 5), (4, 6)]);
    let arguments: Vec<_> = body.arguments().iter().map(|slot| (slot.offset, slot.index)).collect();
    assert_eq!(arguments, [(0, 0), (0, 1), (1, 1), (2, 1)], "d_r3, r3, r2 and w3");
    let results: Vec<_> = body.results().iter().map(|slot| (slot.offset, slot.index)).collect();
    assert_eq!(results, [(4, 0)], "d_m2");
    assert_eq!((body.own_value(), body.call_sites(), body.saving(1.0)), (0.0, 2, 2.0));
    let top_level: Vec<_> = outline.top_level().iter().map(|call| call.offset).collect();
    assert_eq!(top_level, [0, 4, 10, 15, 17, 18, 23, 24]);
}

//! Random models can only find faults in what they reach.

use tilewright_properties::Campaign;

/// An elementwise function, an activation or a reduction stands for its whole kind. `Random` has no oracle, and
/// `Duplicate` is added by the compiler; the two builds are compared on both.
const OPS: &str = "Identity Reshape Transpose Expand Slice SliceGrad Concat Neg Add Select Cast Tanh TanhGrad Softmax \
    SoftmaxGrad ReduceMax ArgMax MatMul Conv FlipWeights ConvDataGrad ConvWeightGrad MaxPool MaxPoolGrad AveragePool \
    AveragePoolGrad LayerNorm LayerNormGrad BatchNorm Gather GatherGrad Lstm LstmGrad NormaliseImage L1 L1Grad OneHot \
    RowLoss Dropout Accumulate AllReduce SgdUpdate AdamUpdate";

#[test]
fn the_default_cases_check_every_primitive_op_and_many_are_outlined() {
    let mut properties = tilewright_properties::all();
    properties.retain(|property| property.name() == "model_random_training");
    let stats = Campaign::new(0).run(&properties).unwrap().remove(0);
    let checked: Vec<&str> =
        stats.outputs.iter().filter(|op| op.elements > op.unchecked).map(|op| &*op.output).collect();
    let missed: Vec<_> = OPS.split_whitespace().filter(|op| !checked.contains(op)).collect();
    assert!(missed.is_empty(), "{missed:?} are not among {checked:?}");
    assert!(stats.counts["models with an outlined function"] * 10 > stats.cases, "{:?}", stats.counts);
}

#[test]
fn few_slopes_are_skipped() {
    let mut properties = tilewright_properties::all();
    properties.retain(|property| property.name() == "model_random_gradients");
    let counts = Campaign::new(0).run(&properties).unwrap().remove(0).counts;
    assert!(counts["slopes skipped at a kink or in noise"] * 50 < counts["slopes checked"], "{counts:?}");
}

//! How the time from a model to an executable grows with its layers and with its elements.

use tilewright::model::{Anchor, Model, Options, Pass, Plan};
use tilewright::{DType, Result, Target};

use crate::timing;

/// Compiles layers of a product, a bias, a ReLU and a softmax. All operands are square inputs.
fn compile(layers: usize, width: usize, options: &Options) -> Result<()> {
    let mut model = Model::new();
    let mut x = model.input("x", DType::F32, &[width, width])?;
    for layer in 0..layers {
        let w = model.input(&format!("w{layer}"), DType::F32, &[width, width])?;
        let b = model.input(&format!("b{layer}"), DType::F32, &[width])?;
        let sums = model.matmul(x, w).and_then(|product| model.add(product, b))?;
        x = model.relu(sums).and_then(|hidden| model.softmax(hidden, 1))?;
    }
    model.anchor(x, Anchor::Final)?;
    Plan::new(&model, options)?.profile().map(drop)
}

pub fn report() {
    println!("tiles  outlined  layers x width        seconds      growth");
    for (tiles, outlined) in [(64, false), (64, true), (1472, false), (1472, true)] {
        let target = Target::mk2().with_tiles(tiles).expect("it has as many");
        let options = Options::new(target).pass(Pass::Outline, outlined);
        for sizes in [[(10, 256), (100, 256)], [(10, 100), (10, 1000)]] {
            let run = |(layers, width)| compile(layers, width, &options).expect("it compiles");
            let [small, large] = timing::quickest(3, [&mut || run(sizes[0]), &mut || run(sizes[1])]);
            let [from, to] = sizes.map(|(layers, width)| format!("{layers} x {width}"));
            println!(
                "{tiles:>5}  {outlined:<8}  {from:>8} to {to:<9} {small:.3} to {large:.3}{:>7.1}",
                large / small
            );
        }
    }
}

//! Reshapes that cut across a transposition, which are copied into order when they are large.

use ndarray::{ArrayD, IxDyn};
use tilewright::model::{Anchor, Model, Options, Plan, Session, TensorId};
use tilewright::{Array, DType, Result, Target};

/// Transposes by `order` and reshapes back, a few times over.
fn shuffled(
    shape: &[usize],
    order: &[usize],
    times: usize,
    flattens: bool,
) -> Result<(Model, [TensorId; 2])> {
    let mut model = Model::new();
    let x = model.input("x", DType::I32, shape)?;
    let mut y = x;
    for _ in 0..times {
        y = model.transpose(y, order)?;
        if flattens {
            y = model.reshape(y, &[shape.iter().product()])?;
        }
        y = model.reshape(y, shape)?;
    }
    let y = model.add(y, x)?;
    model.anchor(y, Anchor::Final)?;
    Ok((model, [x, y]))
}

#[test]
fn each_element_arrives_whether_or_not_the_view_is_copied() -> Result<()> {
    let cases: [(&[usize], &[usize]); 4] =
        [(&[30, 31], &[1, 0]), (&[3, 401], &[1, 0]), (&[7, 11, 13], &[2, 0, 1]), (&[17, 19, 3], &[1, 0, 2])];
    for (shape, order) in cases {
        let len: usize = shape.iter().product();
        let given = ArrayD::from_shape_vec(shape, (0..len as i32).collect()).unwrap();
        let shuffle = |x: ArrayD<i32>, _| {
            ArrayD::from_shape_vec(shape, x.permuted_axes(IxDyn(order)).iter().copied().collect()).unwrap()
        };
        let expected = (0..3).fold(given.clone(), shuffle) + &given;
        for (tiles, flattens) in [(1, false), (5, true), (12, false), (64, false)] {
            let (model, [x, y]) = shuffled(shape, order, 3, flattens)?;
            let options = Options::new(Target::mk2().with_tiles(tiles)?).engine(super::engine()).checks(true);
            let outputs = Session::new(&model, &options)?.run(&[(x, Array::from_ndarray(&given)?)])?;
            assert_eq!(
                outputs.get(y)?.as_slice::<i32>()?,
                expected.as_slice().unwrap(),
                "{shape:?} on {tiles}"
            );
        }
    }
    Ok(())
}

#[test]
fn an_input_is_not_laid_out_through_a_tangle() -> Result<()> {
    let (shape, mut model) = ([600, 250], Model::new());
    let mut y = model.input("x", DType::F32, &shape)?;
    for _ in 0..2 {
        y = model.transpose(y, &[1, 0]).and_then(|y| model.reshape(y, &shape))?;
    }
    let y = model.input("w", DType::F32, &[250, 8]).and_then(|w| model.matmul(y, w))?;
    model.anchor(y, Anchor::Final)?;
    let code =
        Plan::new(&model, &Options::new(Target::mk2().with_tiles(16)?))?.profile()?.memory().code_bytes();
    assert!(code < 4 * 600 * 250 / 2, "{code} bytes of code");
    Ok(())
}

#[test]
fn the_code_does_not_grow_with_the_elements() -> Result<()> {
    let cases: [(&[usize], &[usize]); 3] =
        [(&[600, 601], &[1, 0]), (&[250, 1443], &[1, 0]), (&[70, 71, 73], &[2, 0, 1])];
    for (shape, order) in cases {
        for flattens in [false, true] {
            let (model, _) = shuffled(shape, order, 2, flattens)?;
            let profile = Plan::new(&model, &Options::new(Target::mk2().with_tiles(64)?))?.profile()?;
            // A descriptor for each element would be twice the data.
            let (code, data) = (profile.memory().code_bytes(), 4 * shape.iter().product::<usize>() as u64);
            assert!(code < data / 2, "{code} bytes of code for {shape:?}");
        }
    }
    Ok(())
}

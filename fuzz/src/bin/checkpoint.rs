//! Any bytes as a checkpoint: restoring it must end, in a session that runs or in an error that changed nothing.
#![no_main]

use std::cell::RefCell;

use tilewright::model::{Adam, Anchor, LossReduction, Model, Options, Session, Sgd, TensorId, Training};
use tilewright::{Array, DType, EngineOptions, Result, Rounding, Target};
use tilewright_fuzz::saved;

thread_local! {
    static SESSION: RefCell<(Session, [TensorId; 2])> = RefCell::new(session().expect("a valid model"));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // No mutation keeps a checksum right, so the bytes are also tried with theirs mended.
    let (contents, mut crc) = (&bytes[..bytes.len().saturating_sub(4)], flate2::Crc::new());
    crc.update(contents);
    let mended = [contents, &crc.sum().to_le_bytes()].concat();
    for (name, bytes) in [("run", bytes), ("run.gz", bytes), ("run", &mended)] {
        SESSION.with_borrow_mut(|(session, tensors)| restore(session, *tensors, name, bytes).unwrap());
    }
});

fn restore(session: &mut Session, [x, w]: [TensorId; 2], name: &str, bytes: &[u8]) -> Result<()> {
    let before = session.weight(w)?;
    match session.restore(saved(name, bytes)) {
        Ok(()) => drop(session.run(&[(x, Array::zeros(DType::F16, &[2, 2, 4, 6])?)])?),
        Err(_) => assert_eq!(session.weight(w)?.bytes(), before.bytes()),
    }
    Ok(())
}

/// The session of the seed, `tests/model/written-by-0.1.0.checkpoint`, with its input and a weight.
fn session() -> Result<(Session, [TensorId; 2])> {
    let mut model = Model::new();
    let x = model.input("x", DType::F16, &[4, 6])?;
    let w = model.weight("w", &Array::zeros(DType::F16, &[6, 5])?)?;
    let b = model.weight("b", &Array::zeros(DType::F16, &[5])?)?;
    let kept = model.dropout(x, 0.75)?;
    let product = model.matmul(kept, w)?;
    let y = model.add(product, b)?;
    let loss = model.l1_loss(y, 1.0, LossReduction::Mean)?;
    model.anchor(y, Anchor::Final)?;
    let training = Training::new(Adam::new(0.01)).optimiser_for(b, Sgd::new(0.01).momentum(0.9));
    model.train(loss, &training.accumulation(2))?;
    let engine = EngineOptions::default().threads(1).rounding(Rounding::Stochastic);
    let options = Options::new(Target::mk2().with_tiles(2)?).replicas(2).engine(engine);
    let mut session = Session::new(&model, &options)?;
    session.restore(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/model/written-by-0.1.0.checkpoint"))?;
    Ok((session, [x, w]))
}

//! Stopping a run and going on with it.

use std::fs;

use tilewright::model::{
    Adam, Anchor, LossReduction, Model, Options, Outputs, Session, Sgd, TensorId, Training,
};
use tilewright::{DType, Result, Rounding};

use super::{engine, options, uniform};

/// Uses all that a checkpoint holds: both optimisers, dropout's seed, and stochastic rounding on replicas.
fn model(width: usize) -> Result<(Model, TensorId)> {
    let mut model = Model::new();
    let x = model.input("x", DType::F16, &[4, 6])?;
    let w = model.weight("w", &uniform(DType::F16, &[6, width], 1))?;
    let b = model.weight("b", &uniform(DType::F16, &[width], 2))?;
    let kept = model.dropout(x, 0.75)?;
    let product = model.matmul(kept, w)?;
    let y = model.add(product, b)?;
    let loss = model.l1_loss(y, 1.0, LossReduction::Mean)?;
    [y, w, b].into_iter().try_for_each(|tensor| model.anchor(tensor, Anchor::Final))?;
    model.train(
        loss,
        &Training::new(Adam::new(0.01)).optimiser_for(b, Sgd::new(0.01).momentum(0.9)).accumulation(2),
    )?;
    Ok((model, x))
}

fn stochastic(seed: u64) -> Options {
    options(2).replicas(2).engine(engine().rounding(Rounding::Stochastic).seed(seed))
}

fn steps(session: &mut Session, x: TensorId, steps: std::ops::Range<u64>) -> Result<Vec<Outputs>> {
    steps.map(|step| session.run(&[(x, uniform(DType::F16, &[2, 2, 4, 6], step))])).collect()
}

#[test]
fn a_restored_run_ends_in_the_same_bits() -> Result<()> {
    let ((model, x), folder) = (model(5)?, tempfile::tempdir().unwrap());
    for (name, managed) in [("run", true), ("run.gz", true), ("unmanaged", false)] {
        let (path, options) = (folder.path().join(name), |seed| stochastic(seed).manage_generators(managed));
        let unbroken = steps(&mut Session::new(&model, &options(7))?, x, 0..6)?;
        let mut first = Session::new(&model, &options(7))?;
        steps(&mut first, x, 0..3)?;
        first.save(&path)?;
        let mut second = Session::new(&model, &options(8))?;
        second.restore(&path)?;
        assert_eq!(steps(&mut second, x, 3..6)?, unbroken[3..]);
    }
    Ok(())
}

/// Release 0.1.0 saved the file after three steps of [`model`]. Saving it again shows that nothing was left out.
#[test]
fn a_checkpoint_that_the_first_release_wrote_opens_whole() -> Result<()> {
    let released = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/model/written-by-0.1.0.checkpoint");
    let ((model, x), again) = (model(5)?, tempfile::NamedTempFile::new().unwrap());
    let mut session = Session::new(&model, &stochastic(8))?;
    session.restore(released)?;
    session.save(&again)?;
    assert_eq!(fs::read(&again).unwrap(), fs::read(released).unwrap());
    steps(&mut session, x, 3..4).map(drop)
}

#[test]
fn a_checkpoint_of_version_1_keeps_opening() -> Result<()> {
    let mut bytes = br#"tilewright checkpoint 1
[{"role":"weight","name":"w","dtype":"f32","shape":[2],"copies":1}]
"#
    .to_vec();
    bytes.extend([1.5f32, -2.0].into_iter().flat_map(f32::to_le_bytes));
    let mut crc = flate2::Crc::new();
    crc.update(&bytes);
    bytes.extend(crc.sum().to_le_bytes());
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();

    let mut model = Model::new();
    let w = model.weight("w", &super::floats(&[2], &[0.0; 2]))?;
    let mut session = Session::new(&model, &options(1).replicas(2))?;
    session.restore(&file)?;
    assert_eq!(session.weight_on(1, w)?, super::floats(&[2], &[1.5, -2.0]));
    Ok(())
}

#[test]
fn a_file_that_does_not_fit_is_refused_and_changes_nothing() -> Result<()> {
    let ((narrow, x), folder) = (model(5)?, tempfile::tempdir().unwrap());
    let path = folder.path().join("run");
    let mut trained = Session::new(&narrow, &stochastic(0))?;
    steps(&mut trained, x, 0..1)?;
    trained.save(&path)?;
    let good = fs::read(&path).unwrap();

    let mut session = Session::new(&narrow, &stochastic(0))?;
    let mut flipped = good.clone();
    flipped[good.len() - 9] ^= 1;
    let newer = [b"tilewright checkpoint 2", &good[23..]].concat();
    let damaged = [
        (&good[..good.len() - 5], "ends too early"),
        (&good[..40], "list of entries is damaged"),
        (&flipped, "checksum"),
        (&newer, "version 2"),
        (b"PK\x03\x04", "not a checkpoint"),
        (b"", "not a checkpoint"),
    ];
    for (bytes, cause) in damaged {
        fs::write(&path, bytes).unwrap();
        let message = session.restore(&path).unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains("run: "), "{message}");
    }
    assert_eq!(steps(&mut session, x, 0..1)?, steps(&mut Session::new(&narrow, &stochastic(0))?, x, 0..1)?);

    fs::write(&path, good).unwrap();
    let others = [
        (model(7)?.0, stochastic(0), "'w' as f16 [6, 5], but this session as f16 [6, 7]"),
        (narrow.clone(), stochastic(0).replicas(3), "for 2 replicas, but this session has 3"),
        (narrow, options(2).replicas(2), "'identical generators', which this session lacks"),
    ];
    for (model, options, cause) in others {
        let message = Session::new(&model, &options)?.restore(&path).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    assert!(
        trained.save(folder.path().join("absent/run")).unwrap_err().to_string().contains("cannot be written")
    );
    Ok(())
}

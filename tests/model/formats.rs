//! bf16, FP8 and the small integers, through models.

use tilewright::kernels::{Binary, Reduction};
use tilewright::model::{Anchor, Model, Options, Plan, Session, Sgd, TensorId, Training};
use tilewright::{Array, DType, Error, Graph, Result, Target, arrays};

use super::{engine, options, uniform, values};

fn on_device() -> impl Iterator<Item = DType> {
    DType::ALL.iter().copied().filter(|&dtype| dtype != DType::F64)
}

fn result(model: &mut Model, y: TensorId, options: &Options) -> Result<Array> {
    model.anchor(y, Anchor::Final)?;
    Session::new(model, options)?.run(&[])?.get(y).cloned()
}

/// The sum of 1 and of 31 terms of `small`, as a product.
fn product(dtype: DType, small: f64, partials: DType) -> Result<Array> {
    let mut model = Model::new();
    let terms = [&[1.0][..], &[0.0; 15], &[small; 16]].concat();
    let a = model.weight("a", &Array::from_f64(dtype, &[1, 32], &terms)?)?;
    let b = model.weight("b", &Array::from_f64(dtype, &[32, 1], &terms)?)?;
    let y = model.matmul(a, b)?;
    result(&mut model, y, &options(1).partials(partials))
}

#[test]
fn fp8_products_are_f32_and_sum_in_f32_or_f16() -> Result<()> {
    for dtype in on_device().filter(|dtype| dtype.is_storage_only()) {
        let sum = |partials| product(dtype, 2f64.powi(-8), partials);
        assert_eq!(sum(DType::F32)?, Array::new(&[1, 1], &[1.0 + 2f32.powi(-12)])?);
        assert_eq!(sum(DType::BF16)?, sum(DType::F32)?);
        assert_eq!(sum(DType::F16)?, Array::new(&[1, 1], &[1f32])?);
    }
    Ok(())
}

#[test]
fn f16_partial_sums_leave_bf16_products_their_range() -> Result<()> {
    assert_eq!(values(&product(DType::BF16, 1024.0, DType::F16)?), [2f64.powi(24)]);
    Ok(())
}

#[test]
fn fp8_is_refused_for_arithmetic_and_has_no_gradient() -> Result<()> {
    let mut model = Model::new();
    let w = model.weight("w", &uniform(DType::F32, &[2, 2], 0))?;
    let x = model.cast(w, DType::F8E5M2)?;
    let refusals =
        [model.add(x, x), model.binary(Binary::Less, x, x), model.relu(x), model.softmax(x, 0)].into_iter();
    for refusal in refusals.chain([model.reduce(Reduction::Max, x, None, false)]) {
        assert!(refusal.unwrap_err().to_string().contains("f8e5m2 is only for storing"));
    }
    let y = model.matmul(x, x)?;
    let loss = model.reduce(Reduction::Sum, y, None, false)?;
    let refusal = model.train(loss, &Training::new(Sgd::new(0.1))).unwrap_err().to_string();
    assert!(refusal.contains("it is f8e5m2, and only f32, f16 and bf16 have gradients"), "{refusal}");
    Ok(())
}

#[test]
fn the_device_refuses_f64() {
    let in_model = Model::new().input("x", DType::F64, &[1]).unwrap_err();
    let in_graph = Graph::new(Target::mk2()).add_variable("x", DType::F64, &[1]).unwrap_err();
    for refusal in [in_model, in_graph] {
        assert!(refusal.to_string().contains("the device has no f64"), "{refusal}");
    }
}

#[test]
fn bf16_and_fp8_products_are_charged_as_f16s() -> Result<()> {
    let compute = |dtype| -> Result<u64> {
        let mut model = Model::new();
        let (a, b) = (model.input("a", dtype, &[64, 96])?, model.input("b", dtype, &[96, 64])?);
        let y = model.matmul(a, b)?;
        model.anchor(y, Anchor::Final)?;
        let profile = Plan::new(&model, &options(1))?.profile()?;
        Ok(profile
            .steps()
            .iter()
            .filter(|step| step.name.contains("gemm"))
            .map(|step| step.cycles.compute)
            .sum())
    };
    let half = compute(DType::F16)?;
    assert!(half > 0 && half < compute(DType::F32)?);
    for dtype in on_device().filter(|dtype| dtype.is_float() && *dtype != DType::F32) {
        assert_eq!(compute(dtype)?, half, "{dtype}");
    }
    Ok(())
}

#[test]
fn an_overflow_traps_in_every_narrow_format() -> Result<()> {
    for dtype in on_device().filter(|dtype| dtype.is_float() && *dtype != DType::F32) {
        let mut model = Model::new();
        let x = model.weight("x", &Array::scalar(f32::MAX))?;
        let y = model.cast(x, dtype)?;
        let outcome = result(&mut model, y, &options(1).engine(engine().traps(true)));
        assert!(
            matches!(&outcome, Err(error @ Error::Trap { .. }) if error.to_string().contains("overflow"))
        );
    }
    Ok(())
}

#[test]
fn a_checkpoint_keeps_the_bits_of_every_type() -> Result<()> {
    let bytes: Vec<u8> = (1..=48).map(|byte| byte * 5).collect();
    let build = |bytes: &[u8]| -> Result<(Session, Vec<TensorId>)> {
        let mut model = Model::new();
        let mut weight = |dtype: DType| {
            let values = Array::from_bytes(dtype, &[bytes.len() / dtype.size()], bytes)?;
            let weight = model.weight(&dtype.to_string(), &values)?;
            model.anchor(weight, Anchor::Final).map(|()| weight)
        };
        let weights = on_device().map(&mut weight).collect::<Result<_>>()?;
        Ok((Session::new(&model, &options(3))?, weights))
    };
    let (folder, (mut restored, weights)) = (tempfile::tempdir().unwrap(), build(&[0; 48])?);
    build(&bytes)?.0.save(folder.path().join("all"))?;
    restored.restore(folder.path().join("all"))?;
    for weight in weights {
        let values = restored.weight(weight)?;
        assert_eq!(values.bytes(), if values.dtype() == DType::Bool { &[1; 48] } else { &bytes[..] });
    }
    Ok(())
}

#[test]
fn arrays_are_saved_exactly_and_read_in_the_types_that_read_promises() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("all.npz");
    let array = |&dtype: &DType| Ok((dtype.to_string(), Array::from_f64(dtype, &[3], &[0.0, 1.0, 96.0])?));
    let saved = DType::ALL.iter().map(array).collect::<Result<Vec<_>>>()?;
    arrays::write(&path, &saved)?;
    let (own, usual) = (arrays::read_as_saved(&path)?, arrays::read(&path)?);
    for (((name, saved), (_, own)), (_, usual)) in saved.iter().zip(own).zip(usual) {
        let is_widened = name == "bf16" || name.starts_with("f8");
        assert_eq!(own.dtype(), if is_widened { DType::F32 } else { saved.dtype() });
        assert!(usual.dtype() <= DType::Bool, "{name} is read as {}", usual.dtype());
        assert_eq!([values(&own), values(&usual)], [values(saved), values(saved)]);
    }
    Ok(())
}

//! `Gather`.

use tilewright::Result;
use tilewright_oracles::gather as oracle;

use super::{Case, Gather};
use crate::bound::Bounded;
use crate::device::values;
use crate::onnx::{Expressible, Sketch, left_open};

impl Expressible for Gather {
    fn express(&self, case: &Case, sketch: &mut Sketch) -> Result<()> {
        let (axis, indices) = (case.before.len(), case.indices());
        let table = values::generate(case.data, "table", &case.with_axes(&[case.entries]), case.dtype);
        let picks = values::integers(&indices);
        let strays = oracle::gather(&ndarray::ArrayD::from_elem(vec![case.entries], ()), &picks, 0).is_err();
        left_open(strays, "an index is out of range")?;
        let (x, indices) = (sketch.input("table", &table)?, sketch.input("indices", &indices)?);
        let y = sketch.model.gather(x, indices, axis)?;
        if case.dtype.is_float() {
            let expected = oracle::gather(&table.to_f64(), &picks, axis).expect("none strays");
            return sketch.expect("y", y, &expected, expected.mapv(Bounded::exact));
        }
        sketch.expect_integers(
            "y",
            y,
            &oracle::gather(&values::integers(&table), &picks, axis).expect("none strays"),
        )
    }
}

//! The device's element types as files and the ONNX oracle know them.

use ndarray::ArrayD;
use tilewright::{Array, DType};
use tilewright_oracles::onnx::{Element, Number, Tensor};

use crate::data::Data;
use crate::device::values;
use crate::float::pow2;
use crate::{Check, Failure, Float};

/// Each type with ONNX's name for it.
const TYPES: &[(DType, &str)] = &[
    (DType::F32, "float"),
    (DType::F16, "float16"),
    (DType::I64, "int64"),
    (DType::I32, "int32"),
    (DType::U8, "uint8"),
    (DType::U32, "uint32"),
    (DType::Bool, "bool"),
    (DType::BF16, "bfloat16"),
    (DType::I8, "int8"),
    (DType::I16, "int16"),
    (DType::U16, "uint16"),
    (DType::U64, "uint64"),
    (DType::F8E4M3FN, "float8e4m3fn"),
    (DType::F8E4M3FNUZ, "float8e4m3fnuz"),
    (DType::F8E5M2, "float8e5m2"),
    (DType::F8E5M2FNUZ, "float8e5m2fnuz"),
];

const _: () = assert!(TYPES.len() + [DType::F64].len() == DType::ALL.len(), "each device type needs a row");
const _: () =
    assert!(Element::COUNT + 1 == DType::ALL.len(), "each device type needs a row in the ONNX oracle");

pub(crate) fn all() -> impl Iterator<Item = DType> {
    TYPES.iter().map(|row| row.0)
}

pub(crate) fn check_known(dtype: DType) -> Result<(), String> {
    if all().any(|known| known == dtype) { Ok(()) } else { Err(format!("no case can have the type {dtype}")) }
}

pub(crate) fn element(dtype: DType) -> Element {
    let row = TYPES.iter().find(|row| row.0 == dtype);
    row.and_then(|row| Element::named(row.1)).unwrap_or_else(|| panic!("{dtype} has no row"))
}

pub(crate) fn dtype(element: Element) -> DType {
    TYPES.iter().find(|row| row.1 == element.name()).unwrap_or_else(|| panic!("{element:?} has no row")).0
}

/// The encoding of a value of the format: sign, biased exponent, fraction.
pub(super) fn float_bits(x: f64, float: Float) -> u64 {
    let (sign, fraction_bits) = (1 << (8 * float.dtype().size() - 1), float.precision() - 1);
    if x.is_nan() {
        // A format without minus zero uses those bits for its NaN.
        return if float.round(-0.0).is_sign_negative() { sign - 1 } else { sign };
    }
    let (least, greatest) = float.oracle().exponents();
    let size = x.abs().min(pow2(greatest + 1));
    let exponent = libm::ilogb(size).max(least);
    // The hidden bit carries into the exponent, which is how subnormals come to have 0 there.
    let magnitude =
        (((exponent - least) as u64) << fraction_bits) + (size * pow2(fraction_bits - exponent)) as u64;
    if x.is_sign_negative() { sign | magnitude } else { magnitude }
}

/// Each element's bits, with the sign of an integer extended.
pub(crate) fn bits(tensor: &Tensor) -> impl Iterator<Item = u64> {
    let float = values::float(dtype(tensor.element()));
    tensor
        .values()
        .iter()
        .map(move |x| float.map_or(x.integer() as u64, |float| float_bits(x.float(), float)))
}

/// The elements as `raw_data` and external files hold them.
pub(crate) fn little_endian(tensor: &Tensor) -> Vec<u8> {
    let size = dtype(tensor.element()).size();
    bits(tensor).flat_map(|bits| bits.to_le_bytes().into_iter().take(size)).collect()
}

/// The case's tensor called `name`.
pub(crate) fn generate(data: Data, name: &str, shape: &[usize], dtype: DType) -> Tensor {
    let values = match values::float(dtype) {
        Some(float) => data.floats(name, shape, float).mapv(Number::Float),
        None => numbers(&values::generate(data, name, shape, dtype)),
    };
    Tensor::new(element(dtype), values)
}

fn numbers(array: &Array) -> ArrayD<Number> {
    match array.dtype().is_float() {
        true => array.to_f64().mapv(Number::Float),
        false => values::integers(array).mapv(Number::Integer),
    }
}

pub(crate) fn to_array(tensor: &Tensor) -> tilewright::Result<Array> {
    Array::from_bytes(dtype(tensor.element()), tensor.shape(), &little_endian(tensor))
}

pub(crate) fn check_type(name: &str, got: &Array, wanted: DType) -> Result<(), Failure> {
    match got.dtype() == wanted {
        true => Ok(()),
        false => Err(Failure::new(
            format!("`{name}` has the wrong type"),
            format!("It is {}, not {wanted}.", got.dtype()),
        )),
    }
}

/// Requires the same numbers, down to the sign of a zero, wherever the oracle's are not open.
pub(crate) fn check_identical(
    name: &str,
    got: &Array,
    wanted: &ArrayD<Number>,
    check: &mut Check,
) -> Result<(), Failure> {
    #[derive(Clone, Copy)]
    struct Signed(Number);
    impl PartialEq for Signed {
        fn eq(&self, other: &Self) -> bool {
            match (self.0, other.0) {
                (Number::Float(a), Number::Float(b)) => {
                    a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan())
                }
                (a, b) => a == b || b == Number::Open,
            }
        }
    }
    impl std::fmt::Debug for Signed {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            self.0.fmt(f)
        }
    }
    check.equal(name, &numbers(got).mapv(Signed), &wanted.mapv(Signed))
}

//! However NumPy saved an array, an input gets its values in the input's type, or the documented refusal.

use std::fs;
use std::path::Path;

use ndarray::{ArrayD, Zip};
use proptest::prelude::{Strategy, any};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::onnx::{File, Inputs};
use tilewright::{Array, DType, arrays};
use tilewright_oracles::onnx::{Number, Tensor};

use super::numpy::{self, Format, Type};
use super::protobuf::Graph;
use super::{Gzip, any_shape, check_shape, elements, without_paths};
use crate::data::{Data, Kind};
use crate::device::values::{self, limits};
use crate::float::pow2;
use crate::importer::LAST_OPSET;
use crate::{Check, Failure, Float, Property};

/// Names as exporters give them. Each but the first could be taken for a path or a file name.
const NAMES: [&str; 3] = ["x", "/layer.0/größe:1", "x.npy"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Container {
    /// One `.npy` file for each array.
    Npy,
    Stored,
    Deflated,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reader {
    /// `Inputs::read_one`, for each input.
    ByName,
    /// `Inputs::read`.
    Whole,
    /// `arrays::read`, which has no input to take a type from.
    Plain,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Member {
    format: Format,
    shape: Vec<usize>,
    input: DType,
    /// One element lies just outside the input's type, if the saved type can hold that.
    misfit: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    members: Vec<Member>,
    container: Container,
    zip64: bool,
    gzip: Gzip,
    reader: Reader,
    /// What was read is written by `arrays::write`, and read again. NumPy has no bf16 or FP8, so those become f32.
    written_back: bool,
    data: Data,
}

/// The type that `arrays::read` documents.
fn nearest(saved: Type) -> DType {
    match saved {
        Type::Float32 | Type::Float64 => DType::F32,
        Type::Float16 => DType::F16,
        Type::Int8 | Type::Int16 | Type::Int32 => DType::I32,
        Type::Int64 | Type::Uint64 => DType::I64,
        Type::Uint8 => DType::U8,
        Type::Uint16 | Type::Uint32 => DType::U32,
        Type::Bool => DType::Bool,
    }
}

/// `x` in the type, unless it must be refused.
fn converted(x: Number, dtype: DType) -> Option<Number> {
    match (x, values::float(dtype)) {
        (Number::Float(x), Some(float)) => {
            let rounded = float.round(x);
            (rounded.is_finite() == x.is_finite() && rounded.is_nan() == x.is_nan())
                .then_some(Number::Float(rounded))
        }
        (Number::Integer(whole), None) => (limits(dtype).0..=limits(dtype).1).contains(&whole).then_some(x),
        _ => None,
    }
}

impl Member {
    /// The saved values, for an input of the type `wanted`.
    fn values(&self, data: Data, name: &str, wanted: DType) -> ArrayD<Number> {
        let words = data.words(&format!("{name} choices"), &*self.shape);
        let (mut values, misfit) = match self.format.saved.limits() {
            Some(saved) => integers(&words, data.kind(), saved, wanted),
            None => self.floats(&words, data, name, values::float(wanted).unwrap_or_default()),
        };
        let place = words.first().map(|&word| word as usize % words.len()).filter(|_| self.misfit);
        if let Some((element, misfit)) = place.and_then(|place| values.iter_mut().nth(place)).zip(misfit) {
            *element = misfit;
        }
        values
    }

    /// Half of them lie at or beside a tie of the `wanted` type, where rounding twice shows.
    fn floats(
        &self,
        words: &ArrayD<u64>,
        data: Data,
        name: &str,
        wanted: Float,
    ) -> (ArrayD<Number>, Option<Number>) {
        let narrow = match self.format.saved {
            Type::Float16 => Some(Float::F16),
            Type::Float32 => Some(Float::F32),
            _ => None,
        };
        let saved = |x: f64| Number::Float(narrow.map_or(x, |float| float.round(x)));
        let half_spacing =
            |x: f64| pow2(libm::ilogb(x.abs().max(wanted.least_normal())) - wanted.precision());
        let source = narrow.filter(|float| float.largest() < wanted.largest()).unwrap_or(wanted);
        let values =
            Zip::from(&data.floats(name, &*self.shape, source)).and(words).map_collect(|&x, word| {
                let moves = word & 1 == 0 && x.abs() < source.largest();
                let share = [1.0, 1.0 + pow2(-20), 1.0 - pow2(-20), 0.3][(word >> 1 & 3) as usize];
                saved(if moves { x + half_spacing(x) * share } else { x })
            });
        (values, Some(saved(wanted.largest() + half_spacing(wanted.largest()) * (1.0 + pow2(-10)))))
    }
}

/// Integers that both types hold, and one that only the saved type does.
fn integers(
    words: &ArrayD<u64>,
    kind: Kind,
    saved: (i128, i128),
    wanted: DType,
) -> (ArrayD<Number>, Option<Number>) {
    let wanted = if wanted.is_float() { saved } else { limits(wanted) };
    let most = if kind == Kind::Exact { 4 } else { i128::MAX };
    let (least, greatest) = (saved.0.max(wanted.0).max(-most), saved.1.min(wanted.1).min(most));
    let values = words.mapv(|word| match kind {
        Kind::Special if word & 1 == 0 => [least, greatest][(word >> 1 & 1) as usize],
        _ => least + i128::from(word) % (greatest - least + 1),
    });
    let mut misfits = [wanted.1 + 1, wanted.0 - 1];
    misfits.rotate_left(words.last().map_or(0, |word| (word & 1) as usize));
    let misfit = misfits.into_iter().find(|x| (saved.0..=saved.1).contains(x));
    (values.mapv(Number::Integer), misfit.map(Number::Integer))
}

/// The arrays by name, and the notices.
type Read = (Vec<(String, Array)>, Vec<String>);

impl Case {
    fn wanted(&self, member: &Member) -> DType {
        if self.reader == Reader::Plain { nearest(member.format.saved) } else { member.input }
    }

    /// Writes the files, and gives the one that holds each member.
    fn write(&self, saved: &[ArrayD<Number>], folder: &Path) -> Result<Vec<std::path::PathBuf>, Failure> {
        let members =
            self.members.iter().zip(saved).map(|(member, values)| numpy::npy(values, member.format));
        let members: Vec<_> = NAMES.into_iter().zip(members).collect();
        let save = |name: String, bytes| {
            fs::write(folder.join(&name), self.gzip.apply(bytes)?).map(|()| folder.join(name))
        };
        if self.container == Container::Npy {
            let files =
                members.into_iter().enumerate().map(|(i, (_, bytes))| save(format!("{i}.npy"), bytes));
            return Ok(files.collect::<Result<_, _>>()?);
        }
        let archive = numpy::npz(&members, self.container == Container::Deflated, self.zip64)?;
        Ok(vec![save("arrays.npz".into(), archive)?; members.len()])
    }

    fn read(&self, saved: &[ArrayD<Number>], paths: &[std::path::PathBuf]) -> tilewright::Result<Read> {
        if self.reader == Reader::Plain {
            let mut arrays = arrays::read(&paths[0])?;
            if let (Container::Npy, [(name, _)]) = (self.container, &mut arrays[..]) {
                name.insert_str(0, NAMES[0]);
            }
            return Ok((arrays, Vec::new()));
        }
        let mut graph = Graph::default();
        for ((name, member), values) in NAMES.iter().zip(&self.members).zip(saved) {
            graph.input(name, &Tensor::new(elements::element(member.input), values.clone()), false);
        }
        let mut inputs = Inputs::new(&File::from_bytes(&graph.to_model(LAST_OPSET))?);
        match self.reader {
            Reader::Whole => inputs.read(&paths[0])?,
            _ => NAMES.iter().zip(paths).try_for_each(|(name, path)| inputs.read_one(name, path))?,
        }
        let arrays = inputs.iter().map(|(name, array)| (name.to_owned(), array.clone()));
        Ok((arrays.collect(), inputs.notices().to_vec()))
    }
}

pub(crate) struct ArrayFiles;

impl Property for ArrayFiles {
    type Case = Case;

    fn name(&self) -> &str {
        "array_files"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let rarely = proptest::bool::weighted;
        let format = (select(Type::all()), any::<bool>(), rarely(0.3), 1..=3u8, rarely(0.2)).prop_map(
            |(saved, fortran_order, big_endian, version, old_alignment)| Format {
                saved,
                fortran_order,
                big_endian,
                version,
                old_alignment,
            },
        );
        let inputs = proptest::collection::vec(values::any_dtype(), 6);
        let member = (format, any_shape(), inputs, 0..12u8, rarely(0.15)).prop_map(
            |(format, shape, inputs, choice, misfit)| {
                // A refusal hides all else in its case, so most inputs are of the saved type or of its kind.
                let usual = nearest(format.saved);
                let akin = inputs.iter().copied().find(|input| input.is_float() == usual.is_float());
                let input = match choice {
                    0..3 => usual,
                    3..11 => akin.unwrap_or(usual),
                    _ => inputs[0],
                };
                Member { format, shape, input, misfit }
            },
        );
        let members = proptest::collection::vec(member, 1..=NAMES.len());
        let container = select(&[Container::Npy, Container::Stored, Container::Deflated][..]);
        let reader = select(&[Reader::ByName, Reader::Whole, Reader::Plain][..]);
        (members, container, any::<bool>(), Gzip::any(), reader, rarely(0.2), super::any_data()).prop_map(
            |(mut members, container, zip64, gzip, reader, written_back, data)| {
                if container == Container::Npy && reader != Reader::ByName {
                    members.truncate(1);
                }
                Case { members, container, zip64, gzip, reader, written_back, data }
            },
        )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        let most =
            if case.container == Container::Npy && case.reader != Reader::ByName { 1 } else { NAMES.len() };
        if !(1..=most).contains(&case.members.len()) {
            return Err(format!("there must be 1 to {most} members"));
        }
        case.members.iter().try_for_each(|member| match member.format.version {
            1..=3 => elements::check_known(member.input).and(check_shape(&member.shape)),
            other => Err(format!("NumPy's format has no version {other}")),
        })
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let (mut saved, mut expected, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        for (name, member) in NAMES.iter().zip(&case.members) {
            let (wanted, saved_type) = (case.wanted(member), member.format.saved);
            let values = member.values(case.data, name, wanted);
            let results = values.mapv(|x| converted(x, wanted).unwrap_or(Number::Open));
            if saved_type.limits().is_none() != wanted.is_float()
                || results.iter().any(|&x| x == Number::Open)
            {
                refused.push(saved_type.name());
            }
            check.input(name, &values);
            saved.push(values);
            expected.push(results);
        }
        let folder = tempfile::tempdir()?;
        let (mut arrays, notices) = match case.read(&saved, &case.write(&saved, folder.path())?) {
            Ok(read) if refused.is_empty() => read,
            Ok(_) => return Err(Failure::new("values that the input cannot hold are accepted", "")),
            Err(error) if refused.is_empty() => return Err(without_paths("a valid file is refused", &error)),
            Err(error) if refused.iter().any(|saved| error.to_string().contains(saved)) => {
                check.count("files that are rightly refused", 1);
                return Ok(());
            }
            Err(error) => return Err(without_paths("a refusal does not name the saved type", &error)),
        };
        if case.written_back {
            let path = folder.path().join("written.npz");
            let again = arrays::write(&path, &arrays).and_then(|()| arrays::read_as_saved(&path));
            arrays = again.map_err(|error| without_paths("arrays cannot be written back", &error))?;
        }

        assert_eq!(arrays.len(), case.members.len(), "there must be one array for each member");
        for ((name, member), expected) in NAMES.iter().zip(&case.members).zip(&expected) {
            let found = arrays.iter().find(|array| array.0 == *name);
            let (_, got) = found.ok_or_else(|| Failure::new("an array has lost its name", *name))?;
            let wanted = case.wanted(member);
            check.classify(wanted, false);
            let widened = case.written_back && wanted.is_float() && wanted != DType::F16;
            elements::check_type("array", got, if widened { DType::F32 } else { wanted })?;
            elements::check_identical("array", got, expected, check)?;
            let [from, to] = [&member.format.saved.name(), elements::element(wanted).name()];
            let changes = from != if to == "float" { "float32" } else { to };
            let noticed =
                notices.iter().any(|notice| notice.contains(&format!("'{name}'")) && notice.contains(from));
            if case.reader != Reader::Plain && noticed != changes {
                return Err(Failure::new("the notices do not match the conversions", notices.join("\n")));
            }
        }
        Ok(())
    }

    fn default_cases(&self) -> u64 {
        1000
    }
}

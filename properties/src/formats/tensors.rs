//! However an ONNX file stores a tensor, the model gets its elements.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use proptest::prelude::{Just, Strategy, any, prop_oneof};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::DType;
use tilewright::onnx::{File, Inputs};
use tilewright_oracles::onnx::Tensor;

use super::protobuf::{self, Graph, Payload};
use super::{Gzip, any_shape, check_shape, elements};
use crate::data::Data;
use crate::device::values;
use crate::importer::{LAST_OPSET, run};
use crate::{Check, Failure, Property, strategy};

const DATA_FILES: [&str; 2] = ["model.onnx.data", "weights/part 2.bin"];
const MAX_GAP: usize = 1 << 17;
const MAX_TENSORS: usize = 4;
const TILES: usize = 8;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum Storage {
    Raw,
    Packed,
    Unpacked,
    External {
        /// One of the `DATA_FILES`.
        file: usize,
        /// Bytes of something else between the tensor before and this one.
        gap: usize,
        /// Leaves out an offset of 0, and a length that reaches the file's end.
        terse: bool,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Holder {
    Initializer,
    Constant,
    /// A `.pb` file for an input.
    TensorFile,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Stored {
    dtype: DType,
    shape: Vec<usize>,
    storage: Storage,
    holder: Holder,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    tensors: Vec<Stored>,
    /// External data lies in the reverse of the model's order.
    backwards: bool,
    gzip: Gzip,
    /// The model is saved by tilewright in another folder, and read from there.
    saved_again: bool,
    data: Data,
}

type Keys = Vec<(&'static str, String)>;

impl Case {
    /// Writes the data files, and gives the keys of each tensor that is in one.
    fn write_external_data(&self, tensors: &[Tensor], folder: &Path) -> Result<Vec<Keys>, Failure> {
        let mut order: Vec<usize> = (0..tensors.len()).collect();
        if self.backwards {
            order.reverse();
        }
        let (mut files, mut places) = (BTreeMap::<usize, Vec<u8>>::new(), Vec::new());
        for index in order {
            if let Storage::External { file, gap, terse } = self.tensors[index].storage {
                let bytes = files.entry(file).or_default();
                bytes.extend(std::iter::repeat_n(1, gap));
                let start = bytes.len();
                bytes.extend(elements::little_endian(&tensors[index]));
                places.push((index, file, start..bytes.len(), terse));
            }
        }
        let mut keys = vec![Keys::new(); tensors.len()];
        for (index, file, place, terse) in places {
            let keys = &mut keys[index];
            keys.push(("location", DATA_FILES[file].into()));
            keys.extend((!terse || place.start > 0).then(|| ("offset", place.start.to_string())));
            keys.extend(
                (!terse || place.end < files[&file].len()).then(|| ("length", place.len().to_string())),
            );
            if self.backwards {
                keys.reverse();
            }
        }
        for (file, bytes) in files {
            let path = folder.join(DATA_FILES[file]);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(path, bytes)?;
        }
        Ok(keys)
    }
}

pub(crate) struct TensorStorage;

impl Property for TensorStorage {
    type Case = Case;

    fn name(&self) -> &str {
        "onnx_tensor_storage"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let gap = prop_oneof![4 => Just(0), 4 => strategy::size(0, 4096), 1 => 1 << 16..MAX_GAP];
        let external = (0..DATA_FILES.len(), gap, any::<bool>());
        let external = external.prop_map(|(file, gap, terse)| Storage::External { file, gap, terse });
        let storage = prop_oneof![select(&[Storage::Raw, Storage::Packed, Storage::Unpacked][..]), external];
        let holder =
            select(&[Holder::Initializer, Holder::Initializer, Holder::Constant, Holder::TensorFile][..]);
        let stored = (values::any_dtype(), any_shape(), storage, holder)
            .prop_map(|(dtype, shape, storage, holder)| Stored { dtype, shape, storage, holder });
        let tensors = proptest::collection::vec(stored, 1..=MAX_TENSORS);
        (tensors, any::<bool>(), Gzip::any(), proptest::bool::weighted(0.2), super::any_data()).prop_map(
            |(tensors, backwards, gzip, saved_again, data)| Case {
                tensors,
                backwards,
                gzip,
                saved_again,
                data,
            },
        )
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if !(1..=MAX_TENSORS).contains(&case.tensors.len()) {
            return Err(format!("there must be 1 to {MAX_TENSORS} tensors"));
        }
        case.tensors.iter().try_for_each(|stored| match stored.storage {
            Storage::External { file, gap, .. } if file >= DATA_FILES.len() || gap > MAX_GAP => {
                Err(format!("`file` must be below {}, and `gap` at most {MAX_GAP}", DATA_FILES.len()))
            }
            _ => elements::check_known(stored.dtype).and(check_shape(&stored.shape)),
        })
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let (folder, name) = (tempfile::tempdir()?, |index: usize| format!("t{index}"));
        let generate =
            |(index, it): (usize, &Stored)| elements::generate(case.data, &name(index), &it.shape, it.dtype);
        let tensors: Vec<Tensor> = case.tensors.iter().enumerate().map(generate).collect();
        let keys = case.write_external_data(&tensors, folder.path())?;

        let (mut graph, mut tensor_files) = (Graph::default(), Vec::new());
        for (index, (stored, tensor)) in case.tensors.iter().zip(&tensors).enumerate() {
            let (name, copy) = (name(index), format!("copy{index}"));
            let payload = match stored.storage {
                Storage::Raw => Payload::Raw,
                Storage::Packed => Payload::Typed { packed: true },
                Storage::Unpacked => Payload::Typed { packed: false },
                Storage::External { .. } => Payload::External(&keys[index]),
            };
            let message = protobuf::tensor(&name, tensor, &payload);
            match stored.holder {
                Holder::Initializer => graph.initializer(message),
                Holder::Constant => graph.constant(&name, message),
                Holder::TensorFile => {
                    let path = folder.path().join(format!("{name}.pb"));
                    fs::write(&path, case.gzip.apply(message.0)?)?;
                    graph.input(&name, tensor, false);
                    tensor_files.push((name.clone(), path));
                }
            }
            check.input(&name, tensor.values());
            graph.output(&copy, tensor);
            graph.node("Identity", &[name], &[copy], &[]);
        }
        let path = folder.path().join("model.onnx");
        fs::write(&path, case.gzip.apply(graph.to_model(LAST_OPSET))?)?;

        let read = || {
            let mut file = File::read(&path)?;
            if case.saved_again {
                let elsewhere = tempfile::tempdir()?;
                file.write(elsewhere.path().join("model.onnx"))?;
                file = File::read(elsewhere.path().join("model.onnx"))?;
            }
            let mut inputs = Inputs::new(&file);
            tensor_files.iter().try_for_each(|(name, path)| inputs.read_one(name, path))?;
            Ok::<_, Failure>(run(&file, &inputs, TILES, false)?)
        };
        let outputs = read().map_err(|failure| super::without_paths("a valid model is refused", &failure))?;
        assert_eq!(outputs.len(), tensors.len(), "each tensor is an output");
        outputs.iter().zip(&tensors).try_for_each(|((name, got), tensor)| {
            check.classify(got.dtype(), false);
            elements::check_type(name, got, elements::dtype(tensor.element()))?;
            elements::check_identical(name, got, tensor.values(), check)
        })
    }

    fn default_cases(&self) -> u64 {
        300
    }
}

//! ONNX files to models and back. `docs/onnx.md` lists what is supported.
//!
//! ```no_run
//! use tilewright::model::{Anchor, Options, Session};
//! use tilewright::onnx::{File, ImportOptions};
//! use tilewright::{Array, DType, Target};
//!
//! let image = Array::zeros(DType::F32, &[1, 3, 224, 224])?;
//! let imported = File::read("resnet18.onnx")?.import(&ImportOptions::default().input("image", image.clone()))?;
//! let (mut model, logits) = (imported.model().clone(), imported.outputs()[0].1);
//! model.anchor(logits, Anchor::Final)?;
//! let mut session = Session::new(&model, &Options::new(Target::mk2()))?;
//! println!("{:?}", session.run(&[(imported.inputs()[0].1, image)])?.get(logits)?);
//! # Ok::<(), tilewright::Error>(())
//! ```

mod file;
mod import;
mod proto;
mod tensor;

pub use file::{Dim, File, Port, read_tensor};
pub use import::{ImportOptions, Imported};

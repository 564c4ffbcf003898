//! Random models in mixed precision.
//!
//! A model is exported, and imported again in a precision. Every op of that import must keep its bound. The narrow
//! file, saved and read back, must give the same bits, and so must the file that a search for wide nodes ends with.

use proptest::prelude::{Just, Strategy};
use proptest::sample::select;
use serde::{Deserialize, Serialize};
use tilewright::model::{Anchor, OpKind, Options, Pass};
use tilewright::onnx::{File, ImportOptions, Inputs, Precision, Runner};
use tilewright::{Array, DType, EngineOptions, Target};

use super::build::Built;
use super::recipe::Recipe;
use super::trace::{Trace, same};
use crate::compare::{self, Tolerance};
use crate::data::Kind;
use crate::device::Device;
use crate::evaluate::Arithmetic;
use crate::narrow::Search;
use crate::{Check, Failure, Float, Property, strategy};

type Named = Vec<(String, Array)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    recipe: Recipe,
    precision: String,
    /// The tolerance of a search, if there is to be one.
    tolerance: Option<f64>,
    tiles: usize,
}

pub(crate) struct Mixed;

impl Property for Mixed {
    type Case = Case;

    fn name(&self) -> &str {
        "model_mixed_precision"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let kinds =
            select(&[Kind::Unit, Kind::Unit, Kind::Positive, Kind::Moderate, Kind::Large, Kind::Special][..]);
        let tolerance = proptest::option::weighted(0.4, select(&[0.1, 1e-2, 1e-3, 1e-4][..]));
        (
            Recipe::with_more_of(&["mat_mul", "conv"], Just(false), kinds),
            select(Precision::ALL),
            tolerance,
            strategy::size(1, 16),
        )
            .prop_map(|(recipe, precision, tolerance, tiles)| Case {
                recipe: Recipe { dtype: Float::F32, ..recipe },
                precision: precision.to_string(),
                tolerance,
                tiles,
            })
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        case.precision.parse::<Precision>().map_err(|error| error.to_string())?;
        case.tolerance.map(Tolerance::new).transpose().map_err(|error| error.to_string())?;
        Device::plain(case.tiles).validate(&[])?;
        case.recipe.validate()
    }

    fn simpler(&self, case: &Case) -> Vec<Case> {
        case.recipe.without_a_step().map(|recipe| Case { recipe, ..case.clone() }).collect()
    }

    fn default_cases(&self) -> u64 {
        400
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let mut built = case.recipe.build(false, &[])?;
        built.outputs.iter().try_for_each(|&output| built.model.anchor(output, Anchor::Final))?;
        let file = match File::from_model(&built.model) {
            Err(error @ tilewright::Error::Unsupported { .. }) => {
                check.skip(&error.to_string());
                return Ok(());
            }
            file => file?,
        };
        let mut inputs = Inputs::new(&file);
        for (input, values) in &built.inputs {
            let name = built.model.tensor(*input)?.name().unwrap_or_default();
            if file.inputs().iter().any(|port| port.name() == name) {
                inputs.insert(name, values)?;
            }
        }
        let engine = EngineOptions::default().poison(true).threads(1);
        let options = Options::new(Target::mk2().with_tiles(case.tiles)?).engine(engine).checks(true);
        let (precision, subject) = (case.precision.parse()?, Subject { file, inputs, options });
        subject.check_import(precision, check)?;
        match case.tolerance {
            Some(tolerance) => subject.check_search(precision, Tolerance::new(tolerance)?, check),
            None => Ok(()),
        }
    }
}

struct Subject {
    file: File,
    inputs: Inputs,
    options: Options,
}

impl Subject {
    fn check_import(&self, precision: Precision, check: &mut Check) -> Result<(), Failure> {
        let import = ImportOptions::default().inputs(&self.inputs).precision(precision);
        let imported = self.file.import(&import)?;
        let model = imported.model().clone();
        check.note(|| model.to_string());
        let is_narrow = |tensor| model.dtype(tensor) == Ok(precision.activations());
        let products = model.ops().filter(|op| matches!(op.kind(), OpKind::MatMul(_) | OpKind::Conv(_)));
        check.count("narrow products", products.filter(|op| is_narrow(op.inputs()[0])).count() as u64);

        let given = imported
            .inputs()
            .iter()
            .filter_map(|(name, input)| Some((*input, self.inputs.get(name)?.clone())));
        let built =
            Built { model, inputs: given.collect(), outputs: Vec::new(), weights: Vec::new(), loss: None };
        let plain = Pass::ALL.iter().fold(self.options.clone(), |options, &pass| options.pass(pass, false));
        Trace::record(&built, &plain, [1, 1])?.check_ops(Arithmetic::of(&plain), check)?;

        let (mixed, wide) =
            (self.run(&self.file, &import)?, self.run(&self.file, &import.clone().in_file_types())?);
        let types = |outputs: &Named| {
            Vec::from_iter(outputs.iter().map(|(name, values)| (name.clone(), values.dtype())))
        };
        let (got, declared): (Vec<(String, DType)>, _) = (types(&mixed), types(&wide));
        if got != declared {
            return Err(Failure::new(
                "the outputs change their names or types",
                format!("{got:?} for {declared:?}"),
            ));
        }
        self.check_saved(self.file.narrowed(&import)?.file(), &mixed, check)?;
        if self.file.nodes().len() == 0 {
            return Ok(());
        }
        all_same(check, "keeping every node in f32", &self.run(&self.file, &import.keep_f32("*"))?, &wide)
    }

    fn check_search(
        &self,
        precision: Precision,
        tolerance: Tolerance,
        check: &mut Check,
    ) -> Result<(), Failure> {
        let search = Search::new(&self.file, precision, tolerance, &self.options);
        let outcome = search.run(std::slice::from_ref(&self.inputs))?;
        check.note(|| outcome.to_string());
        let Some(narrow) = outcome.file() else { return Ok(()) };
        check.count("searches that keep a node", (!outcome.kept.is_empty()).into());
        self.check_saved(narrow, &outcome.seen[0], check)?;
        let import = ImportOptions::default().inputs(&self.inputs).precision(precision);
        let import = outcome.kept.iter().fold(import, |import, node| import.keep_f32(&node.name));
        let account = compare::onnx(&self.file, &import, &self.options, &self.inputs, 0, |_, _| {})?;
        match account.with_tolerance(tolerance) {
            account if account.passed() => Ok(()),
            account => {
                Err(Failure::new("a comparison fails what the search has passed", format!("{account:#}")))
            }
        }
    }

    fn check_saved(&self, narrow: &File, seen: &Named, check: &mut Check) -> Result<(), Failure> {
        let saved = File::from_bytes(&narrow.to_bytes())?;
        all_same(
            check,
            "saving the narrow model",
            &self.run(&saved, &ImportOptions::default().inputs(&self.inputs))?,
            seen,
        )
    }

    fn run(&self, file: &File, import: &ImportOptions) -> tilewright::Result<Named> {
        Runner::new(file.import(import)?, &self.options)?.run(&self.inputs)
    }
}

fn all_same(check: &mut Check, change: &str, got: &Named, before: &Named) -> Result<(), Failure> {
    check.classify("", false);
    assert_eq!(got.len(), before.len(), "{change} keeps the outputs");
    got.iter()
        .zip(before)
        .try_for_each(|((_, got), (_, before))| same(check, "an output", change, &before.into(), &got.into()))
}

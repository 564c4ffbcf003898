//! A way to add an op to a model, and how a case names it.

use std::fmt;
use std::sync::LazyLock;

use proptest::prelude::{BoxedStrategy, Just, Strategy};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value as Json, json};
use tilewright::Result;
use tilewright::model::TensorId;

use crate::onnx::Exporter;
use crate::random_model::Builder;

type Add = dyn Fn(&mut Builder, &Json, TensorId) -> Result<TensorId> + Send + Sync;
type Exporters = fn() -> Vec<Box<dyn Exporter>>;

/// A way to add an op to a model. It gets any tensor at all, adapts it until it fits, takes its attributes and further
/// operands from the [`Builder`], and gives one result.
///
/// **Frozen once released.** A saved case holds only the form's name and its choices, so the same choices must give the
/// same model for ever. To reach a further attribute, choose it last and let 0 mean what was, or add another form.
pub(crate) struct Form {
    pub(crate) name: &'static str,
    /// How often it is generated, next to other forms.
    pub(crate) weight: u32,
    /// The properties that take the op to other runtimes, unless its own property does.
    pub(crate) exporters: Option<Exporters>,
    settings: Box<dyn Fn() -> BoxedStrategy<Json> + Send + Sync>,
    /// Checks a saved setting, and gives it as it would be written.
    reread: fn(&Json) -> serde_json::Result<Json>,
    add: Box<Add>,
}

impl Form {
    pub(crate) fn new(name: &'static str, add: fn(&mut Builder, TensorId) -> Result<TensorId>) -> Self {
        Self::with_setting(name, || Just(()).boxed(), move |builder, (), x| add(builder, x))
    }

    /// A form with a setting that its cases spell out, such as the function of an elementwise op. Unlike a choice, it
    /// keeps its meaning when there come to be more to choose from.
    pub(crate) fn with_setting<S: fmt::Debug + Serialize + DeserializeOwned + 'static>(
        name: &'static str,
        settings: fn() -> BoxedStrategy<S>,
        add: impl Fn(&mut Builder, S, TensorId) -> Result<TensorId> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name,
            weight: 1,
            exporters: None,
            settings: Box::new(move || settings().prop_map(|setting| json!(setting)).boxed()),
            reread: |setting| S::deserialize(setting).map(|setting| json!(setting)),
            add: Box::new(move |builder, setting, x| {
                add(builder, S::deserialize(setting).expect("the setting was checked"), x)
            }),
        }
    }

    pub(crate) fn weight(self, weight: u32) -> Self {
        Self { weight, ..self }
    }

    /// Has other runtimes get the cases of these properties of the op's kernel instead of the op's own.
    pub(crate) fn exported_by(self, exporters: Exporters) -> Self {
        Self { exporters: Some(exporters), ..self }
    }

    /// The forms of every op, the simplest first.
    pub(crate) fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Form>> = LazyLock::new(super::forms);
        &ALL
    }

    pub(crate) fn any_setting(&'static self) -> impl Strategy<Value = Chosen> {
        (self.settings)().prop_map(move |setting| Chosen { form: self, setting })
    }
}

/// A form with its setting. It is saved as serde saves a variant of an enum, which is how shrinking reads it.
#[derive(Clone)]
pub(crate) struct Chosen {
    pub(crate) form: &'static Form,
    setting: Json,
}

impl Chosen {
    pub(crate) fn add(&self, builder: &mut Builder, x: TensorId) -> Result<TensorId> {
        (self.form.add)(builder, &self.setting, x)
    }

    /// The name and the setting in a saved variant.
    pub(crate) fn parts<E: Error>(saved: &Json) -> Result<(&str, &Json), E> {
        let only_entry = saved.as_object().filter(|map| map.len() == 1).and_then(|map| map.iter().next());
        let parts = only_entry.map(|(name, setting)| (name.as_str(), setting));
        let parts = parts.or(saved.as_str().map(|name| (name, &Json::Null)));
        parts.ok_or_else(|| E::custom(format!("{saved} is not an op's name, alone or with its setting")))
    }

    /// The form that is `saved`. If there is none, the error lists the `known` names.
    pub(crate) fn read<E: Error>(saved: &Json, known: &'static [&'static str]) -> Result<Self, E> {
        let (name, setting) = Self::parts(saved)?;
        let form = Form::all().iter().find(|form| form.name == name);
        let form = form.ok_or_else(|| E::unknown_variant(name, known))?;
        Ok(Self { form, setting: (form.reread)(setting).map_err(E::custom)? })
    }

    fn saved(&self) -> Json {
        if self.setting.is_null() { json!(self.form.name) } else { json!({ self.form.name: self.setting }) }
    }
}

impl fmt::Debug for Chosen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.saved())
    }
}

impl Serialize for Chosen {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.saved().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Chosen {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        static NAMES: LazyLock<Vec<&str>> =
            LazyLock::new(|| Form::all().iter().map(|form| form.name).collect());
        Self::read(&Json::deserialize(deserializer)?, &NAMES)
    }
}

#[cfg(test)]
mod tests {
    use proptest::strategy::ValueTree;
    use proptest::test_runner::TestRunner;

    use super::*;

    #[test]
    fn each_form_has_a_name_of_its_own() {
        for form in Form::all() {
            assert_eq!(
                Form::all().iter().filter(|other| other.name == form.name).count(),
                1,
                "{}",
                form.name
            );
        }
    }

    /// The library's enums are open, so no match here notices a new function. Serde's message lists them all.
    #[test]
    fn every_function_is_generated() {
        let mut variants = 0;
        for form in Form::all() {
            let refusal = (form.reread)(&json!("?")).unwrap_err().to_string();
            let Some(listed) = refusal.strip_prefix("unknown variant `?`") else { continue };
            let (settings, mut runner) = ((form.settings)(), TestRunner::deterministic());
            let drawn = Vec::from_iter((0..2000).map(|_| settings.new_tree(&mut runner).unwrap().current()));
            // f64 is for the host alone.
            for variant in listed.split('`').skip(1).step_by(2).filter(|&variant| variant != "f64") {
                let is_it = |setting: &Json| setting == variant || setting.get(variant).is_some();
                assert!(drawn.iter().any(is_it), "`{}` never has the setting `{variant}`", form.name);
                variants += 1;
            }
        }
        assert!(variants > 40, "only {variants} variants were found");
    }
}

//! Turns a file's inputs and initializers into inputs, weights and constants.

use std::collections::BTreeMap;

use super::dataflow::ancestors;
use super::links::trip_settings;
use super::table::{Slot, slot_of};
use super::trainable::{Choice, choose};
use super::{ImportOptions, Importer};
use crate::error::{Error, Result};
use crate::graph::check_array;
use crate::numeric::DType;
use crate::onnx::{Dim, File, Port};

impl Importer<'_> {
    pub(super) fn bind_sources(
        &mut self,
        file: &File,
        switches: &[&str],
        options: &ImportOptions,
    ) -> Result<()> {
        let (graph, ports) = (file.graph(), file.inputs());
        let nodes = &Vec::from_iter(graph.all_nodes());
        if let Some(name) =
            options.shapes.keys().find(|&name| graph.input.iter().all(|input| input.name != *name))
        {
            let known: Vec<_> = ports.iter().map(Port::name).collect();
            return Err(Error::invalid(
                format!("input '{name}'"),
                format!("the model's inputs are {known:?}"),
            ));
        }
        let settings = nodes.iter().flat_map(|&node| {
            node.input.iter().enumerate().filter(move |(slot, _)| slot_of(node, *slot) == Slot::Setting)
        });
        let trips = nodes.iter().flat_map(|node| trip_settings(node));
        let settings = settings.map(|(_, name)| name).chain(trips).map(String::as_str);
        let built_in = ancestors(nodes, settings.chain(switches.iter().copied()), |node, slot| {
            slot_of(node, slot) != Slot::Type
        });
        let Choice { trained, tracked, kept, notices } = choose(file, nodes, &built_in, options)?;
        self.result.kept = kept;
        self.result.notices.extend(notices);

        let replaced =
            file.overridable_inputs().into_iter().filter(|port| options.inputs.contains_key(port.name()));
        let shapes = input_shapes(&Vec::from_iter(ports.iter().cloned().chain(replaced)), options)?;
        for (port, shape) in ports.iter().zip(shapes) {
            let (name, what) = (port.name(), format!("input '{}'", port.name()));
            let values = options.inputs.get(name);
            values.map_or(Ok(()), |values| check_array(&what, port.dtype(), &shape, values))?;
            let model = &mut self.result.model;
            let tensor = if built_in.contains(name) {
                let missing = || {
                    Error::invalid(&what, "its values decide a shape, so they must be given at compile time")
                };
                let values = values.ok_or_else(missing)?;
                self.result.built_in.push((name.into(), values.clone()));
                model.constant(values)?
            } else {
                let tensor = model.input(name, port.dtype(), &shape)?;
                self.result.inputs.push((name.into(), tensor));
                tensor
            };
            self.define(name, tensor)?;
        }
        for stored in &graph.initializer {
            let (name, mut values) = (stored.name(), super::float64::on_device(stored)?);
            if let Some(given) = options.inputs.get(name) {
                check_array(&format!("input '{name}'"), values.dtype(), given.shape(), given)?;
                values = given.clone();
                self.result.built_in.push((name.into(), given.clone()));
            }
            let tensor = if trained.contains(name) {
                if self.half && values.dtype() == DType::F32 {
                    values = self.narrowed(&values, name)?;
                }
                let tensor = self.result.model.weight(name, &values)?;
                self.result.weights.push((name.into(), tensor));
                tensor
            } else if tracked.contains(name) {
                let tensor = self.result.model.weight(name, &values)?;
                self.result.statistics.push((name.into(), tensor));
                tensor
            } else {
                self.result.model.constant(&values)?
            };
            self.define(name, tensor)?;
        }
        Ok(())
    }
}

/// Checks the given shapes against the declared ones, and works out the others from the named dimensions.
fn input_shapes(ports: &[Port], options: &ImportOptions) -> Result<Vec<Vec<usize>>> {
    let declared = || ports.iter().filter_map(Port::shape).flatten();
    if let Some(name) =
        options.dims.keys().find(|&name| !declared().any(|dim| *dim == Dim::Named(name.clone())))
    {
        return Err(Error::Unknown { kind: "symbolic dimension", name: name.clone() });
    }
    let mut lengths: BTreeMap<&str, usize> =
        options.dims.iter().map(|(name, &len)| (name.as_str(), len)).collect();
    for port in ports {
        let Some((given, dims)) = options.shapes.get(port.name()).zip(port.shape()) else { continue };
        let mut fits = given.len() == dims.len();
        let mut expected = Vec::new();
        for (axis, dim) in dims.iter().enumerate() {
            let len = given.get(axis).copied().unwrap_or(0);
            let (wanted, text) = match dim {
                Dim::Fixed(fixed) => (*fixed, dim.to_string()),
                Dim::Named(name) if lengths.contains_key(name.as_str()) => {
                    (lengths[&**name], format!("{name} = {}", lengths[&**name]))
                }
                Dim::Named(name) => (*lengths.entry(name).or_insert(len), dim.to_string()),
                Dim::Unknown => (len, dim.to_string()),
            };
            fits &= wanted == len;
            expected.push(text);
        }
        if !fits {
            let cause = format!("expected shape [{}], but got {given:?}", expected.join(", "));
            return Err(Error::shape(format!("input '{}'", port.name()), cause));
        }
    }
    let shape = |port: &Port| {
        let open = |cause: String| Error::shape(format!("input '{}'", port.name()), cause);
        let length = |dim: &Dim| match dim {
            Dim::Fixed(len) => Ok(*len),
            Dim::Named(name) => lengths.get(name.as_str()).copied().ok_or_else(|| {
                open(format!("nothing settles its dimension '{name}'; give the input, or --dim {name}=N"))
            }),
            Dim::Unknown => Err(open("the length of an axis is left open; give the input".into())),
        };
        match (options.shapes.get(port.name()), port.shape()) {
            (Some(given), _) => Ok(given.clone()),
            (None, Some(dims)) => dims.iter().map(length).collect(),
            (None, None) => Err(open("its shape is left open; give the input".into())),
        }
    };
    ports.iter().map(shape).collect()
}

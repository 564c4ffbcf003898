//! Saving and restoring a run.
//!
//! A checkpoint is the line `tilewright checkpoint 1`, a line of JSON that lists the entries, the entries' elements
//! in that order, little-endian and row-major, and the CRC-32 of all those bytes. An entry holds one copy of its
//! tensor if all replicas agree, and otherwise one for each.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use flate2::{Compression, Crc};
use serde::{Deserialize, Serialize};

use super::lower::{host_name, state_name};
use super::{Origin, Session, TensorType};
use crate::error::Result;
use crate::files::{failure, write_whole};
use crate::numeric::{Array, DType, swap_if_big_endian};

/// A chip and a name on it, and what the replicas hold there.
type Copies = ((usize, String), Vec<Array>);

const MAGIC: &str = "tilewright checkpoint ";
const VERSION: &str = "1";
/// The longest list of entries: about a million of them.
const MAX_HEADER_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    Weight,
    State,
    Generators,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    role: Role,
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    copies: usize,
}

/// Something on the device that a checkpoint holds.
struct Item {
    role: Role,
    name: String,
    ty: TensorType,
    /// The chip that holds it, and its name there.
    place: (usize, String),
}

fn is_gzipped(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "gz")
}

/// Checkpoints. A file whose name ends in `.gz` is gzipped.
impl Session {
    /// Saves all that lasts from step to step: the weights, the optimisers' state and the generators. The file
    /// appears whole or not at all.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let (mut entries, mut arrays) = (Vec::new(), Vec::new());
        for Item { role, name, ty, place: (chip, host_name) } in self.items() {
            let replicas = 0..self.plan.options.replicas;
            let mut copies = replicas
                .map(|replica| self.engines[chip].read_replica(replica, &host_name))
                .collect::<Result<Vec<_>>>()?;
            if copies.iter().all(|copy| *copy == copies[0]) {
                copies.truncate(1);
            }
            entries.push(Entry { role, name, dtype: ty.dtype, shape: ty.shape, copies: copies.len() });
            arrays.extend(copies);
        }
        let path = path.as_ref();
        write_whole(path, |file| {
            if !is_gzipped(path) {
                return write_contents(file, &entries, &arrays);
            }
            let mut encoder = GzEncoder::new(file, Compression::default());
            write_contents(&mut encoder, &entries, &arrays)?;
            encoder.finish().map(drop)
        })
    }

    /// Continues a saved run: the same inputs then give the same bits as if it had never stopped.
    ///
    /// The file must hold exactly this session's weights and state. If it is refused, nothing has changed.
    pub fn restore(&mut self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let contents = self.read(path).map_err(|cause| match cause.kind() {
            io::ErrorKind::UnexpectedEof => failure(path, "it ends too early"),
            _ => failure(path, cause),
        })?;
        for ((chip, host_name), copies) in contents {
            for (replica, values) in copies.iter().cycle().take(self.plan.options.replicas).enumerate() {
                self.engines[chip].write_replica(replica, &host_name, values)?;
            }
        }
        Ok(())
    }

    fn items(&self) -> Vec<Item> {
        let target = self.plan.options.target;
        let chips = || self.compiled.chips.iter().enumerate();
        let mut stored = Vec::from_iter(
            chips().flat_map(|(number, chip)| chip.stored.iter().map(move |&id| (id, number))),
        );
        stored.sort_unstable();
        let tensors = stored.into_iter().map(|(id, chip)| {
            let info = self.plan.model.info(id);
            let role = if info.origin == Origin::State { Role::State } else { Role::Weight };
            Item {
                role,
                name: info.name().unwrap_or_default().into(),
                ty: info.ty.clone(),
                place: (chip, host_name(id)),
            }
        });
        let states = chips()
            .flat_map(|(chip, _)| self.compiled.classes.iter().map(move |&class| (chip, state_name(class))));
        let generators = states.map(|(chip, name)| Item {
            role: Role::Generators,
            name: if chip == 0 { name.into() } else { format!("{name} of chip {chip}") },
            ty: TensorType::new(DType::U32, &[target.tiles(), target.workers(), 4]),
            place: (chip, name.into()),
        });
        tensors.chain(generators).collect()
    }

    /// The copies for each place. Entries are matched with the session's before any memory is set aside.
    fn read(&self, path: &Path) -> io::Result<Vec<Copies>> {
        let file = File::open(path)?;
        let bytes: Box<dyn Read> =
            if is_gzipped(path) { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let (mut reader, mut crc) = (BufReader::new(bytes), Crc::new());
        let entries = read_header(&mut reader, &mut crc)?;
        let places = self.match_entries(&entries).map_err(io::Error::other)?;
        let mut contents = Vec::new();
        for (entry, place) in entries.iter().zip(places) {
            let mut copies = Vec::new();
            for _ in 0..entry.copies {
                let mut values = Array::zeros(entry.dtype, &entry.shape).map_err(io::Error::other)?;
                values.fill_bytes(0..values.bytes().len(), |bytes| {
                    reader.read_exact(bytes)?;
                    crc.update(bytes);
                    swap_if_big_endian(bytes, entry.dtype);
                    io::Result::Ok(())
                })?;
                copies.push(values);
            }
            contents.push((place, copies));
        }
        let mut stored = [0; 4];
        reader.read_exact(&mut stored)?;
        if stored != crc.sum().to_le_bytes() || !reader.fill_buf()?.is_empty() {
            return Err(io::Error::other("it is damaged: the checksum does not match"));
        }
        Ok(contents)
    }

    /// The place of each entry.
    fn match_entries(&self, entries: &[Entry]) -> Result<Vec<(usize, String)>, String> {
        let (items, replicas) = (self.items(), self.plan.options.replicas);
        let mut open: HashMap<_, _> =
            items.iter().map(|item| ((item.role, item.name.as_str()), item)).collect();
        let mut places = Vec::new();
        for entry in entries {
            let (name, ty) = (entry.name.escape_debug(), TensorType::new(entry.dtype, &entry.shape));
            let item = open
                .remove(&(entry.role, entry.name.as_str()))
                .ok_or_else(|| format!("it holds '{name}', which this session lacks"))?;
            if ty != item.ty {
                return Err(format!("it holds '{name}' as {ty:?}, but this session as {:?}", item.ty));
            }
            if entry.copies != 1 && entry.copies != replicas {
                return Err(format!(
                    "it holds '{name}' for {} replicas, but this session has {replicas}",
                    entry.copies
                ));
            }
            places.push(item.place.clone());
        }
        match items.iter().find(|item| open.contains_key(&(item.role, item.name.as_str()))) {
            Some(item) => Err(format!("it lacks '{}'", item.name.escape_debug())),
            None => Ok(places),
        }
    }
}

fn read_header(reader: &mut impl BufRead, crc: &mut Crc) -> io::Result<Vec<Entry>> {
    let mut line = |limit: u64| {
        let mut line = Vec::new();
        reader.take(limit).read_until(b'\n', &mut line)?;
        crc.update(&line);
        io::Result::Ok(line)
    };
    match String::from_utf8_lossy(&line(64)?).trim_end().strip_prefix(MAGIC) {
        Some(VERSION) => {}
        Some(other) => {
            let cause =
                format!("it has version {}, and this release reads version {VERSION}", other.escape_debug());
            return Err(io::Error::other(cause));
        }
        None => {
            return Err(io::Error::other(
                "it is not a checkpoint; a gzipped one needs a name that ends in .gz",
            ));
        }
    }
    serde_json::from_slice(&line(MAX_HEADER_BYTES)?).map_err(|cause| {
        io::Error::other(format!("its list of entries is damaged or above 128 MiB: {cause}"))
    })
}

fn write_contents(out: impl Write, entries: &[Entry], arrays: &[Array]) -> io::Result<()> {
    let mut out = flate2::CrcWriter::new(out);
    writeln!(out, "{MAGIC}{VERSION}\n{}", serde_json::to_string(entries)?)?;
    for array in arrays {
        let mut bytes = array.bytes().to_vec();
        swap_if_big_endian(&mut bytes, array.dtype());
        out.write_all(&bytes)?;
    }
    let checksum = out.crc().sum();
    out.write_all(&checksum.to_le_bytes())
}

//! The part of the page that shows one chip's memory.

use std::fmt::{self, Formatter};

use serde_json::json;

use super::chart::Chart;
use super::kibibytes;
use crate::compile::{Image, LiveData, MemoryKind, MemoryUse};
use crate::files::page::Text;
use crate::sim::summary::percent;

pub(super) fn write(f: &mut Formatter<'_>, image: &Image) -> fmt::Result {
    let (memory, name) =
        (&image.memory, |live: &LiveData| image.owners.of(&image.code.steps[live.step], live.shift).1);
    let steps = Vec::from_iter(memory.timeline.iter().map(name));
    let item =
        |item: &crate::compile::Item| json!([image.name_of(item.owner), item.bytes, item.live.as_deref()]);
    let data = json!({
        "limit": memory.need().tile_bytes,
        "kinds": Vec::from_iter(MemoryKind::ALL.iter().map(|&kind| json!([kind.to_string(), memory.of_kind(kind)]))),
        "items": Vec::from_iter(memory.items.iter().map(item)),
        "largest": &*memory.largest_by_tile,
        "steps": steps,
    });
    write!(f, r#"<section data-memory="{}">"#, Text(&data.to_string()))?;
    write_tiles(f, memory)?;
    write_timeline(f, memory, &steps)?;
    writeln!(f, "</section>")
}

fn write_tiles(f: &mut Formatter<'_>, memory: &MemoryUse) -> fmt::Result {
    let (need, fullest) = (memory.need(), memory.fullest_tile());
    let (most, limit) = (need.fullest.total(), need.tile_bytes);
    write!(
        f,
        "<h2>Memory by tile</h2><p>The fullest is tile {}, with {} ({:.0} %).</p>",
        fullest.index(),
        kibibytes(most),
        percent(most, limit)
    )?;
    let (code, data): (Vec<_>, Vec<_>) = MemoryKind::ALL.iter().copied().partition(|kind| kind.is_code());
    let mut layers: Vec<_> = data.into_iter().map(|kind| (kind.to_string(), memory.of_kind(kind))).collect();
    let add = |sums: Vec<u64>, kind| sums.into_iter().zip(memory.of_kind(kind)).map(|(a, b)| a + b).collect();
    layers.push(("code".into(), code.into_iter().fold(vec![0; need.tiles], add)));
    let peak = (fullest.index(), "fullest");
    write!(f, "{}", Chart { title: "Memory by tile", noun: "tile", first: 0, layers: &layers, limit, peak })
}

fn write_timeline(f: &mut Formatter<'_>, memory: &MemoryUse, steps: &[String]) -> fmt::Result {
    let (timeline, need) = (&memory.timeline, memory.need());
    let mean = |live: &LiveData| live.all_tiles / need.tiles as u64;
    let beyond = |live: &LiveData| live.fullest_tile.saturating_sub(mean(live));
    let layers = [
        ("on the average tile".to_owned(), timeline.iter().map(mean).collect()),
        (
            format!("what tile {} holds beyond that", memory.fullest_tile().index()),
            timeline.iter().map(beyond).collect(),
        ),
    ];
    let Some(peak) = (0..timeline.len()).rev().max_by_key(|&at| mean(&timeline[at]) + beyond(&timeline[at]))
    else {
        return Ok(());
    };
    let (title, most) =
        ("Live data over the steps", kibibytes(mean(&timeline[peak]) + beyond(&timeline[peak])));
    write!(
        f,
        "<h2>{title}</h2><p>The peak is {most} on a tile, in step {} of {}: {}.</p>",
        peak + 1,
        steps.len(),
        Text(&steps[peak])
    )?;
    write!(
        f,
        "{}",
        Chart {
            title,
            noun: "step",
            first: 1,
            layers: &layers,
            limit: need.tile_bytes,
            peak: (peak, "peak")
        }
    )
}

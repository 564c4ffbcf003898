//! What to try when a model does not fit. A remedy is named only if the arithmetic says that it would do.

use tilewright::{MemoryNeed, Target};

/// The share of the machine up to which nearly every model fits.
const SAFE_SHARE: f64 = 0.6;
/// Likewise most models.
const LIKELY_SHARE: f64 = 0.8;

/// The options with which the model was refused.
pub struct Tried {
    /// The chosen target with all its tiles, of the size that was asked for.
    pub whole: Target,
    /// Whether the target is Mk1, with its own size of tile.
    pub is_mk1: bool,
    pub half: bool,
    pub no_outline: bool,
}

pub fn advice(need: &MemoryNeed, tried: &Tried) -> String {
    let (machine, fullest) = (need.machine, need.fullest);
    let excess = fullest.total().saturating_sub(need.tile_bytes);
    // Where the machine has room, the trouble lies with one tile, and only what shrinks that tile helps.
    let is_full = machine.total() as f64 > SAFE_SHARE * need.capacity() as f64;
    let share_on = |target: Target, saved: u64| {
        let code = machine.code as f64 / need.tiles as f64;
        let data = (machine.total() - machine.code - saved) as f64 / target.tiles() as f64;
        (code + data) / target.tile_bytes() as f64
    };
    let present = tried.whole.with_tiles(need.tiles).unwrap_or(tried.whole);
    let relieves = |target, saved| is_full && share_on(target, saved) <= LIKELY_SHARE;
    let saving = if tried.half { 0 } else { machine.in_f32 / 2 };
    let more_tiles = |saved| {
        let mut counts =
            (need.tiles + 1..=tried.whole.tiles()).filter_map(|tiles| tried.whole.with_tiles(tiles).ok());
        let enough = counts.clone().find(|&target| share_on(target, saved) <= SAFE_SHARE);
        let tiles = enough.or(counts.next_back()).filter(|&target| relieves(target, saved))?.tiles();
        Some(format!("more --tiles ({tiles} should do)"))
    };
    let mk2 = |saved| {
        let target =
            if present == tried.whole { Ok(Target::mk2()) } else { Target::mk2().with_tiles(need.tiles) };
        let helps = target.is_ok_and(|target| {
            relieves(target, saved) || (!is_full && fullest.total() <= target.tile_bytes() as u64)
        });
        (tried.is_mk1 && helps).then(|| "--target mk2, whose tiles are larger".to_owned())
    };

    let mut remedies = Vec::from_iter(more_tiles(0).into_iter().chain(mk2(0)));
    if saving > 0 && (relieves(present, saving) || (!is_full && fullest.in_f32 / 2 >= excess)) {
        remedies.push("--half".into());
    } else if remedies.is_empty() && saving > 0 {
        remedies.extend(more_tiles(saving).or(mk2(saving)).map(|remedy| format!("--half with {remedy}")));
    }
    let chips = need.chips_that_would_do.filter(|_| is_full);
    remedies.extend(chips.map(|chips| format!("--chips {chips}")));
    if tried.no_outline && fullest.code / 2 >= excess {
        remedies.push("leaving out --no-outline".into());
    }
    if relieves(present, machine.temporaries) || (!is_full && fullest.temporaries / 2 >= excess) {
        remedies.push("a smaller batch or shorter inputs".into());
    }
    let roomy = (2 * fullest.total() as usize).next_power_of_two();
    let numerics = present.with_tile_bytes(roomy).is_ok().then(|| format!("--tile-bytes {roomy}"));
    match (remedies.join(", or "), numerics) {
        (none, None) if none.is_empty() => "No option makes it fit".into(),
        (none, Some(numerics)) if none.is_empty() => {
            format!("No option makes it fit such tiles; if only the numerics matter, use {numerics}")
        }
        (remedies, None) => format!("Try {remedies}"),
        (remedies, Some(numerics)) => format!("Try {remedies}; if only the numerics matter, use {numerics}"),
    }
}

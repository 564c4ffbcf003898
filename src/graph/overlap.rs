//! Finds an element that is written through one region and also reached through another, or twice.

use super::{Region, VariableId};
use crate::error::{Result, check_limit};

/// The most runs that are listed, where the strides do not show that regions are apart.
const MAX_RUNS: usize = 1 << 24;

/// A normalised region of a variable, and who uses it.
pub(crate) struct Use {
    pub variable: VariableId,
    pub region: Region,
    pub writes: bool,
    pub user: usize,
}

/// An element that `writer` writes and `other` also uses. They may be the same user.
#[derive(Debug)]
pub(crate) struct Clash {
    pub variable: VariableId,
    pub element: usize,
    pub writer: usize,
    pub other: usize,
    pub other_writes: bool,
}

pub(crate) fn find_clash(uses: &mut [Use]) -> Result<Option<Clash>> {
    uses.sort_by_key(|used| (used.variable, used.region.here));
    // Only regions whose extents overlap can clash, and in most steps each one stands alone.
    let mut rest = &*uses;
    while let Some(first) = rest.first() {
        let mut last = first.region.last();
        let count = rest
            .iter()
            .take_while(|used| {
                let joins = used.variable == first.variable && used.region.here <= last;
                last = last.max(used.region.last());
                joins
            })
            .count();
        let (cluster, later) = rest.split_at(count);
        if let Some(clash) = clash_in_cluster(cluster)? {
            return Ok(Some(clash));
        }
        rest = later;
    }
    Ok(None)
}

fn clash_in_cluster(cluster: &[Use]) -> Result<Option<Clash>> {
    let writers = || cluster.iter().filter(|used| used.writes);
    if writers().next().is_none() {
        return Ok(None);
    }
    if let Some(used) = writers().find(|used| used.region.dims.last().is_some_and(|dim| dim.here == 0)) {
        return Ok(Some(clash(used.region.here, used, used)));
    }
    if writers().all(|used| is_nested(&used.region)) && (cluster.len() == 1 || apart_in_columns(cluster)) {
        return Ok(None);
    }
    let count = cluster.iter().map(|used| used.region.run_count() as u128).sum();
    check_limit(count, MAX_RUNS, || {
        "the number of interleaved runs that one step uses in a variable that it writes".into()
    })?;
    let mut runs = Vec::with_capacity(count as usize);
    for used in cluster {
        used.region.for_each_run(&mut |start, end| runs.push((start, end, used)));
    }
    Ok(sweep(runs))
}

/// Whether each step passes all that the smaller steps reach, so that no position comes twice.
fn is_nested(region: &Region) -> bool {
    let mut reach = 0;
    region.dims.iter().rev().all(|dim| {
        let passes = dim.here > reach;
        reach += (dim.len - 1) * dim.here;
        passes
    })
}

/// Whether the regions are different columns of one matrix, which spares listing their rows.
fn apart_in_columns(cluster: &[Use]) -> bool {
    let width = cluster.iter().filter_map(|used| used.region.dims.first()).map(|dim| dim.here).max();
    let Some(width) = width.filter(|&width| width > 1) else { return false };
    let columns: Vec<_> = cluster
        .iter()
        .map(|used| {
            let start = used.region.here % width;
            let reach: i64 = used.region.dims.iter().map(|dim| (dim.len - 1) * (dim.here % width)).sum();
            (start, start + reach + 1, used)
        })
        .collect();
    columns.iter().all(|&(_, end, _)| end <= width) && sweep(columns).is_none()
}

fn sweep(mut runs: Vec<(i64, i64, &Use)>) -> Option<Clash> {
    runs.sort_by_key(|&(start, ..)| start);
    let mut written: Option<(i64, &Use)> = None;
    let mut read: Option<(i64, &Use)> = None;
    for (start, end, used) in runs {
        if let Some((_, writer)) = written.filter(|&(until, _)| start < until) {
            return Some(clash(start, writer, used));
        }
        let open_read = read.filter(|&(until, _)| start < until);
        match open_read {
            Some((_, reader)) if used.writes => return Some(clash(start, used, reader)),
            _ if used.writes => written = Some((end, used)),
            Some((until, _)) if until >= end => {}
            _ => read = Some((end, used)),
        }
    }
    None
}

fn clash(element: i64, writer: &Use, other: &Use) -> Clash {
    Clash {
        variable: writer.variable,
        element: element as usize,
        writer: writer.user,
        other: other.user,
        other_writes: other.writes,
    }
}

//! Plants faults in a copy of the workspace, and measures how the suite catches them. See `docs/faults.md`.
//!
//! ```sh
//! cargo run -p tilewright-properties --example faults [-- PART_OF_A_NAME...]
//! ```

mod catalogue;
mod copy;
mod size;
#[cfg(test)]
mod tolerance;
mod trial;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::{env, fmt};

use catalogue::Fault;
use rayon::prelude::*;
use size::Size;
use trial::{Finding, Mode, Patched};

type Result<T, E = Box<dyn std::error::Error + Send + Sync>> = std::result::Result<T, E>;

/// The share of the faults that must shrink to within a factor of two of their minimal case.
const NEAR_SHARE: f64 = 0.9;

/// What the fixed tolerance makes of the same cases.
#[derive(PartialEq)]
enum Tolerance {
    Passes,
    CaughtAt(u64),
    /// The first case to fail does so by an error, or in a comparison that is not of floats.
    NotAsked,
}

impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passes => write!(f, "**passes**"),
            Self::CaughtAt(cases) => write!(f, "{cases}"),
            Self::NotAsked => write!(f, "n/a"),
        }
    }
}

struct Caught {
    cases: u64,
    size: String,
    is_near: bool,
    tolerance: Tolerance,
    failing: Vec<&'static str>,
}

/// Requires the property to hold with no fault on. Gives the cases that the fixed tolerance fails even so.
fn control(patched: &Patched, property: &str, with_tolerance: bool) -> Result<BTreeSet<u64>> {
    let run = |mode| {
        patched.run(None, property, mode).map_err(|error| format!("the control of {property} {error}"))
    };
    if let Some(Finding { cases, summary, .. }) = run(Mode::First)?.first() {
        return Err(format!("with no fault on, {property} fails at case {cases}: {summary}").into());
    }
    let false_alarms = if with_tolerance { run(Mode::Fixed)? } else { Vec::new() };
    Ok(false_alarms.iter().map(|finding| finding.cases).collect())
}

fn measure(patched: &Patched, fault: &Fault, false_alarms: &BTreeSet<u64>) -> Result<Caught> {
    let run = |property, mode| patched.run(Some(fault.name), property, mode);
    let (property, others) = (fault.properties[0], &fault.properties[1..]);
    let Finding { cases, summary, case } = run(property, Mode::Shrink)?.pop().ok_or("escapes")?;
    eprintln!("{}: {summary}\n    {case}", fault.name);

    let tolerance =
        match run(property, Mode::Fixed)?.iter().find(|found| !false_alarms.contains(&found.cases)) {
            None => Tolerance::Passes,
            Some(found) if found.summary.ends_with("the fixed tolerance") => Tolerance::CaughtAt(found.cases),
            Some(_) => Tolerance::NotAsked,
        };
    let fails = |other: &&'static str| run(other, Mode::First).is_ok_and(|findings| !findings.is_empty());
    let failing = others.iter().copied().filter(fails).chain([property]).collect();
    let (size, minimal) = (Size::of(&case), Size::stated(fault.minimal));
    Ok(Caught { cases, size: size.beside(&minimal), is_near: size.is_near(&minimal), tolerance, failing })
}

fn print_table(faults: &[&Fault], outcomes: &[Result<Caught>]) {
    println!("| Fault | In | Property | Cases | Fixed tolerance | Shrunk case (minimal) | Within 2x |");
    println!("|---|---|---|--:|--:|---|---|");
    for (fault, outcome) in faults.iter().zip(outcomes) {
        let figures = match outcome {
            Ok(Caught { cases, size, is_near, tolerance, .. }) => {
                format!("{cases} | {tolerance} | {size} | {}", if *is_near { "yes" } else { "**no**" })
            }
            Err(error) => format!("**{error}** | | |"),
        };
        println!("| `{}` | {} | `{}` | {figures} |", fault.name, fault.module(), fault.properties[0]);
    }
}

/// Whether the suite met its mark.
fn measure_all(filters: &[String]) -> Result<bool> {
    let is_chosen =
        |fault: &&Fault| filters.is_empty() || filters.iter().any(|part| fault.name.contains(part));
    let faults: Vec<_> = catalogue::all().filter(is_chosen).collect();
    if faults.is_empty() {
        return Err(format!("no fault's name contains any of {filters:?}").into());
    }
    let patched = Patched(copy::build()?);

    let registered = tilewright_properties::all();
    let mut properties: Vec<_> = registered.iter().map(|property| property.name()).collect();
    properties
        .retain(|name| filters.is_empty() || faults.iter().any(|fault| fault.properties.contains(name)));
    eprintln!("The control: {} properties with no fault on", properties.len());
    let is_first = |name| faults.iter().any(|fault| fault.properties[0] == name);
    let controls = properties.par_iter().map(|&name| Ok((name, control(&patched, name, is_first(name))?)));
    let false_alarms = controls.with_max_len(1).collect::<Result<BTreeMap<_, _>>>()?;

    let outcomes =
        faults.par_iter().map(|fault| measure(&patched, fault, &false_alarms[fault.properties[0]]));
    let outcomes: Vec<_> = outcomes.with_max_len(1).collect();
    print_table(&faults, &outcomes);

    let caught: Vec<_> = outcomes.iter().flatten().collect();
    let near = caught.iter().filter(|caught| caught.is_near).count();
    let count = |verdict| caught.iter().filter(|caught| caught.tolerance == verdict).count();
    println!("\nCaught: {} of {}. Within 2x of the minimal case: {near}.", caught.len(), faults.len());
    println!(
        "The fixed tolerance passes {} and has no say in {}. With no fault on, it fails {} cases.",
        count(Tolerance::Passes),
        count(Tolerance::NotAsked),
        false_alarms.values().map(BTreeSet::len).sum::<usize>()
    );
    properties.retain(|name| !caught.iter().any(|caught| caught.failing.contains(name)));
    println!("Properties that no fault was seen to fail: {properties:?}");
    Ok(caught.len() == faults.len()
        && (!filters.is_empty() || near as f64 >= NEAR_SHARE * faults.len() as f64))
}

fn main() -> ExitCode {
    let outcome = match env::var("TILEWRIGHT_PROPERTY") {
        Ok(property) => trial::serve(&property).map(|()| true),
        Err(_) => measure_all(&env::args().skip(1).collect::<Vec<_>>()),
    };
    match outcome.inspect_err(|error| eprintln!("error: {error}")) {
        Ok(true) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

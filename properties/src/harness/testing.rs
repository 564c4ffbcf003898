//! A property as a `#[test]`.

use std::cell::RefCell;
use std::env;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use super::watchdog::Watchdog;
use super::{AnyProperty, Campaign, PropertyStats, SavedCase};

/// Runs a property from a test, and panics with the report of its first failure.
///
/// | Variable | Meaning | Default |
/// |---|---|---|
/// | `TILEWRIGHT_SEED` | The seed | 0, so that a test does not come and go |
/// | `TILEWRIGHT_CASES` | How many cases to run | The property's own count |
/// | `TILEWRIGHT_REPORTS` | Where to save the report and its case | `tilewright-reports` |
/// | `TILEWRIGHT_PATIENCE` | The seconds after which a case counts as hung | 60 |
/// | `TILEWRIGHT_REPLAY` | A case file to run instead, if it is this property's | |
#[track_caller]
pub fn assert_holds(property: impl Into<AnyProperty>) {
    measure_holding(property.into());
}

/// [`assert_holds`], which also gives the statistics if the cases were the default ones. For tilewright's own tests.
#[doc(hidden)]
#[track_caller]
pub fn measure_holding(property: AnyProperty) -> Option<PropertyStats> {
    let properties = [property];
    let patience = number("TILEWRIGHT_PATIENCE").map_or(Watchdog::default().patience, Duration::from_secs);
    if let Some(path) = env::var_os("TILEWRIGHT_REPLAY") {
        let ours = |case: &SavedCase| case.property() == properties[0].name();
        match SavedCase::load(path)
            .and_then(|case| if ours(&case) { case.patience(patience).replay(&properties) } else { Ok(None) })
        {
            Ok(None) => return None,
            Ok(Some(report)) => panic!("\n{report}"),
            Err(error) => panic!("TILEWRIGHT_REPLAY: {error}"),
        }
    }

    // A test runs in its package's folder, which need not be where the reader of the report is.
    let folder = PathBuf::from(env::var_os("TILEWRIGHT_REPORTS").unwrap_or("tilewright-reports".into()));
    let folder = std::path::absolute(&folder).unwrap_or(folder);
    let text = RefCell::new(String::new());
    let mut campaign = Campaign::new(number("TILEWRIGHT_SEED").unwrap_or(0))
        .threads(NonZeroUsize::MIN)
        .fail_fast()
        .patience(patience)
        .save_in(folder)
        .on_report(|report| *text.borrow_mut() = report.to_string());
    if let Some(cases) = number("TILEWRIGHT_CASES") {
        campaign = campaign.cases(cases);
    }
    match campaign.run(&properties) {
        Ok(mut stats) if stats[0].failures == 0 => {
            print!("{}", PropertyStats::table(&stats, true));
            stats.pop().filter(|_| number("TILEWRIGHT_SEED").or(number("TILEWRIGHT_CASES")).is_none())
        }
        Ok(_) => panic!("\n{}", text.borrow()),
        Err(error) => panic!("\n{}\nThe report could not be saved: {error}", text.borrow()),
    }
}

fn number(variable: &str) -> Option<u64> {
    let text = env::var_os(variable)?;
    let parsed = text.to_str().and_then(|text| text.parse().ok());
    Some(parsed.unwrap_or_else(|| panic!("{variable} must be a whole number, not {text:?}")))
}

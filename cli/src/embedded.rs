//! The commands and their options, for the Python package. It learns both from here, so a new one needs no line there.

use std::any::TypeId;
use std::ffi::OsString;

use clap::{ArgAction, Args, Command, CommandFactory, FromArgMatches};
use serde_json::{Value, json};

pub use crate::device::{DeviceArgs, DoesNotFit};
pub use crate::host::Host;
use crate::{Cli, dispatch};

/// Runs the command that `words` start with, and gives its `status`, `text`, `json` and `notices`.
pub fn run(words: Vec<OsString>, host: Host) -> anyhow::Result<Value> {
    let cli: Cli = parse(Cli::command(), words)?;
    let (outcome, notices) = host.during(|| dispatch(cli.command));
    let outcome = outcome?;
    Ok(
        json!({ "status": outcome.status as u8, "text": outcome.text, "json": outcome.json, "notices": notices }),
    )
}

/// The device options that these words give.
pub fn device(words: Vec<OsString>) -> anyhow::Result<DeviceArgs> {
    parse(device_command(), words)
}

fn device_command() -> Command {
    DeviceArgs::augment_args(Command::new("device"))
}

fn parse<T: FromArgMatches>(command: Command, words: Vec<OsString>) -> anyhow::Result<T> {
    let parsed =
        command.no_binary_name(true).try_get_matches_from(words).and_then(|it| T::from_arg_matches(&it));
    parsed.map_err(|error| {
        // What follows the first paragraph is about the command line's usage.
        let text = error.to_string();
        let cause = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
        anyhow::anyhow!(Vec::from_iter(cause.split_whitespace()).join(" "))
    })
}

/// For each command, and for `device`, a list of its options.
pub fn options() -> Value {
    let describe = |command: &Command| {
        let mut command = command.clone();
        command.build();
        let options = command.get_arguments().filter(|it| !it.is_positional() && it.get_id() != "help");
        (command.get_name().to_owned(), Value::from_iter(options.map(describe)))
    };
    Value::from_iter(Cli::command().get_subcommands().chain([&device_command()]).map(describe))
}

fn describe(option: &clap::Arg) -> Value {
    use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
    let parsed = option.get_value_parser().type_id();
    let is_among = |types: &[TypeId]| types.iter().any(|id| parsed == *id);
    let integers = [TypeId::of::<usize>(), TypeId::of::<u64>(), TypeId::of::<u32>()];
    let counts = [TypeId::of::<NonZeroUsize>(), TypeId::of::<NonZeroU64>(), TypeId::of::<NonZeroU32>()];
    let tolerance = TypeId::of::<tilewright_properties::compare::Tolerance>();
    let kind = match option.get_action() {
        ArgAction::SetTrue => "switch",
        _ if is_among(&integers) || is_among(&counts) => "integer",
        _ if is_among(&[TypeId::of::<crate::train::LossScale>()]) => "scale",
        _ if is_among(&[TypeId::of::<f32>(), TypeId::of::<f64>(), tolerance]) => "real",
        _ if is_among(&[TypeId::of::<std::time::Duration>()]) => "duration",
        _ if is_among(&[TypeId::of::<std::path::PathBuf>()]) => "path",
        _ if is_among(&[TypeId::of::<(String, usize)>()]) => "lengths",
        _ if is_among(&[TypeId::of::<std::ops::Range<usize>>()]) => "range",
        _ => "text",
    };
    json!({
        "flag": option.get_long(),
        "aliases": option.get_all_aliases().unwrap_or_default().into_iter().chain([option.get_id().as_str()]).collect::<Vec<_>>(),
        "kind": kind,
        "repeats": matches!(option.get_action(), ArgAction::Append),
        "choices": Vec::from_iter(option.get_possible_values().iter().map(|value| value.get_name().to_owned())),
        "default": option.get_default_values().first().map(|value| value.to_string_lossy()),
        "help": option.get_help().map(ToString::to_string),
    })
}

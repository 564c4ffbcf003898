//! The bug report: Markdown that reads well in a terminal and can be pasted into a tracker.

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::failure::{Kind, catching};
use super::{Error, Failure, saved};
use crate::data::hash;

/// A failing case with all that is needed to understand and repeat it. `Display` gives the whole report.
#[derive(Clone, Debug)]
pub struct Report {
    property: String,
    case_file: String,
    pub(super) failure: Failure,
    inputs: Vec<String>,
    fits_onnx: bool,
    /// The seed and the index of the case that this one was shrunk from.
    pub(super) origin: Option<(u64, u64)>,
    pub(super) path: Option<PathBuf>,
    pub(super) built_in: bool,
}

impl Report {
    pub(super) fn new(property: &str, case_file: String, failure: Failure, inputs: Vec<String>) -> Self {
        let property = property.to_owned();
        let case_file =
            if failure.is_for_lack_of_room() { saved::that_must_fit(&case_file) } else { case_file };
        let mut report = Self {
            property,
            case_file,
            failure,
            inputs,
            fits_onnx: false,
            origin: None,
            path: None,
            built_in: false,
        };
        // The export may panic as the oracle did. That cannot be caught later, while an assertion prints the report.
        report.fits_onnx = !matches!(report.failure.kind, Kind::Hang | Kind::Invalid)
            && !report.failure.is_for_lack_of_room()
            && catching(&mut || Ok(crate::onnx::export(&report.property, &report.case()).map(drop)?)).is_ok();
        report
    }

    /// What went wrong, in a line.
    pub fn summary(&self) -> &str {
        &self.failure.summary
    }

    /// The summary, and for a wrong output of floats its severity: `near the bound`, `small`, `gross`, or
    /// `NaN or infinity`.
    pub fn heading(&self) -> String {
        match self.failure.kind {
            Kind::Wrong(severity) => format!("{} ({severity})", self.summary()),
            _ => self.summary().to_owned(),
        }
    }

    /// The failing case.
    pub fn case(&self) -> serde_json::Value {
        saved::case_in(&self.case_file)
    }

    /// How many cases had run, this one included, when the failure first showed. A replay has no count.
    pub fn cases_to_find(&self) -> Option<u64> {
        self.origin.map(|(_, index)| index + 1)
    }

    /// Where the case is saved, if it is.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// Named after its contents, so that a later run overwrites no other case.
    fn file_name(&self) -> String {
        let name = self.property.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        format!("{name}-{:08x}.json", hash(&self.case_file) >> 32)
    }

    /// Writes the case, and the report beside it. Each file appears whole or not at all.
    pub(super) fn save(&mut self, folder: &Path) -> Result<(), Error> {
        let write = |path: &Path, text: &str| write_whole(folder, path, text);
        let path = folder.join(self.file_name());
        write(&path, &self.case_file).map_err(Error::io(&path))?;
        let prose = path.with_extension("md");
        self.path = Some(path);
        write(&prose, &self.to_string()).map_err(Error::io(&prose))
    }

    /// The case file, as a word for the shell.
    fn quoted_path(&self) -> String {
        for_the_shell(&self.path.clone().unwrap_or_else(|| self.file_name().into()))
    }

    fn export_command(&self) -> Option<String> {
        let program = if self.built_in { "cargo run --release --" } else { "tilewright" };
        self.fits_onnx.then(|| format!("{program} replay {} --onnx onnx-case", self.quoted_path()))
    }

    fn replay_command(&self) -> String {
        let path = self.quoted_path();
        if self.built_in {
            format!("cargo run --release -- replay {path}")
        } else {
            format!("TILEWRIGHT_REPLAY={path} cargo test")
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let block = |f: &mut fmt::Formatter<'_>, text: &str| {
            text.lines().try_for_each(|line| writeln!(f, "    {line}"))
        };
        writeln!(f, "## {}: {}", self.property, self.heading())?;
        if !self.failure.detail.is_empty() {
            writeln!(f)?;
            block(f, &self.failure.detail)?;
        }
        let version = env!("CARGO_PKG_VERSION");
        match self.origin {
            Some((seed, index)) => writeln!(
                f,
                "\nThe smallest case, shrunk from case {} of seed {seed} (tilewright {version}):\n",
                index + 1
            )?,
            None => writeln!(f, "\nThe case (tilewright {version}):\n")?,
        }
        block(f, &self.case_file)?;
        if !self.inputs.is_empty() {
            writeln!(f, "\nIts inputs:\n")?;
            block(f, &self.inputs.join("\n"))?;
        }
        writeln!(f, "\nTo replay it:\n")?;
        block(f, &self.replay_command())?;
        self.export_command().map_or(Ok(()), |command| {
            writeln!(f, "\nTo export it as an ONNX test folder:\n")?;
            block(f, &command)
        })
    }
}

/// Writes a file in `folder`, which is made if need be. It appears whole or not at all.
pub(crate) fn write_whole(folder: &Path, path: &Path, text: &str) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))?;
    file.write_all(text.as_bytes())?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

/// A path as one word.
pub(crate) fn for_the_shell(path: &Path) -> String {
    let path = path.display().to_string();
    let plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if plain { path } else { format!("'{}'", path.replace('\'', r"'\''")) }
}

/// The shortest text that identifies `x` in the narrowest of f32 and f64 that holds it.
pub(super) fn number(x: f64) -> String {
    if f64::from(x as f32) == x { format!("{:?}", x as f32) } else { format!("{x:?}") }
}

/// Rows in columns, the first flush left and the others flush right.
pub(crate) fn table(rows: &[Vec<String>]) -> String {
    /// A longer cell juts out, so that one long name does not pad every row.
    const WIDEST: usize = 160;
    let width = |column| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell: &String| cell.chars().count()).filter(|&len| len <= WIDEST).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| match column {
            0 => format!("{cell:<width$}"),
            _ => format!("  {cell:>width$}"),
        });
        cells.collect::<String>() + "\n"
    };
    rows.iter().map(line).collect()
}

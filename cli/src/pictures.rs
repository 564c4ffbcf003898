//! The page and the trace that a command saves of its profile.

use std::path::{Path, PathBuf};

use tilewright::Profile;
use tilewright::onnx::File;

use crate::inputs::title;
use crate::outputs::{Kind, Output};

#[derive(clap::Args)]
pub struct PictureArgs {
    /// Also save the profile as a self-contained web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also save the steps in time, in the Trace Event format that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

pub struct Pictures<'a> {
    page: Option<Output<'a>>,
    trace: Option<Output<'a>>,
}

impl PictureArgs {
    pub fn outputs(&self) -> anyhow::Result<Pictures<'_>> {
        let page = self.html.as_deref().map(|path| Output::new("--html", path, Kind::Page)).transpose()?;
        let trace =
            self.trace.as_deref().map(|path| Output::new("--trace", path, Kind::Trace)).transpose()?;
        Ok(Pictures { page, trace })
    }
}

impl Pictures<'_> {
    pub fn all(&self) -> impl Iterator<Item = &Output<'_>> {
        self.page.iter().chain(&self.trace)
    }

    pub fn save(&self, profile: &Profile, model: &Path) -> anyhow::Result<()> {
        self.page.iter().try_for_each(|page| page.save(|path| profile.save_html(path, &title(model))))?;
        self.trace.iter().try_for_each(|trace| trace.save(|path| profile.save_trace(path)))
    }
}

/// The module of each node that has one.
pub fn modules(file: &File) -> Vec<(String, String)> {
    file.nodes().filter_map(|node| Some((node.name().to_owned(), node.module()?))).collect()
}

//! A case's device, for a property that runs a model rather than a graph.

use tilewright::Result;
use tilewright::model::Options;

use super::{Bench, Device, Law, Layout};

/// A session's options, and the layouts for its operands.
type Setup = (Options, Vec<Layout>);

impl Device {
    pub(crate) fn for_session(&self) -> Result<Setup> {
        self.setup(None)
    }

    /// What the case's law changes, and a setup with that change, which must give the same bits. A model cannot say
    /// that no sum is rounded, so the tile law does not apply.
    pub(crate) fn for_second_session(&self) -> Result<Option<(&'static str, Setup)>> {
        let law = self.law.filter(|&law| self.keeps(law, false));
        law.map(|law| Ok((law.change(), self.setup(Some(law))?))).transpose()
    }

    fn setup(&self, law: Option<Law>) -> Result<Setup> {
        let Bench { graph, options, layouts, tile_bytes, .. } = Bench::new(self, law)?;
        Ok((Options::new(graph.target()).engine(options).tile_bytes(tile_bytes), layouts))
    }
}

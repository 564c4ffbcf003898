//! The rule that makes a compute set's vertices independent: what one field writes, no other field uses.

use crate::error::{Error, Result};
use crate::graph::{ComputeSetData, Graph, Use, VariableId, find_clash};

/// `is_written` tells which variables the set writes; the others cannot race.
pub(super) fn check(
    graph: &Graph,
    set: &ComputeSetData,
    is_written: impl Fn(VariableId) -> bool,
) -> Result<()> {
    let edges =
        || set.vertices.iter().flat_map(|vertex| set.edges(vertex).iter().map(move |edge| (vertex, edge)));
    let mut uses = Vec::new();
    for (user, (_, edge)) in edges().enumerate() {
        let writes = edge.field.access.writes();
        for (variable, region) in set.regions(edge).filter(|(variable, _)| is_written(*variable)) {
            graph.check_not_constant(&set.name, variable)?;
            uses.push(Use { variable, region, writes, user });
        }
        graph.budget.check(size_of_val(&uses[..]))?;
    }
    let Some(clash) = find_clash(&mut uses)? else { return Ok(()) };
    if clash.writer == clash.other {
        return Err(graph.aliased(&set.name, &clash));
    }
    let describe = |user| {
        let (vertex, edge) = edges().nth(user).expect("users are numbered by edge");
        let codelet = set.codelets[vertex.codelet as usize].name();
        format!("field '{}' of '{codelet}' on {}", edge.field.name, vertex.tile)
    };
    Err(Error::Race {
        step: set.name.clone(),
        variable: graph.variable(clash.variable).name.clone(),
        element: clash.element,
        writer: describe(clash.writer),
        other: format!(
            "{} by {}",
            if clash.other_writes { "written" } else { "read" },
            describe(clash.other)
        ),
    })
}

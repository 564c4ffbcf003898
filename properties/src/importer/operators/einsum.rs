//! Einsum.

use crate::bound::Bounded;
use crate::importer::bounds::{Bounds, Output};
use crate::importer::case::Attribute;
use crate::importer::draw::Draw;

/// Operands share a few letters, which they may repeat, and perhaps an ellipsis that broadcasts.
pub(super) fn einsum(draw: &mut Draw) {
    let letters =
        ['j', 'B', 'a', 'k'].map(|letter| (letter, draw.pick(&[2, 2, 3, 3, 3, 4, 5, 1, 1, 2, 3, 0])));
    let dotted = draw.chance(35).then(|| Vec::from_iter((0..draw.count(0..=2)).map(|_| draw.count(1..=3))));
    let mut terms = Vec::new();
    for _ in 0..draw.pick(&[1, 2, 2, 2, 3, 4]) {
        let own = Vec::from_iter((0..draw.pick(&[2, 2, 1, 3, 3, 0])).map(|_| draw.pick(&letters)));
        let (mut term, mut shape): (String, Vec<_>) = own.into_iter().unzip();
        if let Some(dotted) = dotted.as_ref().filter(|_| draw.chance(80)) {
            let at = draw.count(0..=shape.len());
            term.insert_str(at, "...");
            shape.splice(at..at, dotted.iter().map(|&len| if draw.chance(25) { 1 } else { len }));
        }
        draw.data(&shape);
        terms.push(term);
    }
    let mut equation = terms.join(draw.pick(&[",", ", "]));
    if equation.is_empty() || draw.chance(70) {
        let used = Vec::from_iter(letters.iter().map(|it| it.0).filter(|&letter| equation.contains(letter)));
        let count = draw.count(0..=used.len());
        let mut result = String::from_iter(draw.some_axes(count, used.len()).into_iter().map(|at| used[at]));
        if equation.contains("...") {
            result.insert_str(draw.count(0..=count), "...");
        }
        equation = format!("{equation}{}{result}", draw.pick(&["->", " -> "]));
    }
    draw.set("equation", Attribute::Text(equation));
}

/// However the sums and products are grouped, a term passes through one multiplication for each further operand, and
/// no more additions than there are terms. The grouping is free, so nothing is known where it could decide whether a
/// step overflows or vanishes, or whether an infinity meets a sum or its terms.
pub(super) fn bounds(y: &Output) -> Bounds {
    let operands = y.node.operands().count();
    let reach = libm::exp2(100.0 / operands as f64);
    let is_tame = |x: f64| x == 0.0 || (1.0 / reach..=reach).contains(&x.abs());
    if operands > 1 && !y.node.operands().all(|x| x.floats().into_iter().all(is_tame)) {
        return y.each(&|_| Bounded::UNBOUNDED);
    }
    let terms =
        y.node.map_floats(&|_| 1.0).evaluate()?[0].floats().first().map_or(0, |&count| count as usize);
    y.sums((terms + operands).saturating_sub(2), 1)
}

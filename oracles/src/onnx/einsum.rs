//! Einsum, as one loop over all values of all its letters.

use std::collections::BTreeMap;

use ndarray::{ArrayD, Dimension};

use super::tensor::check_size;
use super::{Node, Number, Result, Values, invalid, require};

/// A term with a digit for each axis of its ellipsis. Digits sort before letters, as these axes do in an implicit result.
fn spelt_out(term: &str, dotted: usize) -> Result<Vec<char>> {
    require(term.replacen("...", "", 1).chars().all(|c| c.is_ascii_alphabetic()), "a term has a stray sign")?;
    let digits = "0123456789".get(..dotted).ok_or(invalid("the ellipsis is too long"))?;
    Ok(term.replace("...", digits).chars().collect())
}

pub(super) fn einsum(node: &Node) -> Result<Values> {
    let (equation, operands) = (node.text("equation")?.replace(' ', ""), Vec::from_iter(node.operands()));
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let terms = Vec::from_iter(left.split(','));
    require(terms.len() == operands.len(), "each operand needs a term")?;
    let with_dots = terms.iter().zip(&operands).find(|(term, _)| term.contains("..."));
    let dotted = with_dots.map_or(0, |(term, x)| (x.rank() + "...".len()).saturating_sub(term.len()));
    let terms = terms.iter().map(|term| spelt_out(term, dotted)).collect::<Result<Vec<_>>>()?;

    let mut lengths = BTreeMap::new();
    for (term, x) in terms.iter().zip(&operands) {
        require(term.len() == x.rank(), "a term does not suit its operand")?;
        for (&letter, &len) in term.iter().zip(x.shape()) {
            let known = lengths.entry(letter).or_insert(len);
            require(
                *known == len || letter.is_ascii_digit() && (*known == 1 || len == 1),
                "the lengths differ",
            )?;
            *known = if len == 1 { *known } else { len };
        }
    }
    let is_free = |letter: &char| {
        letter.is_ascii_digit() || terms.iter().flatten().filter(|&it| it == letter).count() == 1
    };
    let result = right
        .map_or(Ok(lengths.keys().copied().filter(is_free).collect()), |right| spelt_out(right, dotted))?;
    let is_sound = |at: usize| lengths.contains_key(&result[at]) && !result[..at].contains(&result[at]);
    require((0..result.len()).all(is_sound), "the result has a new letter, or one twice")?;

    let (letters, all) = (Vec::from_iter(lengths.keys().copied()), Vec::from_iter(lengths.values().copied()));
    check_size(&all)?;
    let mut y =
        ArrayD::from_elem(Vec::from_iter(result.iter().map(|letter| lengths[letter])), Number::Integer(0));
    for values in ndarray::indices(all) {
        let index = |term: &[char], shape: &[usize]| -> Vec<usize> {
            let value = |letter| values.slice()[letters.binary_search(letter).expect("it has a length")];
            term.iter().zip(shape).map(|(letter, len)| value(letter) % len).collect()
        };
        let factors = terms.iter().zip(&operands).map(|(term, x)| x.values()[&*index(term, x.shape())]);
        let at = index(&result, y.shape());
        y[&*at] = y[&*at].plus(factors.fold(Number::Integer(1), Number::times));
    }
    Ok(y)
}

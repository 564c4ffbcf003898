//! GridSample and AffineGrid.

use ndarray::{ArrayD, Dimension, IxDyn, indices};

use super::real::Real;
use super::tensor::{check_size, to_shape};
use super::{Node, Number, Result, Values, invalid, require};

/// Past this, a coordinate has too few bits after its point for a sample to mean anything.
const FARTHEST: f64 = 65536.0;

/// The result, from a function of an element's sample and channel and of its coordinates, outermost first.
fn each<T: Real, Y>(node: &Node, element: impl Fn([usize; 2], &[T]) -> Y) -> Result<ArrayD<Y>> {
    let (shape, grid, aligned) = (node.input(0)?.shape(), node.reals::<T>(1)?, node.flag("align_corners")?);
    let rank = shape.len().saturating_sub(2);
    require(rank > 0 && grid.ndim() == rank + 2 && !shape[2..].contains(&0), "it needs spatial axes")?;
    require([grid.shape()[0], grid.shape()[rank + 1]] == [shape[0], rank], "the grid does not suit")?;
    require(grid.iter().all(|x| x.ideal().abs() < FARTHEST), "a point of the grid is too far out")?;
    let result = [&shape[..2], &grid.shape()[1..=rank]].concat();
    check_size(&[result.clone(), vec![6; rank]].concat())?;
    Ok(ArrayD::from_shape_fn(result, |at| {
        // -1 and 1 are the outer elements' centres, or else their outer edges.
        let coordinate = |axis: usize| {
            let (len, point) =
                (shape[2 + axis] as f64, [&[at[0]], &at.slice()[2..], &[rank - 1 - axis]].concat());
            let radius = if aligned { len - 1.0 } else { len } / 2.0;
            grid[IxDyn(&point)] * T::given(radius) + T::given((len - 1.0) / 2.0)
        };
        element([at[0], at[1]], &Vec::from_iter((0..rank).map(coordinate)))
    }))
}

/// The index that is read for these places, unless the padding is zeros and they lie outside.
fn source(node: &Node) -> Result<impl Fn([usize; 2], &[i64]) -> Option<IxDyn>> {
    let (shape, padding, aligned) =
        (node.input(0)?.shape(), node.text("padding_mode")?, node.flag("align_corners")?);
    require(["zeros", "border", "reflection"].contains(&padding), "there is no such padding")?;
    let along = move |(&place, &len): (&i64, &usize)| {
        let (last, repeated) = (len as i64 - 1, i64::from(!aligned));
        let mut place = place;
        while padding == "reflection" && last > 0 && !(0..=last).contains(&place) {
            place = if place < 0 { -place - repeated } else { 2 * last + repeated - place };
        }
        (padding != "zeros" || (0..=last).contains(&place)).then_some(place.clamp(0, last) as usize)
    };
    Ok(move |front: [usize; 2], places: &[i64]| {
        let index: Option<Vec<_>> =
            front.map(Some).into_iter().chain(places.iter().zip(&shape[2..]).map(along)).collect();
        index.map(|index| IxDyn(&index))
    })
}

/// A coordinate that is not a tie, but that rounding could make one, leaves the result open.
pub(super) fn nearest(node: &Node) -> Result<Values> {
    let (x, source) = (node.input(0)?.values(), source(node)?);
    let longest = x.shape().iter().max().map_or(0.0, |&len| len as f64);
    let is_in_doubt =
        |&at: &f64| (0.0..(at.abs() + longest) * libm::exp2(-22.0)).contains(&(at - at.floor() - 0.5).abs());
    each(node, |front, coordinates: &[f64]| {
        if coordinates.iter().any(|at| is_in_doubt(at) && at - at.floor() != 0.5) {
            return Number::Open;
        }
        let places = Vec::from_iter(coordinates.iter().map(|at| at.round_ties_even() as i64));
        source(front, &places).map_or(Number::Integer(0), |index| x[index])
    })
}

/// Each element adds to the result by its distance along each axis. The sum takes one more on each side than can have
/// a weight, for an arithmetic in which the coordinates are uncertain.
pub(super) fn interpolated<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let (x, source, zero) = (node.reals::<T>(0)?, source(node)?, T::given(0.0));
    require(node.input(0)?.element().name() != "bool", "truth values have no average")?;
    let polynomial = |d: T, c: &[f64]| c[1..].iter().fold(T::given(c[0]), |sum, &c| sum * d + T::given(c));
    let reach = match node.text("mode")? {
        "linear" | "bilinear" => 1,
        "cubic" | "bicubic" => 2,
        other => return Err(invalid(format!("there is no mode {other:?}"))),
    };
    let a = -0.75;
    let weight = |d: T| match reach {
        1 => d.choose(1.0, zero, T::given(1.0) - d),
        _ => {
            let far = d.choose(2.0, zero, polynomial(d, &[a, -5.0 * a, 8.0 * a, -4.0 * a]));
            d.choose(1.0, far, polynomial(d, &[a + 2.0, -(a + 3.0), 0.0, 1.0]))
        }
    };
    each(node, |front, coordinates: &[T]| {
        let taps = |&at: &T| {
            let floor = at.ideal().floor() as i64;
            let tap = |place| (place, weight((at - T::given(place as f64)).magnitude()));
            let is_near = |place: &i64| (at.ideal() - *place as f64).abs() < reach as f64 + 0.25;
            Vec::from_iter((floor - reach..=floor + reach + 1).filter(is_near).map(tap))
        };
        let taps = Vec::from_iter(coordinates.iter().map(taps));
        T::dot(indices(Vec::from_iter(taps.iter().map(Vec::len))).into_iter().map(|choice| {
            let (places, weights): (Vec<_>, Vec<_>) =
                taps.iter().zip(choice.slice()).map(|(taps, &i)| taps[i]).unzip();
            let weight = weights.into_iter().reduce(T::mul).expect("there is a spatial axis");
            (weight, source(front, &places).map_or(zero, |index| x[index]))
        }))
    })
}

/// With aligned corners, an axis of one element has it at the start.
pub(super) fn affine_grid<T: Real>(node: &Node) -> Result<ArrayD<T>> {
    let size = to_shape(node.required_list("size")?.into_iter().map(i128::from))?;
    require(matches!(size.len(), 4 | 5), "an image has two or three axes")?;
    let (rank, aligned) = (size.len() - 2, node.flag("align_corners")?);
    let theta = node.reals_of::<T>(0, &[size[0], rank, rank + 1])?;
    Ok(ArrayD::from_shape_fn([&size[..1], &size[2..], &[rank]].concat(), |at| {
        let position = |column: usize| match (at[rank - column] as f64, size[1 + rank - column] as f64) {
            _ if column == rank => 1.0,
            (_, 1.0) if aligned => -1.0,
            (index, len) if aligned => (2.0 * index - (len - 1.0)) / (len - 1.0),
            (index, len) => (2.0 * index + 1.0 - len) / len,
        };
        T::dot((0..=rank).map(|column| (theta[[at[0], at[rank + 1], column]], T::constant(position(column)))))
    }))
}

//! Views and copies against ndarray.
//!
//! Each chain of views is applied both to a tensor and to an ndarray of element addresses. The copy is then a loop
//! over one flat memory that reads everything before it writes anything.

use ndarray::{Array1, ArrayD, Axis, Slice};
use proptest::prelude::{Just, Strategy, any, prop_oneof};
use serde::{Deserialize, Serialize};
use tilewright::{DType, Result, Tensor};

use crate::data::{Data, Kind};
use crate::device::Device;
use crate::device::values::{self, numbers};
use crate::large::{Family, HUGE, Stretch, Turn};
use crate::{Check, Failure, Property, strategy};

const MAX_VIEWS: usize = 8;
/// A view that would grow past these is left out.
const MAX_ELEMENTS: usize = 2048;
const MAX_RANK: usize = 6;

/// Axes and positions are taken modulo what the view has, so that every chain is valid.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
enum View {
    Reverse {
        axis: usize,
    },
    MoveAxis {
        axis: usize,
        to: usize,
    },
    /// Leaves out `skip` positions at the front and `trim` at the back, and `gap` between those it takes.
    Slice {
        axis: usize,
        skip: usize,
        trim: usize,
        gap: usize,
    },
    Index {
        axis: usize,
        at: usize,
    },
    /// Reshapes to two axes, the first being the divisor of this rank among those of the element count.
    Reshape {
        divisor: usize,
    },
    /// Cuts an axis and joins the two parts the other way round.
    Rotate {
        axis: usize,
        at: usize,
    },
    /// Adds an axis of repeats. Left out of a destination, like the next.
    Broadcast {
        axis: usize,
        copies: usize,
    },
    /// Joins the view to itself.
    Double {
        axis: usize,
    },
}

/// A view on the device, and the address of each of its elements.
type Pair = (Tensor, ArrayD<usize>);

impl View {
    fn any() -> impl Strategy<Value = Self> {
        let (axis, place) = (|| 0..4usize, || 0..12usize);
        prop_oneof![
            2 => axis().prop_map(|axis| Self::Reverse { axis }),
            3 => (axis(), axis()).prop_map(|(axis, to)| Self::MoveAxis { axis, to }),
            3 => (axis(), 0..3usize, 0..3usize, 0..3usize)
                .prop_map(|(axis, skip, trim, gap)| Self::Slice { axis, skip, trim, gap }),
            1 => (axis(), place()).prop_map(|(axis, at)| Self::Index { axis, at }),
            3 => place().prop_map(|divisor| Self::Reshape { divisor }),
            2 => (axis(), place()).prop_map(|(axis, at)| Self::Rotate { axis, at }),
            1 => (axis(), 0..4usize).prop_map(|(axis, copies)| Self::Broadcast { axis, copies }),
            1 => axis().prop_map(|axis| Self::Double { axis }),
        ]
    }

    fn apply(self, (tensor, mut model): Pair, writable: bool) -> Result<Pair> {
        let (shape, rank, count) = (model.shape().to_vec(), model.ndim(), model.len());
        let may_grow = |times: usize| {
            !writable && rank < MAX_RANK && strategy::volume(&shape).saturating_mul(times) <= MAX_ELEMENTS
        };
        let join = |axis, parts: [ndarray::ArrayViewD<usize>; 2]| {
            ndarray::concatenate(Axis(axis), &parts).expect("the parts agree in their other axes")
        };
        Ok(match self {
            Self::Reshape { divisor } => {
                let divisors: Vec<usize> = (1..=count.max(1)).filter(|rows| count % rows == 0).collect();
                let rows = divisors[divisor % divisors.len()];
                reshape((tensor, model), &[rows, count / rows])?
            }
            Self::Broadcast { axis, copies } if may_grow(copies) => {
                let model = model.insert_axis(Axis(axis % (rank + 1)));
                let mut stretched = model.shape().to_vec();
                stretched[axis % (rank + 1)] = copies;
                let repeated = model.broadcast(&*stretched).expect("the new axis has length 1").to_owned();
                (tensor.reshape(model.shape())?.broadcast(&stretched)?, repeated)
            }
            _ if rank == 0 => (tensor, model),
            Self::Reverse { axis } => {
                model.invert_axis(Axis(axis % rank));
                (tensor.reverse(axis % rank)?, model)
            }
            Self::MoveAxis { axis, to } => {
                let mut order: Vec<usize> = (0..rank).collect();
                let moved = order.remove(axis % rank);
                order.insert(to % rank, moved);
                (tensor.move_axis(moved, to % rank)?, model.permuted_axes(order))
            }
            Self::Slice { axis, skip, trim, gap } => {
                let (axis, len) = (axis % rank, shape[axis % rank]);
                let start = skip % len.max(1);
                let (end, step) = (len - trim % (len - start).max(1), gap % MAX_ELEMENTS + 1);
                model.slice_axis_inplace(Axis(axis), Slice::from(start..end).step_by(step as isize));
                (tensor.slice_step(axis, start..end, step)?, model)
            }
            Self::Index { axis, at } if shape[axis % rank] > 0 => {
                let (axis, at) = (axis % rank, at % shape[axis % rank]);
                (tensor.index(axis, at)?, model.index_axis_move(Axis(axis), at))
            }
            Self::Rotate { axis, at } => {
                let (axis, len) = (axis % rank, shape[axis % rank]);
                let at = at % (len + 1);
                let (front, back) = model.view().split_at(Axis(axis), at);
                let parts = [tensor.slice(axis, at..len)?, tensor.slice(axis, 0..at)?];
                (Tensor::concat(&parts, axis)?, join(axis, [back, front]))
            }
            Self::Double { axis } if may_grow(2) => {
                let doubled = Tensor::concat(&[tensor.clone(), tensor], axis % rank)?;
                (doubled, join(axis % rank, [model.view(), model.view()]))
            }
            Self::Index { .. } | Self::Broadcast { .. } | Self::Double { .. } => (tensor, model),
        })
    }
}

fn reshape((tensor, model): Pair, shape: &[usize]) -> Result<Pair> {
    let elements = model.iter().copied().collect();
    Ok((tensor.reshape(shape)?, ArrayD::from_shape_vec(shape, elements).expect("the count is unchanged")))
}

/// The first `count` elements, as a vector.
fn first((tensor, model): Pair, count: usize) -> Result<Pair> {
    Ok((
        tensor.flatten().slice(0, 0..count)?,
        model.iter().copied().take(count).collect::<Array1<_>>().into_dyn(),
    ))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Case {
    /// Of both variables, x and y.
    shape: Vec<usize>,
    dtype: DType,
    /// The source, as views of x.
    from: Vec<View>,
    /// The destination, as views of y, or of x if `overlapping`.
    to: Vec<View>,
    overlapping: bool,
    data: Data,
    device: Device,
}

impl Case {
    /// The source and the destination, given one shape.
    fn ends(&self, x: &Tensor, y: &Tensor) -> Result<[Pair; 2]> {
        let chain = |views: &[View], tensor: &Tensor, start: usize, writable| {
            let addresses = ArrayD::from_shape_vec(&*self.shape, (start..start + x.len()).collect());
            let whole = (tensor.clone(), addresses.expect("one address per element"));
            views.iter().try_fold(whole, |pair, view| view.apply(pair, writable))
        };
        let from = chain(&self.from, x, 0, false)?;
        let to =
            if self.overlapping { chain(&self.to, x, 0, true)? } else { chain(&self.to, y, x.len(), true)? };
        if from.1.len() == to.1.len() {
            let to = reshape(to, from.1.shape())?;
            return Ok([from, to]);
        }
        let count = from.1.len().min(to.1.len());
        Ok([first(from, count)?, first(to, count)?])
    }
}

pub(crate) struct Views;

impl Property for Views {
    type Case = Case;

    fn name(&self) -> &str {
        "views_and_copies"
    }

    fn strategy(&self) -> impl Strategy<Value = Case> {
        let views = || proptest::collection::vec(View::any(), 0..6);
        // Elements that nearly all differ, so that one in the wrong place shows.
        let data = Data::of(prop_oneof![1 => Just(Kind::Exact), 9 => Just(Kind::Wide)]);
        (strategy::shape(4, 400), values::any_dtype(), views(), views(), any::<bool>(), data, Device::any(2))
            .prop_map(|(shape, dtype, from, to, overlapping, data, device)| Case {
                shape,
                dtype,
                from,
                to,
                overlapping,
                data,
                device,
            })
    }

    fn validate(&self, case: &Case) -> Result<(), String> {
        if case.from.len().max(case.to.len()) > MAX_VIEWS {
            return Err(format!("a chain may have at most {MAX_VIEWS} views"));
        }
        case.device.validate(&case.shape)
    }

    fn check(&self, case: &Case, check: &mut Check) -> Result<(), Failure> {
        let [x, y] = ["x", "y"].map(|name| values::generate(case.data, name, &case.shape, case.dtype));
        let addresses = std::cell::OnceCell::new();
        let outputs = case.device.run(check, |bench| {
            let (x, y) = (bench.input("x", &x)?, bench.input("y", &y)?);
            let [(from, sources), (to, destinations)] = case.ends(&x, &y)?;
            addresses.get_or_init(|| (sources, destinations));
            bench.no_sum_is_rounded = true;
            bench.program.copy(&from, &to)?;
            bench.output("x", &x)?;
            bench.output("y", &y)?;
            bench.output("source", &from)
        })?;

        let (sources, destinations) = addresses.get().expect("the program was built");
        let before: Vec<_> = numbers(&x).into_iter().chain(numbers(&y)).collect();
        let mut memory = before.clone();
        for (&source, &destination) in sources.iter().zip(destinations) {
            memory[destination] = before[source];
        }
        let (x, y) = memory.split_at(x.len());
        for (name, expected) in [("x", x), ("y", y)] {
            let expected = ndarray::ArrayViewD::from_shape(&*case.shape, expected)?;
            check.equal(name, &numbers(outputs.array(name)), &expected)?;
        }
        check.equal("source", &numbers(outputs.array("source")), &sources.mapv(|address| memory[address]))
    }
}

impl Stretch for Views {
    fn families(&self) -> Vec<Family<Case>> {
        let stretch = |case: &mut Case, turn: Turn| {
            let axis = turn.along_any(&mut case.shape);
            if turn.is_huge() {
                // A second row puts a long distance between neighbours.
                case.shape = vec![2; 2];
                case.shape[axis % 2] = turn.len;
            }
            turn.tiles(&mut case.device.tiles);
        };
        vec![Family::axis(stretch).and(20, 30..=600).and(2, HUGE)]
    }
}

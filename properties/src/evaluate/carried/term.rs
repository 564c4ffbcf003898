//! Formulas on tracked tensors, with operators and broadcasting.

use std::ops::{Add, Div, Mul, Neg, Sub};
use std::rc::Rc;

use ndarray::{ArrayViewD, Axis, Slice};

use crate::bound::running::{Elementwise, Fold, Rules, Tracked, View};

/// A tensor, and the rules under which more is computed from it. Clones share their data.
#[derive(Clone)]
pub(super) struct Term<'a> {
    pub(super) rules: &'a Rules,
    pub(super) x: Rc<Tracked>,
}

/// A tensor or a constant.
pub(super) trait Operand {
    fn tracked(&self, rules: &Rules) -> Rc<Tracked>;
}

impl Operand for Term<'_> {
    fn tracked(&self, _: &Rules) -> Rc<Tracked> {
        self.x.clone()
    }
}

impl Operand for &Term<'_> {
    fn tracked(&self, _: &Rules) -> Rc<Tracked> {
        self.x.clone()
    }
}

impl Operand for f64 {
    fn tracked(&self, rules: &Rules) -> Rc<Tracked> {
        Rc::new(rules.elementwise(Elementwise::Cast, &[View::new(&[], &[*self], None)], &[]))
    }
}

impl Term<'_> {
    fn with(&self, x: Tracked) -> Self {
        Self { rules: self.rules, x: Rc::new(x) }
    }

    /// `function` of this and the `others`.
    pub(super) fn apply(&self, function: Elementwise, others: &[&dyn Operand]) -> Self {
        let others = others.iter().map(|other| other.tracked(self.rules));
        let all = Vec::from_iter([self.x.clone()].into_iter().chain(others));
        let rank = all.iter().map(|x| x.shape.len()).max().unwrap_or(0);
        let length = |back| all.iter().filter_map(|x| x.shape.iter().rev().nth(back)).find(|&&len| len != 1);
        let shape = Vec::from_iter((0..rank).rev().map(|back| length(back).copied().unwrap_or(1)));
        self.with(self.rules.elementwise(function, &Vec::from_iter(all.iter().map(|x| x.view())), &shape))
    }

    pub(super) fn map(&self, function: Elementwise) -> Self {
        self.apply(function, &[])
    }

    pub(super) fn constant(&self, value: f64) -> Self {
        Self { rules: self.rules, x: value.tracked(self.rules) }
    }

    pub(super) fn if_above(&self, threshold: f64, above: impl Operand, otherwise: impl Operand) -> Self {
        self.apply(Elementwise::Greater, &[&threshold]).apply(Elementwise::Select, &[&above, &otherwise])
    }

    pub(super) fn clamp(&self, least: f64, greatest: f64) -> Self {
        self.apply(Elementwise::Max, &[&least]).apply(Elementwise::Min, &[&greatest])
    }

    pub(super) fn reshaped(&self, shape: &[usize]) -> Self {
        self.with(Tracked { shape: shape.to_vec(), ..Tracked::clone(&self.x) })
    }

    pub(super) fn sliced(&self, axis: usize, slice: Slice) -> Self {
        self.with(moved(&self.x, |plane| plane.slice_axis_move(Axis(axis), slice)))
    }

    /// The `axes` stay, at length 1.
    pub(super) fn reduce(&self, fold: Fold, axes: &[usize]) -> Self {
        self.along(axes, |lanes| self.rules.reduce(fold, lanes))
    }

    /// `f` of the lanes that the `axes` make together. Over several, it keeps their length or gives one element.
    pub(super) fn along(&self, axes: &[usize], f: impl FnOnce(View) -> Tracked) -> Self {
        let kept = (0..self.x.shape.len()).filter(|axis| !axes.contains(axis));
        let order = Vec::from_iter(kept.chain(axes.iter().copied()));
        let mut lanes = permuted(&self.x, &order);
        let inner = lanes.shape.split_off(order.len() - axes.len());
        lanes.shape.push(inner.iter().product());
        let mut y = f(lanes.view());
        let (len, before) = (y.shape.pop(), lanes.shape.pop());
        match len {
            Some(len) if axes.len() == 1 => y.shape.push(len),
            _ => y.shape.extend(inner.iter().map(|&own| if len == before { own } else { 1 })),
        }
        let back =
            Vec::from_iter((0..order.len()).filter_map(|axis| order.iter().position(|&at| at == axis)));
        self.with(permuted(&y, &back))
    }
}

fn permuted(x: &Tracked, order: &[usize]) -> Tracked {
    moved(x, |plane| plane.permuted_axes(order))
}

fn moved(x: &Tracked, view: impl Fn(ArrayViewD<f64>) -> ArrayViewD<f64>) -> Tracked {
    let seen = |plane| view(ArrayViewD::from_shape(&*x.shape, plane).expect("a plane has the tensor's size"));
    Tracked {
        shape: seen(&x.values).shape().to_vec(),
        values: seen(&x.values).iter().copied().collect(),
        errors: x.errors.as_deref().map(|errors| seen(errors).iter().copied().collect()),
    }
}

macro_rules! operators {
    ($($name:ident $method:ident),*) => {$(
        impl<'a, T: Operand> $name<T> for &Term<'a> {
            type Output = Term<'a>;

            fn $method(self, other: T) -> Term<'a> {
                self.apply(Elementwise::$name, &[&other])
            }
        }

        impl<'a, T: Operand> $name<T> for Term<'a> {
            type Output = Term<'a>;

            fn $method(self, other: T) -> Term<'a> {
                self.apply(Elementwise::$name, &[&other])
            }
        }
    )*};
}

operators!(Add add, Sub sub, Mul mul, Div div);

impl<'a> Neg for &Term<'a> {
    type Output = Term<'a>;

    fn neg(self) -> Term<'a> {
        self.map(Elementwise::Neg)
    }
}

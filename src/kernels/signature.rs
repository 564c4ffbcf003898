//! Codelets' fields by name.
//!
//! The graph knows a field by its position. [`signature!`] lists a codelet's fields once, and that list gives the
//! declaration, the order of binding and the positions to read, so the three cannot drift apart.

use std::sync::Arc;

use crate::error::Result;
use crate::graph::{Binding, Codelet, ComputeSet, Field, Graph, Tensor};
use crate::numeric::DType;
use crate::target::TileId;

/// Implemented by [`signature!`].
pub(crate) trait Signature: Codelet {
    /// A struct with a `T` for each field, or an `Option<T>` for one that only some vertices have.
    type PerField<T>;

    /// What [`Codelet::fields`] gives.
    fn declared(&self) -> Vec<Field>;

    /// Where each field stands among those that this vertex has.
    fn positions(&self) -> Self::PerField<usize>;

    fn in_order<T>(values: Self::PerField<T>) -> impl Iterator<Item = T>;
}

/// Names a struct for the fields of a codelet, and lists them in order, each with a constructor of [`Field`]:
///
/// ```text
/// signature! {
///     struct ScaleFields for Scale(self) {
///         x: input(self.dtype),
///         bias: input(DType::F32) if self.has_bias,
///         out: output(self.dtype),
///     }
/// }
/// ```
macro_rules! signature {
    (
        $(#[$doc:meta])*
        $visibility:vis struct $name:ident for $codelet:ident($this:ident) {
            $($(#[$field_doc:meta])* $field:ident: $access:ident($($argument:expr),+) $(if $present:expr)?,)+
        }
    ) => {
        $(#[$doc])*
        $visibility struct $name<T> {
            $($(#[$field_doc])* pub $field: signature!(@type T $(, $present)?),)+
        }

        impl $crate::kernels::signature::Signature for $codelet {
            type PerField<T> = $name<T>;

            fn declared(&$this) -> Vec<$crate::graph::Field> {
                Self::in_order($name {
                    $($field: signature!(
                        @value $crate::graph::Field::$access(stringify!($field), $($argument),+) $(, $present)?
                    ),)+
                })
                .collect()
            }

            #[inline(always)]
            fn positions(&$this) -> $name<usize> {
                let mut count = 0;
                let mut next = || {
                    count += 1;
                    count - 1
                };
                $name { $($field: signature!(@value next() $(, $present)?),)+ }
            }

            fn in_order<T>(values: $name<T>) -> impl Iterator<Item = T> {
                [$(signature!(@option values.$field $(, $present)?)),+].into_iter().flatten()
            }
        }
    };
    (@type $value:ty) => { $value };
    (@type $value:ty, $present:expr) => { Option<$value> };
    (@value $value:expr) => { $value };
    (@value $value:expr, $present:expr) => { if $present { Some($value) } else { None } };
    (@option $value:expr) => { Some($value) };
    (@option $value:expr, $present:expr) => { $value };
}
pub(crate) use signature;

impl Field {
    /// A field that is written, and read first if `is_read`.
    pub(super) fn result(name: &'static str, dtype: DType, is_read: bool) -> Self {
        if is_read { Self::in_out(name, dtype) } else { Self::output(name, dtype) }
    }
}

impl Graph {
    /// [`Graph::add_vertex`], with the tensors by name.
    pub(crate) fn add_named<C: Signature>(
        &mut self,
        set: ComputeSet,
        tile: TileId,
        codelet: &Arc<C>,
        tensors: C::PerField<&Tensor>,
    ) -> Result<()> {
        self.bind_vertex(set, tile, codelet, &C::in_order(tensors).map(Binding::Whole).collect::<Vec<_>>())
    }

    /// [`Graph::add_named`] for parts of tensors.
    pub(crate) fn bind_named<C: Signature>(
        &mut self,
        set: ComputeSet,
        tile: TileId,
        codelet: &Arc<C>,
        bindings: C::PerField<Binding>,
    ) -> Result<()> {
        self.bind_vertex(set, tile, codelet, &C::in_order(bindings).collect::<Vec<_>>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{Fault, Fields, Worker};

    struct Scale {
        has_bias: bool,
    }

    signature! {
        struct ScaleFields for Scale(self) {
            x: input(DType::F16),
            bias: input(DType::F32) if self.has_bias,
            out: output(DType::F16),
        }
    }

    impl Codelet for Scale {
        fn name(&self) -> String {
            "scale".into()
        }

        fn fields(&self) -> Vec<Field> {
            self.declared()
        }

        fn run(&self, _: &mut Fields, _: &mut Worker) -> Result<(), Fault> {
            Ok(())
        }
    }

    #[test]
    fn declaring_binding_and_reading_agree_with_and_without_an_optional_field() {
        for (has_bias, expected) in [(true, &["x", "bias", "out"][..]), (false, &["x", "out"])] {
            let scale = Scale { has_bias };
            let declared: Vec<_> = scale.fields().iter().map(|field| field.name).collect();
            assert_eq!(declared, expected);
            let bound = ScaleFields { out: "out", x: "x", bias: has_bias.then_some("bias") };
            assert_eq!(Scale::in_order(bound).collect::<Vec<_>>(), expected);
            let ScaleFields { x, bias, out } = scale.positions();
            assert_eq!((declared[x], declared[out]), ("x", "out"));
            assert_eq!(bias.map(|bias| declared[bias]), has_bias.then_some("bias"));
        }
    }
}

//! A kernel that uses only tilewright's public API. Its oracle and its property are in `tests/property.rs`.

use std::sync::Arc;

use tilewright::kernels::{RowShares, math};
use tilewright::{Codelet, DType, Error, Fault, Field, Fields, Graph, Program, Result, Tensor, Worker};

/// `m + ln(sum(exp(x - m)))` along the last axis, where m is the row's maximum.
///
/// It computes in f32, and rounds once to the type of `x`.
pub fn log_sum_exp(graph: &mut Graph, program: &mut Program, x: &Tensor) -> Result<Tensor> {
    let Some((&len @ 1.., outer)) = x.shape().split_last() else {
        return Err(Error::shape("log_sum_exp", format!("{x:?} has no rows, or empty ones")));
    };
    if !x.dtype().is_float() {
        return Err(Error::dtype("log_sum_exp", format!("it takes floats, not {}", x.dtype())));
    }
    let shares = RowShares::new(graph, x.len() / len, len);
    let y = shares.add_variable(graph, "log_sum_exp", x.dtype(), outer)?;
    let (set, codelet) =
        (graph.add_compute_set("log_sum_exp"), Arc::new(LogSumExp { dtype: x.dtype(), len }));
    shares.add_vertices(graph, set, &codelet, &[x, &y], &[])?;
    program.execute(set);
    Ok(y)
}

struct LogSumExp {
    dtype: DType,
    len: usize,
}

impl Codelet for LogSumExp {
    fn name(&self) -> String {
        format!("LogSumExp<{}>", self.dtype)
    }

    fn fields(&self) -> Vec<Field> {
        vec![Field::input("x", self.dtype), Field::output("y", self.dtype)]
    }

    fn run(&self, fields: &mut Fields, worker: &mut Worker) -> Result<(), Fault> {
        let (x, mut y) = (fields.floats(0)?, fields.floats_mut(1)?);
        for row in 0..x.len() / self.len {
            let values = (0..self.len).map(|column| x.get(row * self.len + column));
            let max = values.clone().fold(f32::NEG_INFINITY, f32::max);
            // The standard library's exp and ln differ from host to host.
            let total: f32 = values.map(|value| math::exp(value - max)).sum();
            y.write(row, &[max + math::ln(total)], worker);
        }
        Ok(())
    }
}

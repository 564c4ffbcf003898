//! The host's ends of streams.

use std::collections::VecDeque;
use std::fmt;

use crate::error::{Error, Result};
use crate::graph::{Direction, Fault, StreamData};
use crate::numeric::{Array, DType, Element};
use crate::threshold::threshold;

type Callback = Box<dyn FnMut(usize, &mut [u8]) -> Result<(), Fault> + Send>;

/// Where an input stream gets its data.
///
/// A buffer is read in row-major order, whatever its shape. Unless the stream is a broadcast, each transfer
/// has one chunk for every replica, in the replicas' order.
pub struct Source(End<Array>);

/// Where an output stream leaves its data.
pub struct Sink(End<usize>);

enum End<B> {
    Circular(B),
    Fixed(B),
    Callback(DType, Callback),
}

impl Source {
    /// Each transfer takes the next chunk. It wraps at the end, and keeps its place between runs.
    pub fn circular(data: &Array) -> Self {
        Self(End::Circular(data.clone()))
    }

    /// Every transfer gets the same data.
    pub fn fixed(data: &Array) -> Self {
        Self(End::Fixed(data.clone()))
    }

    /// Calls `fill(replica, chunk)` for each transfer; on a broadcast stream, once for all, with replica 0.
    pub fn callback<T: Element>(
        mut fill: impl FnMut(usize, &mut [T]) -> Result<(), Fault> + Send + 'static,
    ) -> Self {
        let untyped =
            move |replica, bytes: &mut [u8]| fill(replica, bytemuck::checked::cast_slice_mut(bytes));
        Self(End::Callback(T::DTYPE, Box::new(untyped)))
    }
}

impl Sink {
    /// A buffer of this many transfers, which wraps; see [`Engine::output`](crate::Engine::output).
    pub fn circular(transfers: usize) -> Self {
        Self(End::Circular(transfers))
    }

    /// A buffer that holds the latest transfer.
    pub fn fixed() -> Self {
        Self(End::Fixed(1))
    }

    /// Calls `take(replica, chunk)` for each transfer.
    pub fn callback<T: Element>(
        mut take: impl FnMut(usize, &[T]) -> Result<(), Fault> + Send + 'static,
    ) -> Self {
        let untyped = move |replica, bytes: &mut [u8]| take(replica, bytemuck::checked::cast_slice(bytes));
        Self(End::Callback(T::DTYPE, Box::new(untyped)))
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}

impl fmt::Debug for Sink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sink").finish_non_exhaustive()
    }
}

/// A stream with its host side.
pub(super) struct Connection {
    stream: StreamData,
    /// The whole buffer, or one chunk if there is a callback.
    buffer: Array,
    callback: Option<Callback>,
    /// The transfers that each replica has made.
    made: Vec<usize>,
    /// The chunks of a broadcast callback that some replica has yet to take.
    backlog: VecDeque<Array>,
}

impl StreamData {
    pub(super) fn error(&self, cause: impl Into<String>) -> Error {
        Error::Stream { stream: self.name.clone(), cause: cause.into() }
    }

    fn chunks_per_transfer(&self, replicas: usize) -> usize {
        if self.direction == Direction::Broadcast { 1 } else { replicas }
    }
}

impl Connection {
    pub fn input(stream: &StreamData, replicas: usize, Source(end): Source) -> Result<Self> {
        if stream.direction == Direction::Output {
            return Err(stream.error("it is an output, so it takes a sink"));
        }
        let transfer = stream.len * stream.chunks_per_transfer(replicas);
        match end {
            End::Callback(dtype, fill) => {
                Self::new(stream, replicas, Array::zeros(dtype, &[stream.len])?, Some(fill))
            }
            End::Fixed(data) if data.len() != transfer => Err(stream
                .error(format!("a transfer takes {transfer} elements, but the buffer has {}", data.len()))),
            End::Circular(data) if data.len() < transfer || !data.len().is_multiple_of(transfer) => {
                Err(stream.error(format!(
                    "the buffer's {} elements are not one or more whole transfers of {transfer}",
                    data.len()
                )))
            }
            End::Fixed(data) | End::Circular(data) => Self::new(stream, replicas, data, None),
        }
    }

    pub fn output(stream: &StreamData, replicas: usize, Sink(end): Sink) -> Result<Self> {
        if stream.direction != Direction::Output {
            return Err(stream.error("it is an input, so it takes a source"));
        }
        match end {
            End::Callback(dtype, take) => {
                Self::new(stream, replicas, Array::zeros(dtype, &[stream.len])?, Some(take))
            }
            End::Circular(0) => Err(stream.error("the buffer has no room for a transfer")),
            End::Fixed(transfers) | End::Circular(transfers) => {
                let buffer = Array::zeros(stream.dtype, &[transfers, replicas, stream.len])
                    .map_err(|error| stream.error(format!("its buffer is too large: {error}")))?;
                Self::new(stream, replicas, buffer, None)
            }
        }
    }

    fn new(stream: &StreamData, replicas: usize, buffer: Array, callback: Option<Callback>) -> Result<Self> {
        if buffer.dtype() != stream.dtype {
            return Err(stream.error(format!("it carries {}, not {}", stream.dtype, buffer.dtype())));
        }
        Ok(Self {
            stream: stream.clone(),
            buffer,
            callback,
            made: vec![0; replicas],
            backlog: VecDeque::new(),
        })
    }

    pub fn received(&self) -> Result<Array> {
        if self.stream.direction != Direction::Output || self.callback.is_some() {
            return Err(self.stream.error("it has no output buffer"));
        }
        Ok(self.buffer.clone())
    }

    /// Hands `upload` the replica's next chunk.
    pub fn read(&mut self, replica: usize, upload: impl FnOnce(&[u8])) -> Result<()> {
        if self.callback.is_none() {
            let chunk = self.next_chunk(replica);
            upload(&self.buffer.bytes()[chunk]);
        } else if self.stream.direction == Direction::Broadcast && self.made.len() > 1 {
            let slowest = |made: &[usize]| made.iter().copied().min().unwrap_or(0);
            let oldest = slowest(&self.made);
            if self.made[replica] - oldest == self.backlog.len() {
                self.call(0)?;
                self.backlog.push_back(self.buffer.clone());
            }
            upload(self.backlog[self.made[replica] - oldest].bytes());
            self.made[replica] += 1;
            self.backlog.drain(..slowest(&self.made) - oldest);
        } else {
            self.call(replica)?;
            upload(self.buffer.bytes());
        }
        Ok(())
    }

    /// Lets `download` fill the replica's next chunk.
    pub fn write(&mut self, replica: usize, download: impl FnOnce(&mut [u8])) -> Result<()> {
        let chunk = if self.callback.is_some() { 0..self.stream.bytes() } else { self.next_chunk(replica) };
        self.buffer.fill_bytes(chunk, download);
        self.call(replica)
    }

    fn next_chunk(&mut self, replica: usize) -> std::ops::Range<usize> {
        let (chunks, bytes) = (self.stream.chunks_per_transfer(self.made.len()), self.stream.bytes());
        let transfers = self.buffer.len().checked_div(chunks * self.stream.len).unwrap_or(1);
        threshold!("model_session", self.made[replica] > u16::MAX.into(), replica > u8::MAX.into());
        let start = (self.made[replica] * chunks + replica % chunks) * bytes;
        self.made[replica] = (self.made[replica] + 1) % transfers;
        start..start + bytes
    }

    fn call(&mut self, replica: usize) -> Result<()> {
        let Some(callback) = &mut self.callback else { return Ok(()) };
        let outcome = self.buffer.fill_bytes(0..self.stream.bytes(), |bytes| callback(replica, bytes));
        outcome.map_err(|fault| self.stream.error(fault.to_string()))
    }
}

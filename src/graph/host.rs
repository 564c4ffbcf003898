//! The ways between host and device: streams, and tensors accessed by name.

use cranelift_entity::entity_impl;

use super::{Graph, GraphId, Tensor};
use crate::error::{Error, Result, check_limit};
use crate::numeric::{Array, DType};

pub(super) const MAX_TRANSFER_BYTES: usize = 128 << 20;

/// A stream from the host to the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InputStream(pub(crate) StreamHandle);

/// A stream from the device to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutputStream(pub(crate) StreamHandle);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct StreamHandle {
    pub graph: GraphId,
    pub id: StreamId,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct StreamId(u32);
entity_impl!(StreamId, "stream");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Input,
    /// An input whose every transfer goes to all replicas.
    Broadcast,
    Output,
}

#[derive(Clone, Debug)]
pub(crate) struct StreamData {
    pub name: String,
    pub direction: Direction,
    pub dtype: DType,
    pub len: usize,
    /// Whether its other end is another chip, and not the host.
    pub is_link: bool,
}

impl StreamData {
    pub fn bytes(&self) -> usize {
        self.len * self.dtype.size()
    }
}

impl Graph {
    /// A stream that gives each replica its own `len` elements per transfer, at most 128 MiB.
    pub fn add_input_stream(&mut self, name: &str, dtype: DType, len: usize) -> Result<InputStream> {
        self.add_stream(name, Direction::Input, dtype, len).map(InputStream)
    }

    /// An input stream that gives all replicas the same data.
    pub fn add_broadcast_stream(&mut self, name: &str, dtype: DType, len: usize) -> Result<InputStream> {
        self.add_stream(name, Direction::Broadcast, dtype, len).map(InputStream)
    }

    /// A stream that takes `len` elements per transfer from each replica, at most 128 MiB.
    pub fn add_output_stream(&mut self, name: &str, dtype: DType, len: usize) -> Result<OutputStream> {
        self.add_stream(name, Direction::Output, dtype, len).map(OutputStream)
    }

    /// The receiving end of a link from another chip.
    pub(crate) fn add_link_in(&mut self, name: &str, dtype: DType, len: usize) -> Result<InputStream> {
        self.add_input_stream(name, dtype, len).inspect(|stream| self.streams[stream.0.id].is_link = true)
    }

    pub(crate) fn add_link_out(&mut self, name: &str, dtype: DType, len: usize) -> Result<OutputStream> {
        self.add_output_stream(name, dtype, len).inspect(|stream| self.streams[stream.0.id].is_link = true)
    }

    /// Lets [`Engine::read`](crate::Engine::read) fetch the tensor between runs.
    pub fn add_host_read(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        self.check_tensor(tensor)?;
        self.claim_name("host read", name)?;
        self.host_reads.push((name.into(), tensor.clone()));
        Ok(())
    }

    /// Lets [`Engine::write`](crate::Engine::write) set the tensor between runs.
    pub fn add_host_write(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        self.check_tensor(tensor)?;
        self.claim_name("host write", name)?;
        self.host_writes.push((name.into(), tensor.clone()));
        Ok(())
    }

    fn add_stream(
        &mut self,
        name: &str,
        direction: Direction,
        dtype: DType,
        len: usize,
    ) -> Result<StreamHandle> {
        let bytes = len as u128 * dtype.size() as u128;
        check_limit(bytes, self.transfer_limit, || {
            format!("the size in bytes of a transfer of stream '{name}'")
        })?;
        self.claim_name("stream", name)?;
        let id = self.streams.push(StreamData { name: name.into(), direction, dtype, len, is_link: false });
        Ok(StreamHandle { graph: self.id, id })
    }

    fn claim_name(&mut self, kind: &'static str, name: &str) -> Result<()> {
        if !self.host_names.insert((kind, name.into())) {
            return Err(Error::invalid(format!("{kind} '{name}'"), "the name is already taken"));
        }
        Ok(())
    }
}

/// Refuses an array that is not of this type and shape.
pub(crate) fn check_array(what: &str, dtype: DType, shape: &[usize], array: &Array) -> Result<()> {
    if array.dtype() != dtype {
        return Err(Error::dtype(what, format!("expected {dtype}, but got {}", array.dtype())));
    }
    if array.shape() != shape {
        return Err(Error::shape(what, format!("expected shape {shape:?}, but got {:?}", array.shape())));
    }
    Ok(())
}

//! Plans whatever leaves or enters the chip: streams, host access, predicates and rows for other replicas.

use super::moves::descriptor_bytes;
use super::{Effects, Planner};
use crate::compile::memory::MemoryKind;
use crate::compile::placement::Slot;
use crate::compile::{Action, Cycles, HostTensor, Initial, Span, Transfer};
use crate::error::{Error, Result};
use crate::graph::{Contents, InputStream, OutputStream, Region, StreamHandle, Tensor, VariableId};
use crate::target::{EXCHANGE_BYTES_PER_CYCLE, EXCHANGE_SETUP_CYCLES, TileId};

/// A transfer, with the tile, bytes and descriptor size of each of its moves.
struct Planned {
    transfer: Transfer,
    loads: Vec<(TileId, u64, u64)>,
}

impl Planner<'_> {
    pub(super) fn stream_in(&mut self, InputStream(stream): InputStream, to: &Tensor) -> Result<usize> {
        let name = self.check_stream(stream, to)?;
        self.graph.check_writable(&name, to)?;
        let planned = self.transfer(to.regions()?, to.dtype().size(), true)?;
        let cycles = self.host_cycles(&planned);
        let action = Action::StreamIn { stream: stream.index, upload: planned.transfer };
        Ok(self.finish_step(name, action, cycles, Effects::default().writing(to)?))
    }

    pub(super) fn stream_out(&mut self, from: &Tensor, OutputStream(stream): OutputStream) -> Result<usize> {
        let name = self.check_stream(stream, from)?;
        let planned = self.download(from)?;
        let cycles = self.host_cycles(&planned);
        let action = Action::StreamOut { stream: stream.index, download: planned.transfer };
        Ok(self.finish_step(name, action, cycles, Effects::default().reading(from)?))
    }

    pub(super) fn all_to_all(&mut self, from: &Tensor, to: &Tensor, stride: usize) -> Result<usize> {
        let members = to.shape()[0];
        self.graph.check_writable("collective", to)?;
        let (send, receive) = (self.download(from)?, self.transfer(to.regions()?, to.dtype().size(), true)?);
        let crossing = send.transfer.bytes / members * (members - 1);
        let on_chip = self.charge(&send).max(self.charge(&receive));
        let exchange = on_chip.max(self.graph.target().link_cycles(crossing as u64));
        let action = Action::AllToAll { send: send.transfer, receive: receive.transfer, members, stride };
        let name = format!("collective into {}", self.graph.name_of(to));
        let effects = Effects::default().reading(from)?.writing(to)?;
        Ok(self.finish_step(name, action, Cycles { exchange, ..Cycles::ONE_SYNC }, effects))
    }

    /// Every tile has to learn a predicate, which takes one exchange.
    pub(super) fn test(&mut self, predicate: &Tensor) -> Result<usize> {
        let planned = self.download(predicate)?;
        let cycles = Cycles { exchange: self.charge(&planned), ..Cycles::ONE_SYNC };
        let name = format!("test {}", self.graph.name_of(predicate));
        Ok(self.finish_step(
            name,
            Action::Test(planned.transfer),
            cycles,
            Effects::default().reading(predicate)?,
        ))
    }

    /// Plans what the host does between runs, which needs no code on the tiles.
    pub(super) fn host_access(&mut self) -> Result<()> {
        let graph = self.graph;
        let described = |tensor: &Tensor, planned: Planned| HostTensor {
            dtype: tensor.dtype(),
            shape: tensor.shape().to_vec(),
            transfer: planned.transfer,
        };
        for (name, tensor) in &graph.host_reads {
            let planned = self.download(tensor)?;
            self.plan.host_reads.insert(name.clone(), described(tensor, planned));
        }
        for (name, tensor) in &graph.host_writes {
            graph.check_writable(&format!("host write {name}"), tensor)?;
            let planned = self.transfer(tensor.regions()?, tensor.dtype().size(), true)?;
            self.plan.host_writes.insert(name.clone(), described(tensor, planned));
        }
        for (index, variable) in graph.variables.iter().enumerate().filter(|(_, variable)| variable.len > 0) {
            let whole = || vec![(VariableId(index as u32), Region::run(0, 0, variable.len))];
            let (values, regions) = match &variable.contents {
                Contents::Unset => continue,
                Contents::ReplicaIndex => (None, whole()),
                Contents::Values { values, view, .. } => {
                    (Some(values.clone()), view.as_ref().map_or_else(|| Ok(whole()), Tensor::regions)?)
                }
            };
            let upload = self.transfer(regions, variable.dtype.size(), true)?.transfer;
            self.plan.initials.push(Initial { values, upload });
        }
        Ok(())
    }

    /// Gives the step's name.
    fn check_stream(&self, handle: StreamHandle, tensor: &Tensor) -> Result<String> {
        self.graph.check_owner(handle.graph, "stream")?;
        let stream = &self.graph.streams[handle.index];
        if (stream.dtype, stream.len) != (tensor.dtype(), tensor.len()) {
            let cause =
                format!("a transfer is {} of {}, but the tensor is {tensor:?}", stream.len, stream.dtype);
            return Err(Error::Stream { stream: stream.name.clone(), cause });
        }
        Ok(format!("stream {}", stream.name))
    }

    fn download(&mut self, tensor: &Tensor) -> Result<Planned> {
        self.graph.check_tensor(tensor)?;
        self.transfer(tensor.regions()?, tensor.dtype().size(), false)
    }

    /// Moves between regions of variables (`here`) and a flat buffer (`there`).
    fn transfer(&mut self, regions: Vec<(VariableId, Region)>, size: usize, upload: bool) -> Result<Planned> {
        let mut parts = Vec::new();
        for (variable, region) in regions {
            self.plan.placement.cut(variable, region, |block, part| parts.push((block, part)));
            self.check_budget(size_of_val(&parts[..]))?;
        }
        let start = if upload { self.plan.code.uploads.len() } else { self.plan.code.downloads.len() };
        let moves = Span { start: start as u32, end: (start + parts.len()) as u32 };
        let mut planned = Planned { transfer: Transfer { moves, bytes: 0 }, loads: Vec::new() };
        for (block, part) in parts {
            let bytes = part.len() * size;
            let pattern = self.pattern(if upload { part } else { part.swapped() }, size);
            let code = &mut self.plan.code;
            match upload {
                true => code.uploads.push(pattern.between(pattern.from, Slot { block, offset: pattern.to })),
                false => {
                    code.downloads.push(pattern.between(Slot { block, offset: pattern.from }, pattern.to))
                }
            }
            planned.transfer.bytes += bytes;
            planned.loads.push((
                self.plan.placement.tile(block),
                bytes as u64,
                descriptor_bytes(pattern.strides),
            ));
        }
        Ok(planned)
    }

    /// Stores a transfer's descriptors on its tiles, and gives the cycles that its busiest tile needs.
    fn charge(&mut self, planned: &Planned) -> u64 {
        for &(tile, _, descriptor) in &planned.loads {
            self.add_code(tile, MemoryKind::ExchangeDescriptors, descriptor);
        }
        let busiest =
            crate::compile::cost::busiest(planned.loads.iter().map(|load| (load.0, load.1)).collect());
        EXCHANGE_SETUP_CYCLES + busiest.div_ceil(EXCHANGE_BYTES_PER_CYCLE)
    }

    fn host_cycles(&mut self, planned: &Planned) -> Cycles {
        let host = self.charge(planned).max(self.graph.target().host_cycles(planned.transfer.bytes as u64));
        Cycles { host, ..Cycles::ONE_SYNC }
    }
}

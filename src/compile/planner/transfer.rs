//! Plans whatever leaves or enters the chip: streams, host access, predicates and rows for other replicas.

use super::moves::descriptor_bytes;
use super::{Effects, Planner};
use crate::compile::ids::{BlockId, DownloadId, StepId, StrideId, UploadId};
use crate::compile::memory::MemoryKind;
use crate::compile::placement::Slot;
use crate::compile::{Action, Cycles, HostTensor, Initial, Span, Transfer};
use crate::error::{Error, Result};
use crate::graph::{Contents, InputStream, OutputStream, Region, StreamHandle, Tensor, VariableId};
use crate::target::{EXCHANGE_BYTES_PER_CYCLE, EXCHANGE_SETUP_CYCLES, TileId};

/// A transfer, with what each of its moves asks of its tile.
struct Planned<I> {
    transfer: Transfer<I>,
    loads: Vec<Load>,
}

struct Load {
    tile: TileId,
    bytes: u64,
    descriptor_bytes: u64,
}

impl<I> Planned<I> {
    fn new(moves: Span<I>, loads: Vec<Load>) -> Self {
        Self {
            transfer: Transfer { moves, bytes: loads.iter().map(|load| load.bytes as usize).sum() },
            loads,
        }
    }

    fn for_host(self, tensor: &Tensor) -> HostTensor<I> {
        HostTensor { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), transfer: self.transfer }
    }
}

impl Planner<'_> {
    pub(super) fn stream_in(&mut self, InputStream(stream): InputStream, to: &Tensor) -> Result<StepId> {
        let name = self.check_stream(stream, to)?;
        self.graph.check_writable(&name, to)?;
        let planned = self.upload(to.regions()?, to.dtype().size())?;
        let cycles = self.stream_cycles(stream, &planned);
        let action = Action::StreamIn { stream: stream.id, upload: planned.transfer };
        Ok(self.finish_step(name, action, cycles, Effects::default().writing(to)?))
    }

    pub(super) fn stream_out(&mut self, from: &Tensor, OutputStream(stream): OutputStream) -> Result<StepId> {
        let name = self.check_stream(stream, from)?;
        let planned = self.download(from)?;
        let cycles = self.stream_cycles(stream, &planned);
        let action = Action::StreamOut { stream: stream.id, download: planned.transfer };
        Ok(self.finish_step(name, action, cycles, Effects::default().reading(from)?))
    }

    pub(super) fn all_to_all(&mut self, from: &Tensor, to: &Tensor, stride: usize) -> Result<StepId> {
        let members = to.shape()[0];
        self.graph.check_writable("collective", to)?;
        let (send, receive) = (self.download(from)?, self.upload(to.regions()?, to.dtype().size())?);
        let crossing = send.transfer.bytes / members * (members - 1);
        let on_chip = self.charge(&send).max(self.charge(&receive));
        let exchange = on_chip.max(self.graph.target().link_cycles(crossing as u64));
        let action = Action::AllToAll { send: send.transfer, receive: receive.transfer, members, stride };
        let name = format!("collective into {}", self.graph.name_of(to));
        let effects = Effects::default().reading(from)?.writing(to)?;
        Ok(self.finish_step(name, action, Cycles { exchange, ..Cycles::ONE_SYNC }, effects))
    }

    /// Every tile has to learn a predicate, which takes one exchange.
    pub(super) fn test(&mut self, predicate: &Tensor) -> Result<StepId> {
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

        for (name, tensor) in &graph.host_reads {
            let planned = self.download(tensor)?;
            self.plan.host_reads.insert(name.clone(), planned.for_host(tensor));
        }
        for (name, tensor) in &graph.host_writes {
            graph.check_writable(&format!("host write {name}"), tensor)?;
            let planned = self.upload(tensor.regions()?, tensor.dtype().size())?;
            self.plan.host_writes.insert(name.clone(), planned.for_host(tensor));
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
            let upload = self.upload(regions, variable.dtype.size())?.transfer;
            self.plan.initials.push(Initial { values, upload });
        }
        Ok(())
    }

    /// Gives the step's name.
    fn check_stream(&self, handle: StreamHandle, tensor: &Tensor) -> Result<String> {
        self.graph.check_owner(handle.graph, "stream")?;
        let stream = &self.graph.streams[handle.id];
        if (stream.dtype, stream.len) != (tensor.dtype(), tensor.len()) {
            let cause =
                format!("a transfer is {} of {}, but the tensor is {tensor:?}", stream.len, stream.dtype);
            return Err(Error::Stream { stream: stream.name.clone(), cause });
        }
        Ok(if stream.is_link { stream.name.clone() } else { format!("stream {}", stream.name) })
    }

    /// Moves from a flat buffer (`there`) to regions of variables (`here`).
    fn upload(&mut self, regions: Vec<(VariableId, Region)>, size: usize) -> Result<Planned<UploadId>> {
        let (start, mut loads) = (self.plan.code.uploads.next_key(), Vec::new());
        for (block, part) in self.by_block(regions)? {
            let (bytes, pattern) = (part.len() * size, self.pattern(part, size));
            self.plan.code.uploads.push(pattern.between(pattern.from, Slot { block, offset: pattern.to }));
            loads.push(self.load(block, bytes, pattern.strides));
        }
        Ok(Planned::new(Span::since(start, &self.plan.code.uploads), loads))
    }

    fn download(&mut self, tensor: &Tensor) -> Result<Planned<DownloadId>> {
        self.graph.check_tensor(tensor)?;
        let (start, size, mut loads) =
            (self.plan.code.downloads.next_key(), tensor.dtype().size(), Vec::new());
        for (block, part) in self.by_block(tensor.regions()?)? {
            let (bytes, pattern) = (part.len() * size, self.pattern(part.swapped(), size));
            self.plan.code.downloads.push(pattern.between(Slot { block, offset: pattern.from }, pattern.to));
            loads.push(self.load(block, bytes, pattern.strides));
        }
        Ok(Planned::new(Span::since(start, &self.plan.code.downloads), loads))
    }

    fn by_block(&self, regions: Vec<(VariableId, Region)>) -> Result<Vec<(BlockId, Region)>> {
        let mut parts = Vec::new();
        for (variable, region) in regions {
            self.plan.placement.cut(variable, region, |block, part| parts.push((block, part)));
            self.check_budget(size_of_val(&parts[..]))?;
        }
        Ok(parts)
    }

    fn load(&self, block: BlockId, bytes: usize, strides: Span<StrideId>) -> Load {
        Load {
            tile: self.plan.placement.tile(block),
            bytes: bytes as u64,
            descriptor_bytes: descriptor_bytes(strides),
        }
    }

    /// Stores a transfer's descriptors on its tiles, and gives the cycles that its busiest tile needs.
    fn charge<I>(&mut self, planned: &Planned<I>) -> u64 {
        for load in &planned.loads {
            self.add_code(load.tile, MemoryKind::ExchangeDescriptors, load.descriptor_bytes);
        }
        let busiest =
            crate::compile::cost::busiest(planned.loads.iter().map(|load| (load.tile, load.bytes)).collect());
        EXCHANGE_SETUP_CYCLES + busiest.div_ceil(EXCHANGE_BYTES_PER_CYCLE)
    }

    fn stream_cycles<I>(&mut self, stream: StreamHandle, planned: &Planned<I>) -> Cycles {
        if self.graph.streams[stream.id].is_link {
            let exchange =
                self.charge(planned).max(self.graph.target().link_cycles(planned.transfer.bytes as u64));
            return Cycles { exchange, ..Cycles::ONE_SYNC };
        }
        let host = self.charge(planned).max(self.graph.target().host_cycles(planned.transfer.bytes as u64));
        Cycles { host, ..Cycles::ONE_SYNC }
    }
}

//! The host's handle on a simulated device.

use std::fmt;

use cranelift_entity::{EntityRef, PrimaryMap};

use super::control::{Cursor, Outcome};
use super::itinerary::Itinerary;
use super::replica::{Machine, Replica};
use super::runs::{Run, Runs};
use super::streams::Connection;
use super::{EngineOptions, Profile, Sink, Source};
use crate::compile::ids::StepId;
use crate::compile::{Action, Cycles, Executable};
use crate::error::{Error, Result, check_limit};
use crate::graph::{StreamId, check_array};
use crate::numeric::{Array, Simd};

const MAX_THREADS: usize = 1024;

/// A device with an executable loaded. Its memory, generators and streams last from run to run.
///
/// A run that fails leaves the memory as it was at that step, and the engine can be used again.
pub struct Engine {
    machine: Machine,
    replicas: Vec<Replica>,
    cursors: Vec<Cursor>,
    /// The collective at which each replica waits.
    waiting: Vec<Option<StepId>>,
    connections: PrimaryMap<StreamId, Option<Connection>>,
    /// What is on the links between chips during a collective.
    links: Vec<u8>,
    /// How often each program has run, the first of those runs, and the cycles of them all.
    program_runs: Vec<u64>,
    runs: Runs,
    elapsed: u64,
}

impl Engine {
    /// Loads an executable.
    pub fn new(executable: &Executable) -> Result<Self> {
        Self::with_options(executable, EngineOptions::default())
    }

    /// [`Engine::new`] with options.
    pub fn with_options(executable: &Executable, options: EngineOptions) -> Result<Self> {
        let image = &executable.0;
        image.memory.check_fit()?;
        check_limit(options.threads as u128, MAX_THREADS, || "the thread count".into())?;
        let pool = (options.threads > 1)
            .then(|| rayon::ThreadPoolBuilder::new().num_threads(options.threads).build())
            .transpose()
            .map_err(|cause| Error::invalid(format!("{} threads", options.threads), cause.to_string()))?;
        let simd = Simd::new(options.portable);
        let machine =
            Machine { image: image.clone(), itinerary: Itinerary::new(image).into(), options, simd, pool };
        Ok(Self {
            replicas: (0..image.replicas)
                .map(|index| Replica::new(&machine, index))
                .collect::<Result<_>>()?,
            cursors: (0..image.replicas).map(|_| Cursor::default()).collect(),
            waiting: vec![None; image.replicas],
            connections: image.streams.iter().map(|_| None).collect(),
            links: Vec::new(),
            program_runs: vec![0; image.code.entries.len()],
            runs: Runs::default(),
            elapsed: 0,
            machine,
        })
    }

    /// Seeds every worker's generator again, alike on all replicas.
    pub fn set_seed(&mut self, seed: u64) {
        self.replicas.iter_mut().for_each(|replica| replica.seed(seed, self.machine.image.target.tiles()));
    }

    /// Connects an input stream, replacing any earlier source.
    pub fn connect_input(&mut self, stream: &str, source: Source) -> Result<()> {
        let id = self.stream_id(stream)?;
        let stream = &self.machine.image.streams[id];
        self.connections[id] = Some(Connection::input(stream, self.replicas.len(), source)?);
        Ok(())
    }

    /// Connects an output stream, replacing any earlier sink.
    pub fn connect_output(&mut self, stream: &str, sink: Sink) -> Result<()> {
        let id = self.stream_id(stream)?;
        let stream = &self.machine.image.streams[id];
        self.connections[id] = Some(Connection::output(stream, self.replicas.len(), sink)?);
        Ok(())
    }

    /// The buffer of an output stream, as `[transfers, replicas, elements]`. It starts as zeros.
    pub fn output(&self, stream: &str) -> Result<Array> {
        let id = self.stream_id(stream)?;
        self.connections[id].as_ref().ok_or_else(|| self.unconnected(id))?.received()
    }

    /// Sets a tensor that was declared with [`Graph::add_host_write`](crate::Graph::add_host_write), on every
    /// replica.
    pub fn write(&mut self, name: &str, values: &Array) -> Result<()> {
        (0..self.replicas.len()).try_for_each(|replica| self.write_replica(replica, name, values))
    }

    /// [`Engine::write`] on one replica.
    pub fn write_replica(&mut self, replica: usize, name: &str, values: &Array) -> Result<()> {
        let tensor = self.machine.image.host_writes.get(name).ok_or_else(|| unknown("host write", name))?;
        check_array(&format!("host write '{name}'"), tensor.dtype, &tensor.shape, values)?;
        let replica = self.replicas.get_mut(replica).ok_or_else(|| unknown("replica", replica))?;
        replica.memory.upload(tensor.transfer, values.bytes());
        Ok(())
    }

    /// Fetches a tensor that was declared with [`Graph::add_host_read`](crate::Graph::add_host_read), from
    /// replica 0.
    pub fn read(&mut self, name: &str) -> Result<Array> {
        self.read_replica(0, name)
    }

    /// [`Engine::read`] from any replica.
    pub fn read_replica(&mut self, replica: usize, name: &str) -> Result<Array> {
        let tensor = self.machine.image.host_reads.get(name).ok_or_else(|| unknown("host read", name))?;
        let replica = self.replicas.get_mut(replica).ok_or_else(|| unknown("replica", replica))?;
        let mut values = Array::zeros(tensor.dtype, &tensor.shape)?;
        values.fill_bytes(0..tensor.transfer.bytes, |bytes| replica.memory.download(tensor.transfer, bytes));
        Ok(values)
    }

    /// Runs the program with this index on all replicas. Every stream that it may use must be connected.
    pub fn run(&mut self, program: usize) -> Result<()> {
        let image = &self.machine.image;
        let &entry = image.code.entries.get(program).ok_or_else(|| unknown("program", program))?;
        if let Some(&stream) = image.program_streams[program].iter().find(|&&s| self.connections[s].is_none())
        {
            return Err(self.unconnected(stream));
        }
        if self.machine.options.poison {
            super::replica::poison_staging();
        }
        self.cursors.iter_mut().for_each(|cursor| cursor.start(entry, self.machine.options.round_limit));
        self.waiting.fill(None);
        self.replicas.iter_mut().for_each(|replica| replica.cycles = Cycles::default());
        self.program_runs[program] += 1;
        self.run_replicas()?;
        let (start, cycles) = (self.elapsed, self.last_cycles().total());
        self.runs.note(|| Run {
            chip: 0,
            program,
            start,
            cycles,
            label: format!("program {program}"),
            stage: None,
            receives: false,
        });
        self.elapsed = start.saturating_add(cycles);
        Ok(())
    }

    fn run_replicas(&mut self) -> Result<()> {
        loop {
            for replica in 0..self.replicas.len() {
                if self.waiting[replica].is_none() {
                    self.waiting[replica] = self.advance(replica)?;
                }
            }
            let Some(first) = self.waiting.iter().position(Option::is_some) else { return Ok(()) };
            let met = (first..self.replicas.len()).filter(|&replica| self.meet(replica)).count();
            if met == 0 {
                return Err(self.divergence(first));
            }
        }
    }

    /// Memory, and the cycles of all runs so far. Where replicas differ, the busiest counts for each step.
    pub fn profile(&self) -> Profile {
        let busiest = |step| self.replicas.iter().map(|replica| replica.runs[step]).max().unwrap_or(0);
        Profile::measured(
            &Executable(self.machine.image.clone()),
            &self.program_runs,
            self.runs.clone(),
            busiest,
        )
    }

    /// What the last run took on its busiest replica.
    pub(crate) fn last_cycles(&self) -> Cycles {
        self.replicas.iter().map(|replica| replica.cycles).max_by_key(Cycles::total).unwrap_or_default()
    }

    /// Runs one replica to its next collective, or to the end.
    fn advance(&mut self, index: usize) -> Result<Option<StepId>> {
        let Self { machine, connections, .. } = self;
        let (replica, cursor, code) =
            (&mut self.replicas[index], &mut self.cursors[index], &machine.image.code);
        loop {
            let mut waiting = cursor.advance(code, |id| match machine.wakes_threads(id) {
                true => Ok(Outcome::Waits),
                false => replica.run_on_chip(machine, id, false),
            })?;
            // Handing each step to the threads and back would wake one of them twice. So they keep the program until it
            // needs the host, whose callbacks stay on the caller's thread.
            if let Some(first) = waiting.filter(|&id| machine.wakes_threads(id)) {
                waiting = machine.among_threads(|| {
                    replica.run_on_chip(machine, first, true)?;
                    cursor.advance(code, |id| replica.run_on_chip(machine, id, true))
                })?;
            }
            let Some(id) = waiting else { return Ok(None) };
            replica.begin(machine, id);
            let connected = "`run` checked the streams";
            match code.steps[id].action {
                Action::StreamIn { stream, upload } => {
                    let connection = connections[stream].as_mut().expect(connected);
                    connection.read(index, |bytes| replica.memory.upload(upload, bytes))?;
                }
                Action::StreamOut { stream, download } => {
                    let connection = connections[stream].as_mut().expect(connected);
                    connection.write(index, |bytes| replica.memory.download(download, bytes))?;
                }
                _ => return Ok(Some(id)),
            }
        }
    }

    /// The replicas that must join the collective at which this one waits.
    fn group(&self, replica: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        let (members, stride) =
            match self.waiting[replica].map(|step| self.machine.image.code.steps[step].action) {
                Some(Action::AllToAll { members, stride, .. }) => (members, stride),
                _ => (1, 1),
            };
        let first = replica - replica / stride % members * stride;
        (0..members).map(move |member| first + member * stride)
    }

    /// Carries out the collective at which a replica waits, if all of its group are there.
    fn meet(&mut self, replica: usize) -> bool {
        let (group, step) = (self.group(replica), self.waiting[replica]);
        let Some(Action::AllToAll { send, receive, members, .. }) =
            step.map(|s| self.machine.image.code.steps[s].action)
        else {
            return false;
        };
        if group.clone().any(|member| self.waiting[member] != step) {
            return false;
        }
        let (bytes, row) = (send.bytes, send.bytes / members);
        self.links.resize(bytes * (members + 1), 0);
        let (sent, arriving) = self.links.split_at_mut(bytes * members);
        for (rank, member) in group.clone().enumerate() {
            self.replicas[member].memory.download(send, &mut sent[rank * bytes..][..bytes]);
        }
        for (rank, member) in group.enumerate() {
            for sender in 0..members {
                arriving[sender * row..][..row].copy_from_slice(&sent[sender * bytes + rank * row..][..row]);
            }
            self.replicas[member].memory.upload(receive, arriving);
            self.waiting[member] = None;
        }
        true
    }

    fn divergence(&self, replica: usize) -> Error {
        let state = |replica: usize| match self.waiting[replica] {
            Some(step) => format!(
                "replica {replica} waits at step {}, '{}'",
                step.index(),
                self.machine.image.code.steps[step].name
            ),
            None => format!("replica {replica} has finished"),
        };
        let absent = self.group(replica).find(|&member| self.waiting[member] != self.waiting[replica]);
        Error::Divergence { cause: format!("{}, but {}", state(replica), state(absent.unwrap_or(replica))) }
    }

    fn stream_id(&self, name: &str) -> Result<StreamId> {
        self.machine.image.stream_names.get(name).copied().ok_or_else(|| unknown("stream", name))
    }

    fn unconnected(&self, stream: StreamId) -> Error {
        self.machine.image.streams[stream].error("it is not connected")
    }
}

fn unknown(kind: &'static str, name: impl ToString) -> Error {
    Error::Unknown { kind, name: name.to_string() }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("target", &self.machine.image.target).finish_non_exhaustive()
    }
}

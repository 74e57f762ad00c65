//! Joining a job and leaving it.

use crate::background::Background;
use crate::in_process::InProcess;
use crate::ticker::Ticker;
use crate::transport::{MemoryTransport, ShmTransport, TcpTransport, Transport};
use crate::{Comm, Error, ErrorKind, Result, block_on};
use futures_util::future::BoxFuture;
use mpi_core::{Bootstrap, Node};
use mpi_launch::{Membership, TRANSPORT_VARIABLE, TransportChoice};
use std::fmt;
use std::sync::Arc;
use tokio::task::JoinHandle;

/// One rank's membership of a job, for a program that has its own `main`.
///
/// ```
/// use async_mpi::{Universe, block_on, op};
///
/// let universe = block_on(Universe::init())?;
/// let world = universe.world();
/// assert_eq!(block_on(world.all_reduce(1, op::sum))?, world.size());
/// block_on(universe.finalize())?;
/// # Ok::<(), async_mpi::Error>(())
/// ```
///
/// Dropping it without [`finalize`](Self::finalize) never waits. To the other ranks that is a
/// failure, and messages that had not left yet are lost.
pub struct Universe {
    // In the order of dropping.
    node: Node,
    engine_task: EngineTask,
    background: Arc<Background>,
}

/// The engine's share of the background thread, which holds its listeners.
struct EngineTask(JoinHandle<()>);

impl Drop for EngineTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Universe {
    /// Joins the job that this process was launched into, and finishes when all ranks have. With no
    /// launcher, it is a world of one. A process can join a launched job only once, so dropping this future
    /// is like dropping the `Universe`.
    pub async fn init() -> Result<Self> {
        Self::builder().init().await
    }

    /// Starts to choose transports.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A whole job of `ranks` inside this process, in rank order.
    ///
    /// Up to 8 ranks talk through shared memory, as processes do. More would take too many descriptors, and use
    /// a [`MemoryTransport`]; to spawn, they need another from [`local_with`](Self::local_with).
    pub fn local(ranks: usize) -> Result<Vec<Self>> {
        let memory = MemoryTransport::default();
        Self::local_with(ranks, |_| match ranks {
            ..=8 => Self::builder().transport(ShmTransport::default()),
            _ => Self::builder().transport(memory.clone()),
        })
    }

    /// Like [`local`](Self::local), with the transports that `builder` gives for each rank.
    pub fn local_with(ranks: usize, builder: impl FnMut(usize) -> Builder) -> Result<Vec<Self>> {
        Self::local_on_cores(ranks, std::thread::available_parallelism().map_or(1, usize::from), builder)
    }

    /// Like [`local_with`](Self::local_with), with ranks that wait and choose algorithms as if they had
    /// `cores` cores between them. It is for tests and measurements.
    pub fn local_on_cores(
        ranks: usize,
        cores: usize,
        mut builder: impl FnMut(usize) -> Builder,
    ) -> Result<Vec<Self>> {
        if ranks == 0 {
            return Err(Error::new(ErrorKind::InvalidArgument, "a job needs at least one rank"));
        }
        let background = Arc::new(Background::start()?);
        let joining = InProcess::job_of(ranks, cores)?
            .into_iter()
            .enumerate()
            .map(|(rank, bootstrap)| Self::join(background.clone(), bootstrap, builder(rank)));
        let joining = futures_util::stream::FuturesUnordered::from_iter(joining);
        // On a thread of its own, since the caller may be inside `block_on` or a tokio task.
        let joined = std::thread::scope(|scope| {
            scope.spawn(|| block_on(futures_util::TryStreamExt::try_collect(joining))).join()
        });
        let mut universes: Vec<Self> = joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        universes.sort_by_key(|universe| universe.world().rank());
        Ok(universes)
    }

    pub(crate) async fn join(
        background: Arc<Background>,
        bootstrap: Arc<dyn Bootstrap>,
        mut builder: Builder,
    ) -> Result<Self> {
        let host = builder.host.take().map_or_else(mpi_shm::place, String::into_bytes);
        let transports = builder.into_transports()?;
        let start = async move {
            let (node, engine) = Node::start(bootstrap, transports, &host, Ticker::default()).await?;
            Ok((node, EngineTask(tokio::spawn(engine))))
        };
        let (node, engine_task) = background.run(start).await?;
        let universe = Self { node, engine_task, background };
        universe.node.meet_parent().await.map(|()| universe)
    }

    /// The communicator of all ranks.
    pub fn world(&self) -> Comm {
        self.node.world()
    }

    /// Delivers every message that this rank has sent, and leaves the job.
    ///
    /// It is no barrier: it waits for the other ranks' background threads, not for their code.
    /// Operations that are still waiting then fail. Messages that this rank has not received are reported on stderr.
    /// It returns an error if it finds that the ranks
    /// disagreed about a collective. Dropping this future is dropping the `Universe`.
    pub async fn finalize(self) -> Result<()> {
        let Self { node, mut engine_task, background } = self;
        let me = node.world().rank();
        for messages in node.finalize().await? {
            let warning = format!(
                "async-mpi: rank {me} never received, from rank {}: {messages}\n",
                messages.from.rank()
            );
            let _ = std::io::Write::write_all(&mut std::io::stderr(), warning.as_bytes());
        }
        engine_task.0.abort();
        let _ = (&mut engine_task.0).await;
        if let Some(background) = Arc::into_inner(background) {
            background.stop().await;
        }
        Ok(())
    }
}

impl fmt::Debug for Universe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Universe").field(&self.world()).finish()
    }
}

/// A choice of transports for a [`Universe`].
#[derive(Default)]
#[must_use]
pub struct Builder {
    pub(crate) transports: Vec<Box<dyn Transport>>,
    pub(crate) host: Option<String>,
    pub(crate) tcp: TcpTransport,
}

impl Builder {
    /// Adds a transport. A rank calls each peer on the first of its transports that reaches it.
    ///
    /// If none is added, a rank has shared memory and then TCP, or the one that
    /// `ASYNC_MPI_TRANSPORT` names.
    pub fn transport(mut self, transport: impl Transport) -> Self {
        self.transports.push(Box::new(transport));
        self
    }

    /// Names this rank's host, for [`Comm::split_by_host`] and for collectives, which send as little as
    /// they can between hosts. By default ranks are on one host if they can share memory.
    pub fn host(self, name: impl Into<String>) -> Self {
        Self { host: Some(name.into()), ..self }
    }

    /// As [`TcpTransport::interface`], for the TCP that a rank has if no transport is added.
    pub fn interface(self, interfaces: impl Into<String>) -> Self {
        Self { tcp: self.tcp.interface(interfaces), ..self }
    }

    /// As [`TcpTransport::ports`], for the TCP that a rank has if no transport is added.
    pub fn ports(self, ports: std::ops::RangeInclusive<u16>) -> Self {
        Self { tcp: self.tcp.ports(ports), ..self }
    }

    /// Like [`Universe::init`], with these choices.
    pub async fn init(self) -> Result<Universe> {
        self.find_and_join().await
    }

    /// Boxed, so that it is compiled here and not in each program.
    fn find_and_join(self) -> BoxFuture<'static, Result<Universe>> {
        Box::pin(async move {
            let background = Background::start()?;
            let membership = Membership::find(None, mpi_shm::place(), self.tcp.network().clone());
            let bootstrap = match background.run(membership).await? {
                Some(membership) => membership.bootstrap,
                None => InProcess::job_of(1, 1)?.remove(0),
            };
            Universe::join(background.into(), bootstrap, self).await
        })
    }

    pub(crate) fn into_transports(mut self) -> Result<Vec<Box<dyn Transport>>> {
        if !self.transports.is_empty() {
            return Ok(self.transports);
        }
        let named = std::env::var(TRANSPORT_VARIABLE).ok().filter(|name| !name.is_empty());
        let choice = named.map_or(Ok(TransportChoice::Auto), |name| name.parse());
        let tcp = std::mem::take(&mut self.tcp);
        let builder = match choice
            .map_err(|cause| Error::new(ErrorKind::Launch, format!("{TRANSPORT_VARIABLE}: {cause}")))?
        {
            TransportChoice::Auto => self.transport(ShmTransport::default()).transport(tcp),
            TransportChoice::Shm => self.transport(ShmTransport::default()),
            TransportChoice::Tcp => self.transport(tcp),
        };
        Ok(builder.transports)
    }
}

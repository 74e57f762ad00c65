//! A client of PMI-1, which `srun --mpi=pmi2` and MPICH's `mpiexec` both serve.
//!
//! Slurm takes each request with one read of at most 1024 bytes, so each is one short write that waits for
//! its reply. The two servers escape values differently, so values are hexadecimal.

use super::member::Member;
use super::protocol::{Entrant, Pass};
use mpi_tcp::{Dialer, Listener, Network};
use std::io;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

/// Values are cut into pieces of this many characters.
const PIECE: usize = 512;
const MOST_PIECES: usize = 64;
const LONGEST_REPLY: u64 = 4096;
const REPLY_TIME: Duration = Duration::from_secs(30);
const INVITATION_KEY: &str = "async-mpi";

/// The secret and the hub's address, or why there is no hub.
type Invitation = Result<(bytes::Bytes, bytes::Bytes), String>;

/// `reach` is where the hub may listen, and whether all ranks are known to be on this host.
pub(super) async fn join(
    socket: std::os::unix::net::UnixStream,
    me: Entrant,
    reach: (&Network, bool),
    patience: Duration,
) -> Result<Member, String> {
    let failed = |cause: io::Error| format!("PMI: {cause}");
    let mut pmi = Pmi::start(crate::wire::asynchronous(socket).map_err(failed)?).await.map_err(failed)?;
    let mut listener = None;
    if me.rank == 0 {
        let invitation: Invitation =
            invite(reach, &mut listener).map_err(|cause| format!("rank 0 cannot listen: {cause}"));
        let encoded = rmp_serde::to_vec(&invitation).expect("plain data encodes");
        pmi.put(INVITATION_KEY, &encoded).await.map_err(failed)?;
    }
    pmi.barrier(patience).await.map_err(failed)?;
    let invitation = rmp_serde::from_slice::<Invitation>(&pmi.get(INVITATION_KEY).await.map_err(failed)?);
    let (secret, address) = invitation.map_err(|cause| format!("rank 0's address is damaged: {cause}"))??;
    let pass = Pass::new(&secret, 0, me.rank)?;
    let mut member = if let Some(listener) = listener {
        Member::host(listener, pass, me, patience).await?
    } else {
        let hub =
            Dialer::new(pass.credentials.clone()).call(pass.credentials.me.with_rank(0), &address).await;
        Member::visit(hub.map_err(|cause| format!("rank 0 cannot be reached: {cause}"))?, pass, me).await?
    };
    member.pmi = Some(pmi).into();
    Ok(member)
}

fn invite(
    (network, on_one_host): (&Network, bool),
    listener: &mut Option<Listener>,
) -> io::Result<(bytes::Bytes, bytes::Bytes)> {
    let mut secret = vec![0; 32];
    getrandom::fill(&mut secret)?;
    Ok((secret.into(), listener.insert(network.listen(!on_one_host, 0)?).address().into()))
}

pub(super) struct Pmi {
    socket: BufReader<UnixStream>,
    store: String,
}

impl Pmi {
    pub async fn start(socket: UnixStream) -> io::Result<Self> {
        let mut pmi = Self { socket: BufReader::new(socket), store: String::new() };
        pmi.ask("init pmi_version=1 pmi_subversion=1", "response_to_init", REPLY_TIME).await?;
        pmi.store = pmi.ask("get_my_kvsname", "my_kvsname", REPLY_TIME).await?.needed("kvsname")?.into();
        Ok(pmi)
    }

    /// Others can get the value after the next barrier.
    pub async fn put(&mut self, key: &str, value: &[u8]) -> io::Result<()> {
        // The mark tells the last piece, and keeps it from being empty.
        let text = hex::encode(value) + "z";
        for (number, start) in (0..text.len()).step_by(PIECE).enumerate() {
            let piece = &text[start..text.len().min(start + PIECE)];
            let request = format!("put kvsname={} key={key}-{number} value={piece}", self.store);
            self.ask(&request, "put_result", REPLY_TIME).await?;
        }
        Ok(())
    }

    pub async fn get(&mut self, key: &str) -> io::Result<Vec<u8>> {
        let mut text = String::new();
        for number in 0..MOST_PIECES {
            let request = format!("get kvsname={} key={key}-{number}", self.store);
            text += self.ask(&request, "get_result", REPLY_TIME).await?.needed("value")?;
            if let Some(digits) = text.strip_suffix('z') {
                return hex::decode(digits).map_err(io::Error::other);
            }
        }
        Err(io::Error::other(format!("the value of {key} has no end")))
    }

    pub async fn barrier(&mut self, patience: Duration) -> io::Result<()> {
        match self.ask("barrier_in", "barrier_out", patience).await {
            Err(cause) if cause.kind() == io::ErrorKind::TimedOut => {
                Err(io::Error::other(format!("some ranks did not join within {} s", patience.as_secs())))
            }
            outcome => outcome.map(drop),
        }
    }

    pub async fn finalize(&mut self) -> io::Result<()> {
        self.ask("finalize", "finalize_ack", REPLY_TIME).await.map(drop)
    }

    async fn ask(&mut self, request: &str, answer: &str, patience: Duration) -> io::Result<Reply> {
        let exchange = async {
            self.socket.write_all(format!("cmd={request}\n").as_bytes()).await?;
            let mut line = String::new();
            (&mut self.socket).take(LONGEST_REPLY).read_line(&mut line).await?;
            Reply::parse(line, answer)
        };
        // The rest of a request may be the secret.
        let command = request.split(' ').next().unwrap_or(request);
        let outcome = timeout(patience, exchange).await.unwrap_or_else(|late| Err(late.into()));
        outcome.map_err(|cause| io::Error::new(cause.kind(), format!("{command} failed: {cause}")))
    }
}

/// A line of `name=value` pairs. Servers add pairs of their own, and may leave out `rc`.
pub(super) struct Reply(String);

impl Reply {
    pub fn parse(line: String, command: &str) -> io::Result<Self> {
        let reply = Self(line);
        if !reply.0.ends_with('\n') {
            Err(io::Error::other("the launcher hung up, or its reply has no end"))
        } else if reply.needed("cmd")? != command {
            Err(io::Error::other(format!("the launcher answered {:?}", reply.needed("cmd")?)))
        } else if let Some(code) = reply.field("rc").filter(|&code| code != "0") {
            Err(io::Error::other(format!(
                "the launcher refused with {code} {}",
                reply.field("msg").unwrap_or("")
            )))
        } else {
            Ok(reply)
        }
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.0.split_ascii_whitespace().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn needed(&self, name: &str) -> io::Result<&str> {
        self.field(name).ok_or_else(|| io::Error::other(format!("the launcher's reply has no {name}")))
    }
}

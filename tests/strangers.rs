//! Connections that do not belong to the job, and members that break the wire format.

use async_mpi::transport::{
    Credentials, Greeting, Link, ProcessId, Seat, ShmTransport, TcpTransport, Transport, async_trait,
};
use async_mpi::{Comm, ErrorKind, Universe};
use std::io;
use std::sync::{Arc, OnceLock};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

type Secrets = Arc<OnceLock<(Credentials, Vec<u8>)>>;

/// Lets the test learn a rank's credentials and address.
struct Observed<T>(T, Secrets);

#[async_trait]
impl<T: Transport> Transport for Observed<T> {
    fn name(&self) -> &str {
        self.0.name()
    }

    async fn listen(&mut self, seat: &Seat) -> io::Result<Vec<u8>> {
        let address = self.0.listen(seat).await?;
        self.1.set((seat.credentials.clone(), address.clone())).unwrap();
        Ok(address)
    }

    async fn connect(&self, peer: ProcessId, address: &[u8]) -> io::Result<Box<dyn Link>> {
        self.0.connect(peer, address).await
    }

    async fn accept(&self) -> io::Result<Greeting> {
        self.0.accept().await
    }
}

/// A job of two, with rank 0's credentials and address.
fn observed_job<T: Transport + Default>() -> (Vec<Universe>, Credentials, Vec<u8>) {
    let secrets = [Secrets::default(), Secrets::default()];
    let job = Universe::local_with(2, |rank| {
        Universe::builder().transport(Observed(T::default(), secrets[rank].clone()))
    });
    let (credentials, address) = secrets[0].get().unwrap().clone();
    (job.unwrap(), credentials, address)
}

async fn job_goes_on(job: &[Universe]) {
    job[1].world().send(0, 0, &5u8).await.unwrap();
    assert_eq!(job[0].world().recv::<u8>(1, 0).await.unwrap().0, 5);
}

/// Calls rank 0 in rank 1's name, with another secret.
async fn an_impostor_is_turned_away<T: Transport + Default>() {
    let (job, credentials, address) = observed_job::<T>();
    let mut forged = Credentials::of_new_job().unwrap();
    forged.me = credentials.me.with_rank(1);
    let mut transport = T::default();
    transport.listen(&Seat::on_one_host(forged, 2, 2)).await.unwrap();
    assert_eq!(
        transport.connect(credentials.me, &address).await.err().unwrap().kind(),
        io::ErrorKind::PermissionDenied
    );
    job_goes_on(&job).await;
}

#[async_mpi::test(ranks = 1)]
async fn a_caller_with_another_secret_is_turned_away(_: Comm) {
    an_impostor_is_turned_away::<TcpTransport>().await;
    an_impostor_is_turned_away::<ShmTransport>().await;
}

#[async_mpi::test(ranks = 1)]
async fn noise_silence_and_guessed_proofs_do_not_disturb_a_job(_: Comm) -> io::Result<()> {
    let (job, credentials, address) = observed_job::<TcpTransport>();
    let address = String::from_utf8(address).unwrap();
    let _silent = futures::future::try_join_all((0..50).map(|_| TcpStream::connect(&address))).await?;

    let mut noisy = TcpStream::connect(&address).await?;
    noisy.write_all(&[0xff; 4096]).await?;
    assert!(!noisy.read(&mut [0]).await.is_ok_and(|read| read > 0));

    // A true hello, as an eavesdropper could repeat it, and then a guess.
    let (mut near, mut far) = tokio::io::duplex(1024);
    let mut hello = Vec::new();
    let rank_1 = credentials.with_rank(1);
    assert!(futures::FutureExt::now_or_never(rank_1.call(&mut near, credentials.me)).is_none());
    drop(near);
    far.read_to_end(&mut hello).await?;
    let mut guesser = TcpStream::connect(&address).await?;
    guesser.write_all(&[&hello[..], &[0; 32]].concat()).await?;
    assert_eq!(guesser.read_to_end(&mut Vec::new()).await?, 48, "only the listener's nonce and proof");

    job_goes_on(&job).await;
    Ok(())
}

#[async_mpi::test(ranks = 1)]
async fn bytes_that_are_no_frame_fail_the_link(_: Comm) -> io::Result<()> {
    let huge_length =
        [[0; 32].as_slice(), &(1u64 << 50).to_ne_bytes(), &(!(1u64 << 50)).to_ne_bytes()].concat();
    for (bytes, kind) in [
        (vec![0xab; 100], ErrorKind::Protocol),
        (huge_length, ErrorKind::Protocol),
        (vec![1; 10], ErrorKind::PeerFailed),
    ] {
        let (job, credentials, address) = observed_job::<TcpTransport>();
        let mut member = TcpStream::connect(String::from_utf8(address).unwrap()).await?;
        credentials.with_rank(1).call(&mut member, credentials.me).await?;
        member.read_exact(&mut [0; 48]).await?;
        member.write_all(&bytes).await?;
        drop(member);
        let error = job[0].world().recv::<u8>(1, 0).await.unwrap_err();
        assert_eq!((error.kind(), error.rank()), (kind, Some(1)), "{error}");
    }
    Ok(())
}

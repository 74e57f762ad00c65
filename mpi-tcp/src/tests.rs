//! Other loopback addresses stand in for a host's useless ones.

use crate::address::Address;
use crate::dial::{Trust, bear_silence};
use crate::witness::{Testimony, Witness};
use crate::{Network, Ports, TcpTransport};
use mpi_core::transport::{Credentials, Seat, Transport};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::time::Duration;
use tokio::time::timeout;

const DEADLINE: Duration = Duration::from_secs(20);

async fn start(mut transport: TcpTransport, credentials: Credentials) -> (TcpTransport, Vec<SocketAddr>) {
    let address = transport.listen(&Seat::on_one_host(credentials, 2, 2)).await.unwrap();
    (transport, Address::decode(&address).unwrap().sockets)
}

/// Answers every call, and returns when none has come for a while after the first complete one.
async fn count_handshakes(listener: &TcpTransport) -> usize {
    let mut complete = 0;
    loop {
        let patience = if complete == 0 { DEADLINE } else { Duration::from_millis(200) };
        let Ok(greeting) = timeout(patience, listener.accept()).await else { return complete };
        complete += usize::from(greeting.unwrap().await.is_ok());
    }
}

fn silent() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.1.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

#[tokio::test]
async fn the_peer_is_found_once_among_strangers() {
    let job = Credentials::of_new_job().unwrap();
    let (caller, _) = start(TcpTransport::default(), job.with_rank(1)).await;
    let (peer, real) = start(TcpTransport::default(), job.clone()).await;
    let (other_job, other) = start(TcpTransport::default(), Credentials::of_new_job().unwrap()).await;
    let (_held, mute) = silent();
    let sockets = vec![mute, silent().1, other[0], real[0], real[0], real[0]];
    let address = Address { sockets, witness: None }.encode();
    let late = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        count_handshakes(&peer).await
    };
    tokio::select! {
        (link, handshakes) = async { tokio::join!(caller.connect(job.me, &address), late) } => {
            assert!(link.is_ok() && handshakes == 1);
        }
        _ = count_handshakes(&other_job) => panic!("the peer was not found"),
    }
}

#[tokio::test]
async fn the_error_lists_every_address() {
    let job = Credentials::of_new_job().unwrap();
    let (caller, _) = start(TcpTransport::default(), job.with_rank(1)).await;
    let (other_job, other) = start(TcpTransport::default(), Credentials::of_new_job().unwrap()).await;
    let closed = silent().1;
    let address = Address { sockets: vec![other[0], closed], witness: None }.encode();
    let error = tokio::select! {
        outcome = caller.connect(job.me, &address) => outcome.err().unwrap(),
        _ = count_handshakes(&other_job) => panic!("the call did not fail"),
    };
    assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
    for part in
        [format!("{}: whoever listens there hung up", other[0]), format!("{closed}: Connection refused")]
    {
        assert!(error.to_string().contains(&part), "{error}");
    }
}

#[tokio::test]
async fn a_witness_vouches_only_for_its_own_host() {
    let ip = Ipv4Addr::LOCALHOST.into();
    let witness = Witness::on(Some(ip), None).unwrap();
    let ports = witness.ports().unwrap();
    // More often than its queue holds.
    for _ in 0..3 {
        assert_eq!(ports.ask(ip).await, Testimony::Own);
    }
    let elsewhere = Ipv4Addr::new(127, 0, 1, 2).into();
    assert_eq!(ports.ask(elsewhere).await, Testimony::Stranger);
    let _accepts_all = [ports.open, ports.closed].map(|port| TcpListener::bind((elsewhere, port)).unwrap());
    assert_eq!(ports.ask(elsewhere).await, Testimony::Stranger);
}

#[tokio::test]
async fn a_witness_leaves_the_ranks_their_ports() {
    let reserved = Ports(40_000..=45_000);
    for _ in 0..100 {
        let ports = Witness::on(Some(Ipv4Addr::LOCALHOST.into()), Some(&reserved)).unwrap().ports().unwrap();
        assert!(!reserved.0.contains(&ports.open) && !reserved.0.contains(&ports.closed), "{ports:?}");
    }
}

#[tokio::test]
async fn silence_is_borne_without_end_only_on_the_peers_own_host() {
    let listener = Network { interface: Some("127.0.0.1".into()), ports: None }.listen(true, 0).unwrap();
    let witnessed = Trust::Unproven(Address::decode(&listener.address()).unwrap().witness);
    let bear = |ip: &str, trust| bear_silence(ip.parse().unwrap(), trust, Duration::from_millis(1));
    let strangers = async {
        assert!(bear("127.0.1.3", witnessed).await.starts_with("a stranger accepts"));
        for _ in 0..3 {
            assert!(bear("127.0.0.1", Trust::Unproven(None)).await.contains("or a process that is stopped"));
        }
    };
    tokio::select! {
        ended = timeout(DEADLINE, strangers) => ended.unwrap(),
        why = bear("127.0.0.1", witnessed) => panic!("{why}"),
        why = bear("127.0.0.1", Trust::Proven) => panic!("{why}"),
    }
}

#[tokio::test]
async fn a_rank_listens_where_it_is_told() {
    let job = Credentials::of_new_job().unwrap();
    let (_, default) = start(TcpTransport::default(), job.clone()).await;
    std::assert_matches!(default[..], [only] if only.ip().is_loopback());

    let (_first, taken) = start(TcpTransport::default().interface("nowhere0,127.0.0.0/8"), job.clone()).await;
    let port = taken[0].port();
    for (mut transport, error) in [
        (TcpTransport::default().interface("127.0.0.1").ports(port..=port), "is free; each rank"),
        (TcpTransport::default().interface("nowhere0"), "no interface nowhere0, only "),
        (TcpTransport::default().interface("10.0.0.0/99"), "neither an interface"),
        (TcpTransport::default().ports(0..=0), "not a range of ports"),
    ] {
        let found = transport.listen(&Seat::on_one_host(job.clone(), 2, 2)).await.unwrap_err();
        assert!(found.kind() == ErrorKind::InvalidInput && found.to_string().contains(error), "{found}");
    }
}

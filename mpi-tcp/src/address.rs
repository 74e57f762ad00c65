//! What a rank publishes: `10.0.0.7:4000 [fd00::7]:4000 witness=4001,4002`.

use crate::witness::WitnessPorts;
use std::io;
use std::net::SocketAddr;

#[derive(Debug, PartialEq)]
pub(crate) struct Address {
    /// At least one, the best first.
    pub sockets: Vec<SocketAddr>,
    pub witness: Option<WitnessPorts>,
}

impl Address {
    pub fn encode(&self) -> Vec<u8> {
        let witness = self.witness.map(|ports| format!("witness={},{}", ports.open, ports.closed));
        let words: Vec<_> = self.sockets.iter().map(SocketAddr::to_string).chain(witness).collect();
        words.join(" ").into_bytes()
    }

    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let read = |text: &str| {
            let (sockets, witness) = match text.split_once(" witness=") {
                Some((sockets, ports)) => {
                    let (open, closed) = ports.split_once(',')?;
                    (sockets, Some(WitnessPorts { open: open.parse().ok()?, closed: closed.parse().ok()? }))
                }
                None => (text, None),
            };
            Some(Self {
                sockets: sockets.split(' ').map(|it| it.parse().ok()).collect::<Option<_>>()?,
                witness,
            })
        };
        let text = String::from_utf8_lossy(bytes);
        read(&text).ok_or_else(|| io::Error::other(format!("{text:?} is no TCP address")))
    }
}

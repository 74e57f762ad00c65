//! A stream that crosses the network encrypted and authenticated, with ChaCha20-Poly1305.
//!
//! A record is its length and its sealed bytes. Its nonce is the host, the side that wrote it and its
//! number, so a record that is changed, repeated, left out or sent back ends the link.

use chacha20poly1305::aead::{Aead, KeyInit};
use chacha20poly1305::{ChaCha20Poly1305, Nonce};
use std::io;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, split};

const LONGEST_PLAIN: usize = 64 << 10;
const TAG_BYTES: usize = 16;

/// It may serve only one link of each host.
pub(crate) type Key = [u8; 32];

#[derive(Clone, Copy)]
pub(crate) enum Side {
    Launcher,
    Agent,
}

/// Passes bytes both ways until either stream ends.
pub(crate) async fn tunnel(
    plain: impl AsyncRead + AsyncWrite,
    sealed: impl AsyncRead + AsyncWrite,
    key: &Key,
    host: usize,
    side: Side,
) -> io::Result<()> {
    let ((plain_in, plain_out), (sealed_in, sealed_out)) = (split(plain), split(sealed));
    let (cipher, ours) = (ChaCha20Poly1305::new(key.into()), 2 * host as u32 + side as u32);
    tokio::select! {
        ended = seal(plain_in, sealed_out, &cipher, ours) => ended,
        ended = open(sealed_in, plain_out, &cipher, ours ^ 1) => ended,
    }
}

fn nonces(writer: u32) -> impl Iterator<Item = Nonce> {
    (0u64..).map(move |number| writer.to_be_bytes().into_iter().chain(number.to_be_bytes()).collect())
}

async fn seal(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    cipher: &ChaCha20Poly1305,
    writer: u32,
) -> io::Result<()> {
    let mut plain = Vec::with_capacity(LONGEST_PLAIN);
    for nonce in nonces(writer) {
        plain.clear();
        if from.read_buf(&mut plain).await? == 0 {
            break;
        }
        let record = cipher.encrypt(&nonce, &*plain).expect("a record is short");
        to.write_all(&[&(record.len() as u32).to_be_bytes()[..], &record].concat()).await?;
    }
    Ok(())
}

async fn open(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    cipher: &ChaCha20Poly1305,
    writer: u32,
) -> io::Result<()> {
    let forged = || io::Error::new(io::ErrorKind::InvalidData, "a control message was changed on its way");
    for nonce in nonces(writer) {
        let len = from.read_u32().await? as usize;
        if len > LONGEST_PLAIN + TAG_BYTES {
            return Err(forged());
        }
        let mut record = vec![0; len];
        from.read_exact(&mut record).await?;
        to.write_all(&cipher.decrypt(&nonce, &*record).map_err(|_| forged())?).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seeded::for_all;

    const TEXT: &[u8] = b"start the program";

    /// The two records that writer 0 makes of the text, said twice.
    fn records(cipher: &ChaCha20Poly1305) -> Vec<u8> {
        let mut records = Vec::new();
        async_mpi::block_on(seal(TEXT.chain(TEXT), &mut records, cipher, 0)).unwrap();
        records
    }

    fn opened(records: &[u8], cipher: &ChaCha20Poly1305, writer: u32) -> Vec<u8> {
        let mut plain = Vec::new();
        async_mpi::block_on(open(records, &mut plain, cipher, writer)).unwrap_err();
        plain
    }

    #[test]
    fn records_open_only_in_their_order_and_direction() {
        let cipher = ChaCha20Poly1305::new(&[1; 32].into());
        let records = records(&cipher);
        let (first, second) = records.split_at(records.len() / 2);
        assert!(!records.windows(TEXT.len()).any(|window| window == TEXT));
        assert_eq!(opened(&records, &cipher, 0), TEXT.repeat(2));
        assert_eq!(opened(&first.repeat(2), &cipher, 0), TEXT);
        assert_eq!(opened(second, &cipher, 0), b"");
        assert_eq!(opened(&records, &cipher, 1), b"");
    }

    #[test]
    fn nothing_passes_from_a_changed_record_on() {
        let cipher = ChaCha20Poly1305::new(&[1; 32].into());
        let records = records(&cipher);
        for_all((0..records.len(), 1..=255u8), |(at, change)| {
            let mut changed = records.clone();
            changed[at] ^= change;
            assert_eq!(opened(&changed, &cipher, 0), TEXT.repeat(2 * at / records.len()));
        });
    }
}

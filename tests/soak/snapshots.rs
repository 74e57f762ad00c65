//! Snapshots of the long-lived ranks with messages in flight, and restores of them.

use crate::dice::{LONGEST, payload};
use crate::tally::count_once;
use anyhow::Result;
use async_mpi::checkpoint::{Settings, verify};
use async_mpi::{Any, Bytes, Checkpointer, Comm, Start};
use fastrand::Rng;
use std::path::PathBuf;
use tempfile::TempDir;

pub struct Snapshots {
    world: Comm,
    settings: Settings,
    /// It is missing only in the middle of a restore.
    checkpointer: Option<Checkpointer>,
    _folder: Option<TempDir>,
}

/// This rank's share of a snapshot.
pub struct Saved {
    path: PathBuf,
    state: Bytes,
    /// By sender.
    unreceived: Vec<Vec<Bytes>>,
}

impl Snapshots {
    pub async fn new(world: &Comm) -> Result<Self> {
        let folder =
            (world.rank() == 0).then(|| tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))).transpose()?;
        let mut settings = Settings::default();
        settings.directory = world.broadcast(0, folder.as_ref().map(|it| it.path().to_owned())).await?;
        let checkpointer = Some(Checkpointer::with_settings(world, settings.clone()).await?);
        Ok(Self { world: world.clone(), settings, checkpointer, _folder: folder })
    }

    pub async fn take(&mut self, mut dice: Rng) -> Result<Saved> {
        let (world, checkpointer) = (&self.world, self.checkpointer.as_mut().unwrap());
        let (me, ranks) = (world.rank(), 0..world.size());
        let state = Vec::from_iter(ranks.clone().map(|_| payload(&mut dice, LONGEST / 8))).swap_remove(me);
        // These fit the credit, so they can all be sent before any is received.
        let mut letters = || Vec::from_iter((0..dice.usize(..4)).map(|_| payload(&mut dice, LONGEST / 16)));
        let post = Vec::from_iter(ranks.clone().map(|_| Vec::from_iter(ranks.clone().map(|_| letters()))));
        for to in ranks.clone() {
            for (tag, letter) in (0..).zip(&post[to][me]) {
                world.send_slice(to, tag, letter).await?;
            }
        }
        let path = if dice.bool() {
            checkpointer.save(&state).await?
        } else {
            let earlier = checkpointer.latest().transpose()?;
            world.barrier().await?;
            if me == dice.usize(ranks) {
                checkpointer.request();
            }
            loop {
                checkpointer.safe_point(&state).await?;
                let latest = checkpointer.latest().transpose()?;
                if world.all_reduce(latest != earlier, |a, b| a && b).await? {
                    break latest.unwrap();
                }
            }
        };
        if me == 0 {
            verify(&path)?;
        }
        let saved = Saved { path, state, unreceived: post[me].clone() };
        self.receive(&saved).await?;
        count_once(&self.world, "snapshots", 1);
        Ok(saved)
    }

    /// The restored checkpointer takes over from the old one, with other settings.
    pub async fn take_and_restore(&mut self, mut dice: Rng) -> Result<()> {
        let saved = self.take(dice.fork()).await?;
        self.checkpointer.take().unwrap().finish(&saved.state).await?;
        self.settings.resume = Some(saved.path.clone());
        (self.settings.compress, self.settings.background) = (dice.u8(..4) == 0, dice.bool());
        let mut checkpointer = Checkpointer::with_settings(&self.world, self.settings.clone()).await?;
        let mut state = Bytes::from("not restored");
        assert_eq!(checkpointer.restore(&mut state).await?, Start::Resumed);
        assert!(state == saved.state);
        self.checkpointer = Some(checkpointer);
        count_once(&self.world, "restores", 1);
        self.receive(&saved).await
    }

    pub async fn finish(self) -> Result<()> {
        Ok(self.checkpointer.unwrap().finish(&()).await?)
    }

    async fn receive(&self, saved: &Saved) -> Result<()> {
        for (from, letters) in saved.unreceived.iter().enumerate() {
            for (tag, letter) in (0..).zip(letters) {
                let (bytes, status) = self.world.recv_bytes(from, Any).await?;
                assert!(status.tag() == tag && bytes == letter, "{status:?} is not letter {tag}");
            }
        }
        assert!(self.world.try_probe(Any, Any)?.is_none(), "a message has come twice");
        Ok(())
    }
}

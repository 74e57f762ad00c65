//! Checkpoint and restart for `async-mpi`.
//!
//! A [`Checkpointer`] is the program's side. Each rank also has a background task (`round`), which agrees
//! with the others on the safe point to stop at, and meets the program there through the `gate`. [`store`]
//! has the files.

mod checkpointer;
pub mod desk;
mod gate;
mod reader;
mod region;
mod restoring;
mod round;
mod settings;
pub mod store;
mod triggers;
mod writer;

pub use checkpointer::{Checkpointer, Start};
pub use reader::Reader;
pub use settings::{Settings, SignalAction, variables};
pub use writer::Writer;

use mpi_core::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// A rank's state, as a snapshot holds it.
///
/// Every serde type is one already, and may gain `#[serde(default)]` fields between saving and restoring.
/// Implement it by hand for a large state, which is much faster as slices, or to restart on another number
/// of ranks. The two functions should only write and read: other ranks are not there to talk to.
#[allow(async_fn_in_trait, reason = "the futures run in the caller's task, and need not be `Send`")]
pub trait Checkpoint {
    /// Writes the state. An error fails the snapshot and not the job.
    async fn save(&self, writer: &mut Writer) -> Result<()>;

    /// Replaces the state. After a damaged snapshot it is called again with an older one.
    async fn load(&mut self, reader: &mut Reader) -> Result<()>;
}

impl<T: Serialize + DeserializeOwned> Checkpoint for T {
    async fn save(&self, writer: &mut Writer) -> Result<()> {
        writer.value("state", self)
    }

    async fn load(&mut self, reader: &mut Reader) -> Result<()> {
        reader.value("state").map(|state| *self = state)
    }
}

fn refusal(text: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Snapshot, text)
}

/// Tells the user of something that no call returns.
fn say(text: impl std::fmt::Display) {
    let _ = std::io::Write::write_all(&mut std::io::stderr(), format!("async-mpi: {text}\n").as_bytes());
}

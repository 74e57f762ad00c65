//! The launcher's part in checkpoints. The ranks take them among themselves; it tells them how and when,
//! ends a job that has stopped, and runs one again that has crashed.

mod desk;
mod recipe;
mod setup;

pub(super) use desk::{Desk, Timer};
pub(super) use setup::Setup;

//! Seeing inside a job: what its ranks wait for, why that may be, and where their time has gone.

mod diagnosis;
mod listing;
mod recordings;
mod survey;

pub use recordings::{Recorded, Recordings};
pub use survey::{Name, Standing, Subject, Survey};

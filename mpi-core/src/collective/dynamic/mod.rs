//! Collectives by which groups meet, part, and go on after a death.

mod agreement;
mod between;
mod bridge;
mod disconnect;
mod meeting;
mod port;
mod recovery;
mod regrouping;
mod roster;
mod spawn;

pub(super) use agreement::agree as consensus;
pub use port::Port;
pub use recovery::Agreement;
pub use spawn::Command;
pub(crate) use spawn::meet_parent;

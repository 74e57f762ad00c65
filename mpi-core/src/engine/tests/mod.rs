//! Tests of whole engines, joined by links that the test controls.

#[cfg(not(mpi_loom))]
mod deaths;
#[cfg(not(mpi_loom))]
mod drops;
#[cfg(not(mpi_loom))]
mod malformed;
#[cfg(not(mpi_loom))]
mod model;
#[cfg(mpi_loom)]
mod models;
#[cfg(not(mpi_loom))]
mod partings;
#[cfg(not(mpi_loom))]
mod property;
mod rig;
#[cfg(not(mpi_loom))]
mod wire;

//! What `#[async_mpi::test]` makes of spawned children and of deaths.

mod common;

use anyhow::{Result, bail};
use async_mpi::{Comm, Command};

#[async_mpi::test(ranks = 1)]
async fn arguments_do_not_upset_a_childs_harness(world: Comm) -> Result<()> {
    let arguments = ["--list", "a_childs_panic_fails_the_test", "--", "", "two words"];
    if let Some(parent) = world.parent() {
        return Ok(parent.send(0, 0, &Vec::from_iter(std::env::args())).await?);
    }
    let child = world.spawn(0, Command::current().args(arguments), 1).await?;
    let (heard, _) = child.recv::<Vec<String>>(0, 0).await?;
    assert!(heard.ends_with(&arguments.map(String::from)), "{heard:?}");
    Ok(())
}

#[async_mpi::test(ranks = 1)]
#[should_panic = "rank 0 of spawned job 1"]
async fn a_childs_panic_fails_the_test(world: Comm) -> Result<()> {
    assert!(world.parent().is_none());
    world.spawn(0, Command::current(), 1).await?;
    Ok(())
}

#[async_mpi::test(ranks = 3, survive_failures = true)]
async fn a_test_may_survive_deaths(world: Comm) {
    match world.rank() {
        1 => common::die(),
        2 => std::process::exit(101),
        _ => assert!(world.recv::<()>(1, 0).await.is_err() && world.recv::<()>(2, 0).await.is_err()),
    }
}

#[async_mpi::test(survive_failures = true)]
#[should_panic = "status 101"]
async fn no_test_survives_a_panic(world: Comm) {
    assert_eq!(world.rank(), 0);
}

#[async_mpi::test(survive_failures = true)]
#[should_panic = "status 1"]
async fn no_test_survives_an_error(world: Comm) -> Result<()> {
    if world.rank() == 1 { bail!("it went wrong") } else { Ok(()) }
}

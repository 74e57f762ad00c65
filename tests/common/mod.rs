//! What several test files share.

/// Makes two tests of each function, for shared memory and for TCP, with that many ranks.
macro_rules! on_both_transports {
    ($($ranks:literal => $name:ident,)*) => {
        on_both_transports!(@on shm "shm" $($ranks $name)*);
        on_both_transports!(@on tcp "tcp" $($ranks $name)*);
    };
    (@on $module:ident $transport:literal $($ranks:literal $name:ident)*) => {
        mod $module {$(
            #[async_mpi::test(ranks = $ranks, transport = $transport)]
            async fn $name(world: async_mpi::Comm) -> anyhow::Result<()> {
                super::$name(world).await
            }
        )*}
    };
}

/// Numbers in which a shifted or swapped piece shows.
#[allow(unused, reason = "not every test file needs it")]
pub fn numbers(len: usize, seed: usize) -> Vec<u32> {
    (0..len).map(|at| (at * 31 + seed) as u32).collect()
}

//! `ndarray` views, behind the feature of that name.

use anyhow::Result;
use async_mpi::{Comm, ErrorKind, op};
use ndarray::{Array, Array2, Array3, ShapeBuilder, array, s};

#[async_mpi::test(ranks = 2)]
async fn a_view_travels_in_row_major_order_whatever_its_strides(world: Comm) -> Result<()> {
    let (peer, cube) = (1 - world.rank(), Array::from_iter(0..24).into_shape_with_order((2, 3, 4))?);
    let part = cube.slice(s![1, ..;-1, ..;2]);
    for _ in 0..3 {
        world.send_array(peer, 0, part).await?;
    }
    world.send_array(peer, 0, &cube.clone().into_dyn()).await?;
    world.send_slice(peer, 0, &[7]).await?;

    assert_eq!(world.recv_vec::<i32>(peer, 0).await?.0, [20, 22, 16, 18, 12, 14]);
    for mut matrix in [Array2::<i32>::zeros((3, 2)), Array2::zeros((3, 2).f())] {
        let too_small = world.recv_array_into(peer, 0, matrix.column_mut(0)).await;
        assert_eq!(too_small.unwrap_err().kind(), ErrorKind::Truncated);
        world.recv_array_into(peer, 0, &mut matrix).await?;
        assert_eq!(matrix, part);
    }
    let mut other = Array3::<i32>::zeros((4, 3, 2));
    world.recv_array_into(peer, 0, other.view_mut().reversed_axes()).await?;
    assert_eq!(other.t(), cube);
    let mut matrix = array![[1, 2], [3, 4]];
    assert_eq!(world.recv_array_into(peer, 0, matrix.column_mut(1)).await?.count::<i32>(), 1);
    assert_eq!(matrix, array![[1, 7], [3, 4]]);
    Ok(())
}

#[async_mpi::test(ranks = 3)]
async fn collectives_pair_the_items_of_different_layouts(world: Comm) -> Result<()> {
    let rank = world.rank();
    let mut matrix = Array2::from_shape_fn((2, 3).set_f(rank == 1), |(y, x)| 100 * rank + 10 * y + x);
    world.all_reduce_array(&mut matrix, op::sum).await?;
    assert_eq!(matrix, array![[300, 303, 306], [330, 333, 336]]);
    world.broadcast_array(2, matrix.column_mut(rank)).await?;
    assert_eq!((matrix.column(rank), matrix.column(2)), (array![306, 336].view(), array![306, 336].view()));
    Ok(())
}

#[async_mpi::test(ranks = 4)]
async fn a_halo_fills_the_ghosts_of_any_layout(world: Comm) -> Result<()> {
    let grid = world.cartesian([2, 2], [true, true]).await?;
    // Each rank has 2 x 3 cells of a 4 x 6 field, with two components.
    let [row, column] = grid.coords();
    let cell = |(y, x, part)| ((row * 2 + y + 3) % 4 * 6 + (column * 3 + x + 5) % 6) * 2 + part;
    let (whole, inside) = (Array3::from_shape_fn((4, 5, 2), cell), s![1..3, 1..4, ..]);
    let mut field = Array3::zeros((4, 5, 2).set_f(row == column));
    field.slice_mut(inside).assign(&whole.slice(inside));
    let exchange = async move { grid.exchange_array_halo(&mut field, 1).await.map(|()| (grid, field)) };
    let (grid, mut field) = tokio::spawn(exchange).await??;
    assert_eq!(field, whole);
    let too_few_axes = grid.exchange_array_halo(field.slice_mut(s![.., 0, 0]), 1).await;
    assert_eq!(too_few_axes.unwrap_err().kind(), ErrorKind::InvalidArgument);
    Ok(())
}

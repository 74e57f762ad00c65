//! Where a link's two rings lie in its mapping.
//!
//! ```text
//! | control 0 | control 1 | pad to 4 KiB | cells 0 | cells 1 | data 0 | data 1 |
//! ```
//! The side that called writes ring 0. The mapping's length tells the other side the shape.

use crate::mapping::Mapping;
use crate::ring::{Contents, Control, LINE_BYTES, Shape, Storage};
use mpi_core::raw::prefetch_for_writing;
use mpi_core::sync::atomic::AtomicU64;
use std::io;
use std::sync::Arc;

const CONTROLS_BYTES: usize = 4096;
const SMALLEST_DATA_BYTES: usize = 64 << 10;
const LARGEST_DATA_BYTES: usize = 1 << 20;
/// What a rank's outgoing data rings take if it sends much to every rank on its host.
const DATA_BYTES_PER_RANK: usize = 2 << 20;

const _: () = assert!(size_of::<Contents>() + 8 == LINE_BYTES as usize);

impl Shape {
    pub fn for_host_of(ranks: usize) -> Self {
        let share = DATA_BYTES_PER_RANK / ranks.next_power_of_two();
        Self::with_data(share.clamp(SMALLEST_DATA_BYTES, LARGEST_DATA_BYTES))
    }

    fn with_data(bytes: usize) -> Self {
        Self { cells: (bytes / 1024).min(512) as u32, data_bytes: bytes as u32 }
    }

    pub fn of_mapping(mapping: &Mapping) -> io::Result<Self> {
        let mut shapes =
            (SMALLEST_DATA_BYTES.ilog2()..=LARGEST_DATA_BYTES.ilog2()).map(|bits| Self::with_data(1 << bits));
        let shape = shapes.find(|shape| shape.mapping_bytes() == mapping.len());
        shape.ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "rings of an unknown size"))
    }

    fn cells_at(&self, side: usize) -> usize {
        CONTROLS_BYTES + side * (self.cells * LINE_BYTES) as usize
    }

    pub fn data_at(&self, side: usize) -> usize {
        self.cells_at(2) + side * self.data_bytes as usize
    }

    pub fn mapping_bytes(&self) -> usize {
        self.data_at(2)
    }
}

/// One ring of a mapping.
pub(crate) struct Mapped {
    shape: Shape,
    /// These three point into `mapping`, at parts as large as `shape` says.
    control: *const Control,
    cells: *mut u8,
    data: *mut u8,
    mapping: Arc<Mapping>,
}

// SAFETY: the pointers are into a mapping that this keeps alive, and no thread is special to it.
unsafe impl Send for Mapped {}

impl Mapped {
    pub fn new(mapping: Arc<Mapping>, shape: Shape, side: usize) -> Self {
        assert!(side < 2 && mapping.len() == shape.mapping_bytes());
        let at = |offset| mapping.start().wrapping_add(offset);
        let control = at(side * size_of::<Control>()).cast();
        Self { shape, control, cells: at(shape.cells_at(side)), data: at(shape.data_at(side)), mapping }
    }

    /// Gets real memory for a part of the data ring.
    pub fn commit(&self, offset: u32, len: u32) -> io::Result<()> {
        self.mapping.commit(self.data.addr() - self.mapping.start().addr() + offset as usize, len as usize)
    }

    #[inline(always)]
    fn cell(&self, cell: u32) -> *mut u8 {
        self.cells.wrapping_add(((cell & (self.shape.cells - 1)) * LINE_BYTES) as usize)
    }
}

impl Storage for Mapped {
    #[inline(always)]
    fn shape(&self) -> Shape {
        self.shape
    }

    #[inline(always)]
    fn control(&self) -> &Control {
        // SAFETY: it is aligned and in the mapping (see the field), and holds only atomics.
        unsafe { &*self.control }
    }

    #[inline(always)]
    fn stamp(&self, cell: u32) -> &AtomicU64 {
        // SAFETY: `cell` stays within the cells, whose first word is only ever used atomically.
        unsafe { &*self.cell(cell).cast() }
    }

    #[inline(always)]
    fn contents(&self, cell: u32) -> *const Contents {
        self.contents_mut(cell)
    }

    #[inline(always)]
    fn contents_mut(&self, cell: u32) -> *mut Contents {
        self.cell(cell).wrapping_add(8).cast()
    }

    #[inline(always)]
    fn data(&self, offset: u32) -> *const u8 {
        self.data_mut(offset)
    }

    #[inline(always)]
    fn data_mut(&self, offset: u32) -> *mut u8 {
        self.data.wrapping_add(offset as usize)
    }

    #[inline(always)]
    fn prepare_cell(&self, cell: u32) {
        prefetch_for_writing(self.cell(cell));
    }

    #[inline(always)]
    fn prepare_data(&self, byte: u32) {
        prefetch_for_writing(self.data(byte & (self.shape.data_bytes - 1)));
    }
}

//! loom models of the shipped ring, sleep handshake, return stack and count of holders.

use crate::holders::Holders;
use crate::ring::{Contents, Control, LINE_BYTES, Reader, Shape, Storage, Writer};
use crate::stack::ReturnStack;
use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;
use loom::thread::{spawn, yield_now};
use mpi_core::transport::Header;
use std::sync::Arc;

const SHAPE: Shape = Shape { cells: 2, data_bytes: 4 * LINE_BYTES };

/// A ring in which loom sees every access. No payload is longer than a line.
#[derive(Clone)]
struct Checked(Arc<Parts>);

struct Parts {
    control: Control,
    stamps: [AtomicU64; SHAPE.cells as usize],
    cells: [UnsafeCell<Contents>; SHAPE.cells as usize],
    lines: [UnsafeCell<[u8; LINE_BYTES as usize]>; 4],
}

// SAFETY: that the cells are shared soundly is what loom checks.
unsafe impl Sync for Parts {}

impl Storage for Checked {
    fn shape(&self) -> Shape {
        SHAPE
    }

    fn control(&self) -> &Control {
        &self.0.control
    }

    fn stamp(&self, cell: u32) -> &AtomicU64 {
        &self.0.stamps[cell as usize]
    }

    fn contents(&self, cell: u32) -> *const Contents {
        self.0.cells[cell as usize].with(|contents| contents)
    }

    fn contents_mut(&self, cell: u32) -> *mut Contents {
        self.0.cells[cell as usize].with_mut(|contents| contents)
    }

    fn data(&self, offset: u32) -> *const u8 {
        self.0.lines[(offset / LINE_BYTES) as usize].with(|line| line.cast())
    }

    fn data_mut(&self, offset: u32) -> *mut u8 {
        self.0.lines[(offset / LINE_BYTES) as usize].with_mut(|line| line.cast())
    }
}

fn ring() -> (Writer<Checked>, Reader<Checked>) {
    let lines = [(); 4].map(|()| UnsafeCell::new([0; _]));
    let storage = Checked(Arc::new(Parts {
        control: Control::default(),
        stamps: Default::default(),
        cells: Default::default(),
        lines,
    }));
    // SAFETY: the storage is new, and these are its only ends.
    unsafe { (Writer::new(storage.clone()), Reader::new(storage)) }
}

fn push(writer: &mut Writer<Checked>, number: u8, len: usize) -> Option<bool> {
    writer.push(&Header([number.into(); 4]), &vec![number; len], <[u8]>::copy_from_slice)
}

fn check(model: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(model);
}

#[test]
fn frames_arrive_whole_and_in_order_as_the_ring_wraps() {
    const LENGTHS: [usize; 5] = [40, 64, 30, 50, 60];
    check(|| {
        let (mut writer, mut reader) = ring();
        let writing = spawn(move || {
            for (number, len) in (1..).zip(LENGTHS) {
                while push(&mut writer, number, len).is_none() {
                    yield_now();
                }
            }
        });
        for (number, len) in (1u8..).zip(LENGTHS) {
            while !reader.has_frame() {
                yield_now();
            }
            let frame = reader.peek().unwrap().unwrap();
            assert_eq!((*frame.header, frame.payload), (Header([number.into(); 4]), &vec![number; len][..]));
            reader.release();
        }
        writing.join().unwrap();
    });
}

#[test]
fn the_last_frame_is_seen_before_the_close() {
    check(|| {
        let (mut writer, reader) = ring();
        spawn(move || {
            push(&mut writer, 1, 8).unwrap();
            writer.close();
        });
        assert!(!reader.is_closed() || reader.has_frame());
    });
}

#[test]
fn a_reader_that_sleeps_is_rung() {
    check(|| {
        let (mut writer, reader) = ring();
        let writing = spawn(move || push(&mut writer, 1, 8).unwrap());
        let sleeps = reader.sleep();
        assert!(writing.join().unwrap() || !sleeps);
    });
}

#[test]
fn a_writer_that_sleeps_is_rung() {
    check(|| {
        let (mut writer, mut reader) = ring();
        while push(&mut writer, 1, 8).is_some() {}
        let reading = spawn(move || {
            reader.peek().unwrap().unwrap();
            reader.release()
        });
        let sleeps = writer.sleep();
        assert!(reading.join().unwrap() || !sleeps);
    });
}

#[test]
fn freed_blocks_reach_their_owner_once_and_unshared() {
    #[derive(Default)]
    struct Heap {
        returned: ReturnStack,
        links: [AtomicU64; 3],
        bytes: [UnsafeCell<u8>; 3],
    }
    // SAFETY: that the bytes are shared soundly is what loom checks.
    unsafe impl Sync for Heap {}
    check(|| {
        let heap = Arc::new(Heap::default());
        let holders = [1, 2].map(|block| {
            let heap = heap.clone();
            spawn(move || {
                heap.bytes[block].with_mut(|_| ());
                heap.returned.push(block as u64, &heap.links[block]);
            })
        });
        let mut reused = Vec::new();
        let mut collect = || {
            let reuse = |block| heap.bytes[block as usize].with_mut(|_| reused.push(block));
            heap.returned.take_all(|block| &heap.links[block as usize], reuse);
        };
        collect();
        holders.into_iter().for_each(|holder| holder.join().unwrap());
        collect();
        reused.sort_unstable();
        assert_eq!(reused, [1, 2]);
    });
}

#[derive(Default)]
struct Block(Holders, UnsafeCell<u8>);

// SAFETY: that the byte is shared soundly is what loom checks.
unsafe impl Sync for Block {}

#[test]
fn a_holder_that_finds_itself_alone_writes_after_the_others_have_read() {
    check(|| {
        let block = Arc::new(Block::default());
        block.0.add();
        let other = block.clone();
        let reading = spawn(move || {
            other.1.with(|_| ());
            other.0.leave()
        });
        while !block.0.is_one() {
            yield_now();
        }
        block.1.with_mut(|_| ());
        assert!(!reading.join().unwrap());
    });
}

#[test]
fn one_of_a_blocks_readers_frees_it_after_all_have_read() {
    check(|| {
        let block = Arc::new(Block::default());
        block.0.add();
        let readers = [block.clone(), block].map(|block| {
            spawn(move || {
                block.1.with(|_| ());
                block.0.leave().then(|| block.1.with_mut(|_| ()))
            })
        });
        assert_eq!(readers.into_iter().filter_map(|reader| reader.join().unwrap()).count(), 1);
    });
}

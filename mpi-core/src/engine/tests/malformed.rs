//! Frames that no engine would send, and links that end in mid-message.

use super::rig::{install, settle, worlds};
use super::wire::{Wire, WireLink};
use crate::datatype::Datatype;
use crate::engine::Label;
use crate::engine::frame::{Kind, Mode};
use crate::transport::Header;
use crate::{Any, Comm, Error, ErrorKind};
use futures::FutureExt;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

type Frames = Vec<(Header, Vec<u8>)>;

fn begin(world: &Comm, len: u64, mode: u64) -> (Header, Vec<u8>) {
    let header = Label::user(0, Datatype::slice_of::<u8>()).header(Kind::Begin, world.channel.context, 0);
    (header, bytemuck::bytes_of(&[len, mode]).to_vec())
}

/// The error that receiving from rank 1 ends in, after it has sent `frames` and closed.
fn error_after(frames: impl FnOnce(&Comm) -> Frames, arriving_bytes: usize) -> Error {
    let (world, wire) = (worlds(2).remove(0), Wire::default());
    install(&world, 1, WireLink::new(&Wire::default(), &wire));
    let mut receive = world.recv_vec::<u8>(1, Any);
    assert!((&mut receive).now_or_never().is_none());
    frames(&world).into_iter().for_each(|(header, payload)| wire.inject(header, &payload));
    wire.deliver(arriving_bytes);
    wire.close();
    for _ in 0..100 {
        match (&mut receive).now_or_never() {
            Some(Ok(_)) => receive = world.recv_vec(1, Any),
            Some(Err(error)) => return error,
            None => settle(&world),
        }
    }
    panic!("the receive hangs");
}

#[test]
fn each_malformed_frame_is_an_error_that_names_its_sender() {
    let cases: [fn(&Comm) -> Frames; 11] = [
        |_| vec![(Header([0; 4]), vec![])],
        |_| vec![(Header([u64::MAX; 4]), vec![1])],
        |_| vec![(Kind::Begin.control(0), vec![0; 3])],
        |_| vec![(Kind::Data.control(7), vec![0; 3])],
        |_| vec![(Kind::Pull.control(7), vec![])],
        |_| vec![(Kind::Poison.control(0), vec![0xc1])],
        |world| vec![begin(world, u64::MAX, Mode::OFFERED)],
        |world| vec![begin(world, 1 << 40, 0)],
        |world| vec![begin(world, 8, 0), begin(world, 8, 0)],
        |world| vec![begin(world, 8, 0), (Kind::Data.control(0), vec![0; 9])],
        |world| vec![begin(world, 8, 0), (Kind::Block.control(0), vec![0; 24])],
    ];
    for frames in cases {
        let error = error_after(frames, usize::MAX);
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Protocol, Some(1)), "{error}");
    }
}

#[test]
fn a_huge_length_with_no_bytes_behind_it_allocates_nothing() {
    let error = error_after(|world| vec![begin(world, 1 << 60, Mode::OFFERED)], usize::MAX);
    assert_eq!(error.kind(), ErrorKind::PeerFailed);
    let error = error_after(
        |world| vec![begin(world, 1 << 60, Mode::OFFERED), (Kind::Data.control(0), vec![0; 4096])],
        usize::MAX,
    );
    std::assert_matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::PeerFailed, "{error}");
}

#[test]
fn a_link_that_ends_in_mid_message_fails_the_receive() {
    for arriving_bytes in [1, 100, 2000, 3700, 5000] {
        let data = (Kind::Data.control(0), vec![0; 3500]);
        let error = error_after(|world| vec![begin(world, 7000, 0), data.clone(), data], arriving_bytes);
        assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerFailed, Some(1)));
    }
}

#[test]
fn random_frames_never_panic_or_hang() {
    let number = || prop_oneof![0..3u64, 0..5000u64, any::<u64>()];
    let payload = prop_oneof![
        (number(), 0..4u64).prop_map(|(len, mode)| bytemuck::bytes_of(&[len, mode]).to_vec()),
        (0..3000usize).prop_map(|len| vec![0; len]),
        prop::collection::vec(any::<u8>(), 0..30),
    ];
    let frames =
        prop::collection::vec((prop_oneof![1..4u64, 1..19u64], 0..2u64, 0..2u64, number(), payload), 1..12);
    let config = Config { cases: 3000, failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha)).run(
        &frames,
        |frames| {
            let datatype = u64::from(Datatype::slice_of::<u8>().id) << 32;
            let build = |world: &Comm| {
                let frame = |(kind, lane, transfer, argument, payload): (u64, u64, u64, u64, _)| {
                    (
                        Header([
                            kind | lane << 8 | datatype,
                            world.channel.context,
                            transfer << 32,
                            argument,
                        ]),
                        payload,
                    )
                };
                frames.into_iter().map(frame).collect()
            };
            let error = error_after(build, usize::MAX);
            let is_nobodys = matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::Revoked);
            prop_assert!(error.rank() == Some(1) || is_nobodys, "{error}");
            Ok(())
        },
    );
    outcome.unwrap();
}

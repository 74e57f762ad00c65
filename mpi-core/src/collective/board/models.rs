//! A loom model of the shipped slots: each reader gets each part exactly once, and never a later one.

use super::{Round, Scratch, Slots};
use crate::datatype::Datatype;
use crate::engine::Label;
use crate::sync::atomic::AtomicU64;
use std::sync::Arc;

const ROUNDS: std::ops::Range<u32> = 9..12;

#[test]
fn a_part_is_read_or_sent_and_not_overwritten_too_soon() {
    loom::model(|| {
        let words = Arc::new(Vec::from_iter((0..Slots::bytes_for(2) / 8).map(|_| AtomicU64::new(0))));
        let round = |number| Round { number, mark: number, floor: 0, follows_messages: false };
        (0..2).for_each(|rank| Slots::new(&words, rank, 2).publish_mark(ROUNDS.start));
        let ((post_box, messages), posters) = (loom::sync::mpsc::channel(), words.clone());
        let poster = loom::thread::spawn(move || {
            let slots = Slots::new(&posters, 0, 2);
            for number in ROUNDS {
                if slots.post(
                    round(number),
                    &Label::user(number, Datatype::slice_of::<u8>()),
                    &[number as u8],
                ) != 0
                {
                    post_box.send(number).unwrap();
                }
                slots.publish_mark(number + 1);
            }
        });
        let (slots, mut scratch) = (Slots::new(&words, 1, 2), Scratch::new());
        for number in ROUNDS {
            match slots.read_or_ask(round(number), 0) {
                Some(post) => assert_eq!(
                    (post.sequence(), post.read(0..1, &mut scratch)),
                    (number, &[number as u8][..])
                ),
                None => {
                    assert_eq!(messages.recv(), Ok(number));
                    slots.unask(round(number), 0);
                }
            }
            slots.publish_mark(number + 1);
        }
        poster.join().unwrap();
        assert!(messages.try_recv().is_err());
    });
}

//! Checks of the `Link` and `Transport` contracts, with no engine.

use super::{Check, Make, pattern};
use crate::background::Background;
use crate::block_on;
use crate::transport::{Credentials, Haste, Header, Link, Seat, Sent, Transport, WHOLE_PAYLOAD};
use std::future::poll_fn;
use std::io;
use std::task::Poll;

pub(super) const CHECKS: &[Check] = &[
    ("frames of every size arrive whole and in order, and sleepers are woken", frames_arrive),
    ("a link fills up, and loses nothing", fills_up),
    ("a closed link gives its frames and then an error", closes),
    ("a dropped transport refuses calls", refuses),
];

struct Listener {
    transport: Box<dyn Transport>,
    seat: Seat,
    address: Vec<u8>,
}

async fn listeners(make: &Make) -> io::Result<[Listener; 2]> {
    let job = Credentials::of_new_job()?;
    let listen = async |rank| {
        let (mut transport, seat) = (make(), Seat::on_one_host(job.with_rank(rank), 2, 2));
        io::Result::Ok(Listener { address: transport.listen(&seat).await?, transport, seat })
    };
    Ok([listen(0).await?, listen(1).await?])
}

/// Runs `check` on the two ends of a new link, outside the runtime that made it.
fn with_link(make: &Make, check: impl FnOnce(Box<dyn Link>, Box<dyn Link>)) {
    let (background, make) = (Background::start().unwrap(), make.clone());
    let linking = background.run(async move {
        let [caller, listener] = listeners(&make).await?;
        assert!(caller.transport.reaches(&listener.address));
        let calling = caller.transport.connect(listener.seat.credentials.me, &listener.address);
        let (near, (who, far)) =
            tokio::try_join!(calling, async { listener.transport.accept().await?.await })?;
        assert_eq!(who, caller.seat.credentials.me);
        Ok((near, far, [caller, listener]))
    });
    let (near, far, _listeners) = block_on(linking).unwrap();
    check(near, far);
}

/// Sleeps whenever `attempt` gets nowhere.
fn until<T>(link: &mut dyn Link, wants_room: bool, mut attempt: impl FnMut(&mut dyn Link) -> Option<T>) -> T {
    block_on(poll_fn(|cx| {
        loop {
            link.rouse();
            if let Some(done) = attempt(link) {
                return Poll::Ready(done);
            } else if link.sleep(cx.waker(), wants_room) {
                return Poll::Pending;
            }
        }
    }))
}

fn header(number: usize) -> Header {
    Header([number as u64, u64::MAX, !(number as u64), 1 << 63])
}

fn write(link: &mut dyn Link, number: usize, len: usize) {
    let (payload, haste) =
        (pattern(len, number), [Haste::Now, Haste::Soon, Haste::Soon, Haste::WithNext][number % 4]);
    while link.send(&header(number), &payload, haste) == Sent::Full {
        flush(link);
    }
}

fn flush(link: &mut dyn Link) {
    until(link, true, |link| link.flush().then_some(()));
}

fn read(link: &mut dyn Link, number: usize, len: usize) {
    let peek = |link: &mut dyn Link| {
        link.peek().unwrap().map(|frame| (*frame.header, frame.payload.to_vec(), frame.missing))
    };
    let shown = until(link, false, peek);
    assert!(peek(link).as_ref() == Some(&shown), "a second peek shows something else");
    let (got_header, mut payload, missing) = shown;
    assert_eq!((got_header, payload.len() + missing), (header(number), len));
    assert!(missing == 0 || len > WHOLE_PAYLOAD, "a small frame is shown in part");
    link.release();
    let mut filled = payload.len();
    payload.resize(len, 0);
    while filled < len {
        filled += until(link, false, |link| {
            Some(link.read_tail(&mut payload[filled..]).unwrap()).filter(|&read| read > 0)
        });
    }
    assert!(payload == pattern(len, number), "frame {number} has other contents");
}

fn frames_arrive(make: &Make) {
    with_link(make, |mut near, mut far| {
        let longest = near.max_payload();
        assert!(longest >= WHOLE_PAYLOAD && longest == far.max_payload());
        let lengths = || (0..200).chain((0..100).map(|step| longest - step * (longest / 100))).enumerate();
        for _direction in 0..2 {
            std::thread::scope(|scope| {
                scope.spawn(|| lengths().for_each(|(number, len)| read(&mut *far, number, len)));
                lengths().for_each(|(number, len)| write(&mut *near, number, len));
                flush(&mut *near);
            });
            std::mem::swap(&mut near, &mut far);
        }
    });
}

fn fills_up(make: &Make) {
    with_link(make, |mut near, mut far| {
        let len = near.max_payload();
        let full = (0..(256 << 20) / len)
            .find(|&number| near.send(&header(number), &pattern(len, number), Haste::Now) == Sent::Full);
        let taken = full.expect("the link has taken 256 MiB that nobody reads");
        std::thread::scope(|scope| {
            scope.spawn(|| (0..taken).for_each(|number| read(&mut *far, number, len)));
            flush(&mut *near);
        });
        assert!(far.peek().unwrap().is_none(), "a frame has come that found the link full");
    });
}

fn closes(make: &Make) {
    with_link(make, |mut near, mut far| {
        (0..3).for_each(|number| write(&mut *near, number, 100));
        flush(&mut *near);
        drop(near);
        (0..3).for_each(|number| read(&mut *far, number, 100));
        until(&mut *far, false, |link| link.peek().inspect(|frame| assert!(frame.is_none())).err());
        // Neither an error nor a signal.
        (0..3).for_each(|number| _ = far.send(&header(number), &[], Haste::Now));
    });
}

fn refuses(make: &Make) {
    let (background, make) = (Background::start().unwrap(), make.clone());
    let calling = background.run(async move {
        let [caller, Listener { transport, seat, address }] = listeners(&make).await?;
        drop(transport);
        Ok(caller.transport.connect(seat.credentials.me, &address).await.is_err())
    });
    assert!(block_on(calling).unwrap());
}

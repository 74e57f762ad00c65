//! loom models of the shipped engine: completion racing with cancellation.

use super::rig::{engine, install, settle, worlds};
use crate::engine::Task;
use crate::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::transport::MemoryLink;
use crate::{Any, Comm};
use futures::FutureExt;
use std::sync::{Arc, Mutex};
use std::task::Poll;

fn spawn(work: impl FnOnce() + Send + 'static) -> loom::thread::JoinHandle<()> {
    loom::thread::Builder::new().stack_size(1 << 16).spawn(work).unwrap()
}

fn check(model: fn()) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(3), 100_000);
    builder.check(move || spawn(model).join().unwrap());
}

fn linked_pair() -> (Comm, Comm) {
    let (mut worlds, (there, back)) = (worlds(2), MemoryLink::pair());
    install(&worlds[0], 1, there);
    install(&worlds[1], 0, back);
    (worlds.remove(0), worlds.remove(0))
}

fn receive_now(world: &Comm) -> Option<Vec<u8>> {
    Task::<()>::within(|| world.recv_vec(0, Any).now_or_never()).map(|received| received.unwrap().0)
}

#[test]
fn a_request_dropped_while_it_completes_leaves_its_message_once() {
    check(|| {
        let (sender, receiver) = linked_pair();
        let request = receiver.irecv_vec::<u8>(0, 0);
        sender.send_slice(1, 0, &[7u8; 20]).now_or_never().unwrap().unwrap();
        let driver = receiver.clone();
        let background = spawn(move || {
            settle(&driver);
            engine(&driver).bell.requests.run();
        });
        drop(request);
        background.join().unwrap();
        assert_eq!(receive_now(&receiver), Some(vec![7; 20]));
        assert_eq!(receive_now(&receiver), None);
    });
}

#[test]
fn a_receive_dropped_while_it_is_matched_leaves_its_message_once() {
    check(|| {
        let (sender, receiver) = linked_pair();
        let mut receive = receiver.recv_vec::<u8>(0, 0);
        assert!(Task::<()>::within(|| (&mut receive).now_or_never()).is_none());
        sender.send_slice(1, 0, &[7u8; 3000]).now_or_never().unwrap().unwrap();
        let driver = receiver.clone();
        let background = spawn(move || settle(&driver));
        drop(receive);
        background.join().unwrap();
        assert_eq!(receive_now(&receiver), Some(vec![7; 3000]));
        assert_eq!(receive_now(&receiver), None);
    });
}

#[test]
fn a_wake_that_finds_a_request_queued_is_not_lost() {
    check(|| {
        let (world, news, waker) =
            (worlds(1).remove(0), Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(None)));
        let (heard, slot) = (news.clone(), waker.clone());
        let request = world.start(std::future::poll_fn(move |cx| {
            *slot.lock().unwrap() = Some(cx.waker().clone());
            if heard.load(Relaxed) { Poll::Ready(Ok(())) } else { Poll::Pending }
        }));
        let waker = waker.lock().unwrap().take().unwrap();
        waker.wake_by_ref();
        let other = spawn(move || {
            news.store(true, Relaxed);
            waker.wake();
        });
        engine(&world).bell.requests.run();
        other.join().unwrap();
        engine(&world).bell.requests.run();
        assert!(request.is_finished());
    });
}

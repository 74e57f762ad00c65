//! Random traffic with a request at a random moment, restarted, saved again and restarted again. A model of
//! matching says which message each receive has to get.

use crate::common::repeats;
use crate::{job, over_seeds, scratch, settings, snapshots_in};
use anyhow::{Result, ensure};
use async_mpi::checkpoint::{Settings, verify};
use async_mpi::{Any, Checkpointer, Comm, ErrorKind, Start, Tag};
use fastrand::Rng;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Value,
    Slice,
    Buffer,
    DroppedRequest,
}

#[derive(Clone, Copy, Debug)]
struct Message {
    id: u32,
    from: usize,
    to: usize,
    comm: usize,
    tag: u32,
    len: usize,
    form: Form,
}

#[derive(Default)]
struct Step {
    sends: Vec<Message>,
    /// With whether the tag is a wildcard.
    receives: Vec<(Message, bool)>,
    all_meet: bool,
}

struct Script {
    /// By rank.
    steps: Vec<Vec<Step>>,
    calls_finish: Vec<bool>,
}

impl Script {
    fn new(random: &mut Rng) -> Self {
        let (ranks, longest) = (random.usize(1..=4), random.usize(3..9));
        let lens = Vec::from_iter((0..ranks).map(|_| random.usize(1..longest * 3).min(longest)));
        let mut steps =
            Vec::from_iter(lens.iter().map(|&len| Vec::from_iter((0..len).map(|_| Step::default()))));
        // A few of these use up a rank's credit, and the longest are only ever offered.
        let (mut large_left, mut pending, mut ids) =
            (if random.u8(..16) == 0 { 6 } else { 0 }, Vec::new(), 0..);
        #[allow(clippy::needless_range_loop, reason = "it is the inner index")]
        for step in 0..longest {
            let running = Vec::from_iter((0..ranks).filter(|&rank| step < lens[rank]));
            let all_meet = running.len() == ranks && random.u8(..6) == 0;
            for _ in 0..random.usize(..=4 * running.len()) {
                let [from, to] = [(); 2].map(|()| running[random.usize(..running.len())]);
                let form = [Form::Value, Form::Slice, Form::Buffer, Form::DroppedRequest][random.usize(..4)];
                let len = [0, 1, 2, 40, 5000][random.usize(..5)];
                let (comm, tag, id) = (random.usize(..3), random.u32(..3), ids.next().unwrap());
                let message = Message { id, from, to, comm, tag, len, form };
                let copies = if form == Form::Value { 0 } else { random.usize(..=large_left) };
                large_left -= copies;
                let large = (0..copies).zip(&mut ids).map(|(_, id)| Message {
                    id,
                    len: random.usize(400_000..600_000),
                    ..message
                });
                let sends = Vec::from_iter(large.chain([message]));
                pending.extend(&sends);
                steps[from][step].sends.extend(sends);
            }
            for &rank in &running {
                steps[rank][step].all_meet = all_meet;
                while let Some(&like) =
                    random.choice(Vec::from_iter(pending.iter().filter(|it: &&Message| it.to == rank)))
                    && (step + 1 == lens[rank] || random.u8(..3) > 0)
                {
                    let any_tag = random.bool();
                    let fits = |it: &Message| {
                        (it.from, it.to, it.comm) == (like.from, rank, like.comm)
                            && (any_tag || it.tag == like.tag)
                    };
                    let first = pending.remove(pending.iter().position(fits).unwrap());
                    steps[rank][step].receives.push((first, any_tag));
                }
            }
        }
        Self { steps, calls_finish: (0..ranks).map(|_| random.u8(..3) > 0).collect() }
    }
}

/// The last communicator has the ranks in reverse.
fn rank_in(comms: &[Comm; 3], comm: usize, rank: usize) -> usize {
    if comm == 2 { comms[2].size() - 1 - rank } else { rank }
}

async fn send(comms: &[Comm; 3], Message { id, to, comm, tag, len, form, .. }: Message) -> Result<()> {
    let (on, to) = (&comms[comm], rank_in(comms, comm, to));
    match form {
        Form::Value => on.send(to, tag, &id).await?,
        Form::Slice => on.send_slice(to, tag, &contents(id, len)).await?,
        Form::Buffer => on.send_buffer(to, tag, contents(id, len).into()).await?,
        Form::DroppedRequest => drop(on.isend_vec(to, tag, contents(id, len))),
    }
    Ok(())
}

fn contents(id: u32, len: usize) -> Vec<u32> {
    let mut items = Vec::from_iter(id..id + 7).repeat(len / 7 + 1);
    items.truncate(len);
    items
}

async fn receive(comms: &[Comm; 3], (wanted, any_tag): (Message, bool)) -> Result<()> {
    let (on, from) = (&comms[wanted.comm], rank_in(comms, wanted.comm, wanted.from));
    let tag = if any_tag { Tag::from(Any) } else { wanted.tag.into() };
    let (is_it, status) = if wanted.form == Form::Value {
        on.recv::<u32>(from, tag).await.map(|(id, status)| (id == wanted.id, status))?
    } else {
        on.recv_vec::<u32>(from, tag)
            .await
            .map(|(it, status)| (it == contents(wanted.id, wanted.len), status))?
    };
    ensure!(is_it && (status.source(), status.tag()) == (from, wanted.tag), "{status:?} is not {wanted:?}");
    Ok(())
}

/// The rank that asks, after how many of its operations, and whether to stop.
type Wish = (usize, usize, bool);

/// Returns whether this rank has asked for a snapshot.
async fn play(
    world: &Comm,
    script: &Script,
    settings: &Settings,
    wish: Option<Wish>,
    seed: u64,
) -> Result<bool> {
    let (rank, mut step, mut has_asked) = (world.rank(), 0usize, false);
    let mut random = Rng::with_seed(seed * 8 + rank as u64);
    let comms = [world.clone(), world.duplicate().await?, world.split(0, -(rank as i64)).await?];
    let mut checkpoints = Checkpointer::with_settings(world, settings.clone()).await?;
    let run = async {
        checkpoints.track("before", &comms[1])?;
        ensure!((checkpoints.restore(&mut step).await? == Start::Resumed) == settings.resume.is_some());
        checkpoints.track("after", &comms[2])?;
        let mut moments = 0..;
        let mut moment = |checkpoints: &Checkpointer| {
            match wish.filter(|&(asker, at, _)| asker == rank && moments.next() == Some(at)) {
                Some((.., true)) => checkpoints.request_and_stop(),
                Some(_) => checkpoints.request(),
                None if random.u8(..24) == 0 => {
                    return std::thread::sleep(Duration::from_micros(random.u64(..500)));
                }
                None => return,
            }
            has_asked = true;
        };
        while let Some(Step { sends, receives, all_meet }) = script.steps[rank].get(step) {
            moment(&checkpoints);
            checkpoints.safe_point(&step).await?;
            if *all_meet {
                ensure!(world.all_gather(step).await? == vec![step; world.size()]);
            }
            for &message in sends {
                send(&comms, message).await?;
                moment(&checkpoints);
            }
            for &message in receives {
                receive(&comms, message).await?;
                moment(&checkpoints);
            }
            step += 1;
        }
        if script.calls_finish[rank] {
            checkpoints.finish(&step).await?;
        }
        for comm in &comms {
            ensure!(!matches!(comm.try_probe(Any, Any), Ok(Some(_))), "a message has come twice");
        }
        Ok(())
    };
    match run.await {
        Err(error) if error.downcast_ref().map(async_mpi::Error::kind) != Some(ErrorKind::Finished) => {
            Err(error)
        }
        _ => Ok(has_asked),
    }
}

/// Returns how many messages were restored.
fn simulate(seed: u64) -> usize {
    let (mut random, directory) = (Rng::with_seed(seed), scratch());
    let (script, mut settings, mut restored) = (Script::new(&mut random), settings(&directory), 0);
    let ranks = script.steps.len();
    for generation in 0..3 {
        (settings.background, settings.compress) = (random.u8(..3) == 0, random.u8(..16) == 0);
        let asker = random.usize(..ranks);
        let moments: usize =
            script.steps[asker].iter().map(|it| 1 + it.sends.len() + it.receives.len()).sum();
        let wish = Some((asker, random.usize(..moments) >> generation, random.bool()));
        let wish = wish.filter(|_| generation == 0 || generation == 1 && random.bool());
        let asked = job(ranks, async |world| play(&world, &script, &settings, wish, seed).await);

        let newest = snapshots_in(&directory).into_iter().next();
        if newest == settings.resume {
            // A rank that ends takes its wish with it, or the part that it has yet to write.
            let may_lack =
                !script.calls_finish[asker] || settings.background && script.calls_finish.contains(&false);
            assert!(!asked[asker] || may_lack, "there is no snapshot");
            break;
        }
        restored += verify(newest.as_ref().unwrap()).unwrap().messages();
        settings.resume = newest;
    }
    restored
}

#[test]
fn no_message_is_lost_repeated_or_reordered() {
    let seeds = repeats("SNAPSHOT_SEEDS", 100);
    let restored = over_seeds(seeds, simulate);
    println!("{restored} messages were restored");
    assert!(restored > seeds);
}

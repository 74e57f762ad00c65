//! Choosing the snapshots that a run resumes from, and restoring the newest that is sound.

use crate::desk::{Desk, Report};
use crate::round::Rounds;
use crate::settings::Identity;
use crate::store::{Author, Manifest, Recipe, Series, resumable};
use crate::{Checkpoint, Reader, Settings, refusal, say};
use futures::future::BoxFuture;
use mpi_core::circle::{Circle, Letter};
use mpi_core::{Error, ErrorKind, Result};
use std::path::{Path, PathBuf};

/// Where this run saves, and the snapshots that it may resume from, newest first. One rank looks.
pub(crate) async fn choose(
    circle: &Circle,
    author: Author,
    known: Result<(&Settings, &Recipe)>,
) -> Result<(Series, Vec<PathBuf>)> {
    let mine = known.as_ref().map(drop).map_err(Clone::clone);
    let decide = |votes: Vec<Option<Result<()>>>| {
        votes.into_iter().flatten().collect::<Result<()>>()?;
        let (settings, recipe) = known?;
        // A spawned job cannot be told from its siblings, and is run again only as a part of its parent.
        let is_spawned = Desk(circle.bootstrap()).is_offshoot();
        let programs =
            Vec::from_iter(recipe.programs.iter().map(|program| (&program.path, &program.arguments)));
        let particulars = rmp_serde::to_vec(&(programs, author)).map_err(refusal)?;
        let identity = Identity::of_this_job(&particulars)?.filter(|_| !is_spawned);
        let begin = |name: &str| match &identity {
            Some(Identity { key, is_rerun }) => Series::of_job(&settings.directory, key, author, *is_rerun),
            None => Ok((Series::new(&settings.directory, name, author)?, Vec::new())),
        };
        let Some(path) = &settings.resume else { return begin(&recipe.name()) };
        let named = resumable(path)?;
        if std::env::var_os(crate::variables::RESUME).is_some_and(|told| *path == told) {
            check_author(&named, author)?;
        }
        // A job that is run again has gone beyond the snapshot that its script names.
        match Series::around(path, &named[0], author)? {
            Some((series, all)) if identity.as_ref().is_some_and(|it| it.is_rerun) => Ok((series, all)),
            Some((series, _)) => Ok((series, named)),
            None => begin("resumed").map(|(series, own)| (series, [own, named].concat())),
        }
    };
    circle.vote(mine, decide).await?
}

/// The environment names one snapshot to all of a job's checkpointers, and it suits only one.
fn check_author(snapshots: &[PathBuf], author: Author) -> Result<()> {
    match snapshots.iter().find_map(|path| Some((path, Manifest::read(path).ok()?.author))) {
        Some((path, saved)) if saved != author => Err(refusal(format!(
            "{} was saved by {saved}, and this is {author}; a program with several has to give each its \
             own `Settings::resume`",
            path.display()
        ))),
        _ => Ok(()),
    }
}

/// Returns whether this rank had ended before the snapshot.
pub(crate) async fn restore(
    rounds: &Rounds,
    candidates: &[PathBuf],
    state: &mut impl Checkpoint,
) -> Result<bool> {
    let mut damages = Vec::new();
    for path in candidates {
        let loaded = load(rounds, path, state).await;
        match settle(rounds, path, loaded).await? {
            Ok(had_ended) => return Ok(had_ended),
            Err(error) if error.kind() == ErrorKind::Damaged => damages.push(error.to_string()),
            Err(error) => return Err(error),
        }
    }
    Err(Error::new(ErrorKind::Damaged, format!("no sound snapshot is left: {}", damages.join("; "))))
}

/// A rank's saved messages by communicator, or `None` if it had ended.
type Mail = Option<Vec<(String, Vec<Letter>)>>;

/// Votes on a snapshot, and puts its messages back if all have loaded it. The inner error is why not.
fn settle<'a>(
    rounds: &'a Rounds,
    path: &'a Path,
    loaded: Result<Mail>,
) -> BoxFuture<'a, Result<Result<bool>>> {
    Box::pin(async move {
        let circle = &rounds.circle;
        // The places are taken before any rank can go on and send.
        let places = loaded.as_ref().ok().and_then(Option::as_ref).map(|saved| {
            Vec::from_iter(saved.iter().map(|(_, letters)| circle.reserve_places(letters.len())))
        });
        let judge = |votes: Vec<Option<Result<()>>>| {
            let mut errors = Vec::from_iter(votes.into_iter().flatten().filter_map(Result::err));
            errors.sort_by_key(|error| error.kind() != ErrorKind::Damaged);
            match errors.first() {
                None => {
                    say(format!("resuming from {}", path.display()));
                    Desk(circle.bootstrap()).report(&Report::Resumed(path.into()));
                }
                Some(error) if error.kind() == ErrorKind::Damaged => say(format!("stepping back: {error}")),
                Some(_) => {}
            }
            errors.into_iter().next().map_or(Ok(()), Err)
        };
        if let Err(error) = circle.vote(loaded.as_ref().map(drop).map_err(Clone::clone), judge).await? {
            return Ok(Err(error));
        }
        let saved = loaded?.zip(places);
        let had_ended = saved.is_none();
        let mut mail = saved.into_iter().flat_map(|(saved, places)| saved.into_iter().zip(places));
        let placed = mail.try_for_each(|((name, letters), place)| put_back(rounds, name, letters, place));
        // A receive that is waiting already must not get a new message first.
        circle.vote(placed, |all| all.into_iter().flatten().collect::<Result<()>>()).await??;
        Ok(Ok(had_ended))
    })
}

fn put_back(rounds: &Rounds, name: String, letters: Vec<Letter>, first_place: u64) -> Result<()> {
    let Some(comm) = rounds.gate.change(|board| board.tracked.get(&name).cloned()) else {
        rounds.gate.change(|board| board.homeless.insert(name, (letters, first_place)));
        return Ok(());
    };
    Circle::put_back(&comm, letters, first_place)
}

async fn load(rounds: &Rounds, path: &Path, state: &mut impl Checkpoint) -> Result<Mail> {
    let size = rounds.gate.change(|board| board.tracked[""].size());
    let meter = Desk(rounds.circle.bootstrap()).meter(true);
    let Some(mut reader) = Reader::open(path, rounds.rank, size, meter)? else { return Ok(None) };
    let loaded = state.load(&mut reader).await.and_then(|()| reader.letters());
    // The program may have wrapped the error, or swallowed it.
    reader.damage().map_or(Ok(()), Err)?;
    let name_rank = |cause: Error| {
        Error::about(
            rounds.rank,
            cause.kind(),
            format!("rank {} cannot restore {}: {cause}", rounds.rank, path.display()),
        )
    };
    loaded.map(Some).map_err(name_rank)
}

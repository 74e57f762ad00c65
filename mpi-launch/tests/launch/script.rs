//! A rank that speaks to the launcher with no engine in between, so that a test decides the order of
//! ties and deaths. Its argument is a script: steps parted by `;`, with `RANK:` before a step for one
//! rank alone, and a child's script in braces.

use async_mpi::Bytes;
use async_mpi::transport::ProcessId;
use mpi_core::Bootstrap;
use mpi_core::bootstrap::{Program, SpawnOrder};
use mpi_launch::Client;
use rustix::process::{Signal, getpid, kill_process};
use std::process::{ExitCode, exit};
use std::time::Duration;

struct Actor {
    client: Client,
    parent: u64,
    child: u64,
}

#[tokio::main(flavor = "current_thread")]
pub async fn main() -> ExitCode {
    let client = Client::check_in().await.unwrap().unwrap();
    let parent = client.letter().map_or(0, |letter| u64::from_be_bytes(letter[..8].try_into().unwrap()));
    let (mut actor, script) = (Actor { client, parent, child: 0 }, std::env::args().nth(1).unwrap());
    let mut depth = 0;
    let is_end_of_step = |letter| {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        letter == ';' && depth == 0
    };
    for step in script.split(is_end_of_step).map(str::trim) {
        match step.split_once(':').and_then(|(rank, step)| Some((rank.parse::<usize>().ok()?, step))) {
            Some((rank, step)) if rank == actor.client.seat().rank() => actor.act(step).await,
            Some(_) => {}
            None => actor.act(step).await,
        }
    }
    actor.client.finish().await;
    ExitCode::SUCCESS
}

impl Actor {
    async fn act(&mut self, step: &str) {
        let (step, script) = step.split_once('{').unwrap_or((step, "}"));
        let job = |name| if name == "parent" { self.parent } else { self.child };
        match step.split_whitespace().collect::<Vec<_>>()[..] {
            ["join"] => drop(self.client.exchange(Bytes::new()).await.unwrap()),
            ["tie", name] => self.client.tie(job(name), true),
            ["untie", name] => self.client.tie(job(name), false),
            ["kill"] => self.client.kill(self.child, None),
            ["kill", rank] => self.client.kill(self.child, Some(rank.parse().unwrap())),
            ["spawn", count, ref options @ ..] => {
                self.spawn(count, options, &script[..script.len() - 1]).await
            }
            ["death"] => println!("{} died", self.name(self.client.next_death().await)),
            ["fate", name, rank] => {
                let process = ProcessId::new(job(name), rank.parse().unwrap());
                println!("{} finished: {}", self.name(process), self.client.has_finished(process).await);
            }
            ["say", word] => println!("{word}"),
            ["show", name] => println!("{}", std::env::var(name).unwrap()),
            ["crowded"] => println!("crowded: {}", self.client.seat().crowded),
            ["pause"] => tokio::time::sleep(Duration::from_millis(600)).await,
            ["hang"] => std::future::pending().await,
            ["exit", code] => exit(code.parse().unwrap()),
            ["die"] => kill_process(getpid(), Signal::KILL).unwrap(),
            ["abort"] => self.client.abort(9),
            _ => panic!("there is no step {step}"),
        }
    }

    fn name(&self, process: ProcessId) -> String {
        let known = [(self.parent, "parent"), (self.child, "child")];
        let (_, job) = known.into_iter().find(|&(job, _)| job == process.job()).unwrap_or((0, "peer"));
        format!("{job} {}", process.rank())
    }

    async fn spawn(&mut self, count: &str, options: &[&str], script: &str) {
        let option = |name| options.iter().find_map(|option| option.strip_prefix(name));
        let program = Program {
            arguments: vec![script.into()],
            variables: vec![("GIFT".into(), "a toy".into())],
            directory: option("directory=").map(Into::into),
            host: option("host=").map(Into::into),
            count: count.parse().unwrap(),
            ..Program::default()
        };
        let second = option("and=").map(|path| Program { path: Some(path.into()), ..program.clone() });
        // It is longer than a socket's buffer.
        let mut letter = vec![0; 1 << 20];
        letter[..8].copy_from_slice(&self.client.seat().credentials.me.job().to_be_bytes());
        let spawning = self.client.spawn(SpawnOrder {
            programs: [program].into_iter().chain(second).collect(),
            survive_failures: options.contains(&"survivable"),
            letter: letter.into(),
        });
        let patience = Duration::from_millis(if options.contains(&"impatiently") { 200 } else { 60_000 });
        match tokio::time::timeout(patience, spawning).await {
            Ok(Ok(spawned)) => self.child = spawned.job,
            Ok(Err(error)) => println!("{error:?}"),
            Err(_) => println!("gave up"),
        }
    }
}

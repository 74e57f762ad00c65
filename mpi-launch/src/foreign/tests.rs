use super::detect::{Surroundings, Way};
use super::member::Member;
use super::pmi::{Pmi, Reply};
use super::protocol::{Entrant, FromHub, Pass, ToHub, VERSION};
use crate::seeded::{for_all, jumble};
use crate::wire;
use futures::FutureExt;
use mpi_tcp::{Dialer, Network};
use proptest::prelude::*;
use std::collections::HashMap;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

const SECRET: &str = "ASYNC_MPI_SECRET=0123456789abcdef";
const STEP: &str = "SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4";
const TORCH: &str = "TORCHELASTIC_RUN_ID=none MASTER_ADDR=n1 MASTER_PORT=29500 RANK=1 WORLD_SIZE=4";

/// Descriptor 7 is an inherited socket. `TERMINAL`, `BATCH` and `CHILD_OF_RANK` stand for those facts.
fn among<T>(variables: &str, look: impl FnOnce(&Surroundings<'_>) -> T) -> T {
    let variables: HashMap<_, _> =
        variables.split(' ').map(|it| it.split_once('=').unwrap_or((it, ""))).collect();
    let surroundings = Surroundings {
        variable: &|name| variables.get(name).map(|value| value.to_string()),
        is_inherited_socket: &|descriptor| descriptor == 7,
        an_ancestor_has_mark: &|_| variables.contains_key("CHILD_OF_RANK"),
        is_in_batch_step: &|| variables.contains_key("BATCH"),
        has_terminal: &|| variables.contains_key("TERMINAL"),
    };
    look(&surroundings)
}

fn detect(variables: &str) -> String {
    match among(variables, |it| it.detect()) {
        Ok(None) => "alone".into(),
        Ok(Some(place)) => match place.way {
            Way::Rendezvous(at) => format!("{} of {} at {at:?}", place.rank, place.size),
            Way::Pmi { .. } => format!("{} of {} by PMI", place.rank, place.size),
        },
        Err(advice) => advice,
    }
}

#[test]
fn each_launcher_is_recognised() {
    let pod = "JOB_COMPLETION_INDEX=2 ASYNC_MPI_SIZE=3";
    for (variables, outcome) in [
        ("".to_owned(), "alone"),
        ("SLURM_JOB_ID=1 SLURM_PROCID=0 SLURM_NTASKS=4".into(), "alone"),
        ("SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=4".into(), "alone"),
        ("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0".into(), "alone"),
        (format!("{STEP} SLURM_PTY_PORT=1 TERMINAL"), "alone"),
        (format!("{STEP} SLURM_PTY_PORT=1"), "srun --mpi=pmi2"),
        (format!("{STEP} BATCH"), "alone"),
        (format!("{STEP} PMIX_RANK=1"), "srun --mpi=pmi2"),
        (format!("{STEP} ASYNC_MPI_ALONE=1"), "alone"),
        (format!("{STEP} PMI_FD=7 PMI_RANK=1 PMI_SIZE=4"), "1 of 4 by PMI"),
        (format!("{STEP} PMI_FD=8 PMI_RANK=1 PMI_SIZE=4"), "must leave it open"),
        (format!("{STEP} PMI_FD=8 PMI_RANK=1 PMI_SIZE=4 CHILD_OF_RANK"), "alone"),
        ("PMI_FD=7 PMI_RANK=4 PMI_SIZE=4".into(), "no rank 4 in a job of 4"),
        ("PMI_PORT=n1:5 PMI_ID=0".into(), "-pmi-port"),
        ("PMIX_RANK=0".into(), "only PMIx"),
        ("OMPI_COMM_WORLD_SIZE=2 PMIX_RANK=0".into(), "Open MPI"),
        ("OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0".into(), "alone"),
        (format!("{pod} {SECRET} ASYNC_MPI_RENDEZVOUS=job-0.job:7000"), "2 of 3 at port 7000 of job-0.job"),
        (format!("{pod} {SECRET} ASYNC_MPI_RENDEZVOUS=[fd00::1]:7000"), "at port 7000 of fd00::1"),
        (format!("{pod} {SECRET} ASYNC_MPI_RENDEZVOUS=fd00::1:7000"), "not HOST:PORT"),
        (format!("{pod} {SECRET} ASYNC_MPI_RENDEZVOUS=a:1 CHILD_OF_RANK"), "alone"),
        (format!("{pod} ASYNC_MPI_SECRET=short ASYNC_MPI_RENDEZVOUS=a:1"), "at least 16"),
        (format!("{pod} {SECRET}"), "ASYNC_MPI_RENDEZVOUS does not give"),
        (format!("{SECRET} ASYNC_MPI_RENDEZVOUS=a:1 ASYNC_MPI_RANK=one"), "\"one\", not a number"),
        (format!("{TORCH} {SECRET} JOB_COMPLETION_INDEX=0"), "1 of 4 at port 29501 of n1"),
        (format!("{TORCH} {SECRET} LOCAL_WORLD_SIZE=4"), "at port 29501 of 127.0.0.1"),
        (TORCH.into(), "ASYNC_MPI_SECRET"),
    ] {
        assert!(detect(&variables).contains(outcome), "{variables}: {}", detect(&variables));
    }
}

#[test]
fn a_launcher_that_was_started_like_a_rank_gets_advice() {
    let pmi = "PMI_FD=7 PMI_RANK=0 PMI_SIZE";
    for (variables, starter) in [
        (STEP.to_owned(), Some("srun")),
        (format!("{STEP} {pmi}=4"), Some("srun")),
        (format!("{STEP} {pmi}=2 MPI_LOCALNRANKS=1"), Some("mpiexec")),
        ("OMPI_COMM_WORLD_SIZE=2".into(), Some("mpirun")),
        (TORCH.into(), Some("torchrun")),
        (TORCH.replace("TORCHELASTIC_RUN_ID", "OTHER"), None),
        (format!("{STEP} {pmi}=1 MPI_LOCALNRANKS=1"), None),
        ("SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1".into(), None),
        (format!("{STEP} BATCH"), None),
        (format!("{STEP} SLURM_PTY_PORT=1 TERMINAL"), None),
        (format!("{STEP} ASYNC_MPI_ALONE=1"), None),
        (format!("{STEP} PMI_FD=8 PMI_RANK=1 PMI_SIZE=4 CHILD_OF_RANK"), None),
    ] {
        let advice = among(&variables, |it| it.advice_for_launcher());
        assert_eq!(advice.as_ref().and_then(|it| it.split(' ').next()), starter, "{variables}");
    }
}

#[tokio::test]
async fn a_value_of_any_length_survives_pmi() {
    let (near, far) = tokio::net::UnixStream::pair().unwrap();
    tokio::spawn(async move {
        let (reader, mut writer) = far.into_split();
        let (mut lines, mut store) = (BufReader::new(reader).lines(), HashMap::new());
        while let Some(line) = lines.next_line().await.unwrap() {
            let reply = match line.split([' ', '=']).collect::<Vec<_>>()[1..] {
                ["init", ..] => "response_to_init".to_owned(),
                ["get_my_kvsname"] => "my_kvsname kvsname=k".into(),
                ["put", _, _, _, key, _, value] if line.len() < 1024 - 256 && !value.is_empty() => {
                    store.insert(key.to_owned(), value.to_owned());
                    "put_result".into()
                }
                ["get", _, _, _, key] => format!("get_result value={}", store[key]),
                _ => panic!("{line}"),
            };
            writer.write_all(format!("cmd={reply}\n").as_bytes()).await.unwrap();
        }
    });
    let mut pmi = Pmi::start(near).await.unwrap();
    for len in [0, 1, 255, 256, 257, 512, 3000] {
        let value = Vec::from_iter((0..len).map(|at| at as u8));
        pmi.put("key", &value).await.unwrap();
        assert_eq!(pmi.get("key").await.unwrap(), value);
    }
}

#[test]
fn only_a_whole_and_positive_pmi_reply_is_taken() {
    const PIECES: &[&str] = &[
        "cmd=get_result",
        "cmd=",
        " ",
        " rc=0",
        " rc=1",
        " rc=",
        " value=ab",
        "value",
        "=",
        "\n",
        "é",
        "\0",
    ];
    for_all(jumble(PIECES), |line| {
        if let Ok(reply) = Reply::parse(line.clone(), "get_result") {
            assert!(line.ends_with('\n') && line.contains("cmd=get_result"));
            let code = line.split_ascii_whitespace().find(|pair| pair.starts_with("rc="));
            assert!(code.is_none_or(|code| code == "rc=0"));
            assert!(!reply.needed("value").is_ok_and(|value| value.contains([' ', '\n'])));
        }
    });
}

#[test]
fn damaged_control_messages_are_errors_or_messages() {
    fn read<T: serde::de::DeserializeOwned>(mut bytes: &[u8]) -> bool {
        wire::read::<T>(&mut bytes).now_or_never().expect("a slice never waits").is_ok()
    }
    let samples = vec![
        wire::encode(&FromHub::Cards(vec![vec![7; 40].into(); 3])),
        wire::encode(&FromHub::Seated { job: u64::MAX, ranks_on_host: 2, cores: 300, spans_hosts: true }),
        wire::encode(&entrant(1)),
        wire::encode(&crate::protocol::FromRank::Card(vec![7; 40].into())),
        wire::encode(&crate::protocol::ToAgent::Input(vec![7; 40].into())),
    ];
    let changes = proptest::collection::vec(any::<(usize, u8)>(), 0..5);
    for_all((proptest::sample::select(samples), changes, any::<usize>()), |(sample, changes, cut)| {
        let (mut bytes, len) = (sample.to_vec(), sample.len());
        let readers = [
            read::<FromHub>,
            read::<ToHub>,
            read::<Entrant>,
            read::<crate::protocol::FromRank>,
            read::<crate::protocol::ToRank>,
            read::<crate::protocol::ToAgent>,
            read::<crate::protocol::ToLauncher>,
        ];
        assert!(readers.iter().any(|read| read(&bytes)));
        assert!(!readers.iter().any(|read| read(&bytes[..cut % len])));
        changes.into_iter().for_each(|(at, byte)| bytes[at % len] = byte);
        readers.iter().for_each(|read| _ = read(&bytes));
    });
}

fn entrant(rank: usize) -> Entrant {
    Entrant { rank, size: 2, host: "here".into(), cpus: vec![rank] }
}

#[tokio::test]
async fn another_version_is_an_error_that_names_both() {
    let pass = Pass::new(b"secret", 0, 0).unwrap();
    let credentials = pass.credentials.clone();
    let listener = Network::default().listen(false, 0).unwrap();
    let address = listener.address();
    let hub = super::hub::open(listener, pass.clone(), 2, Duration::from_secs(30));
    let newer = Dialer::new(credentials.with_rank(1)).call(credentials.me, &address).await.unwrap();
    let mut newer = pass.seal(newer, crate::remote::Side::Agent).await.unwrap();
    newer.write_all(&wire::encode(&"9.9.9")).await.unwrap();
    let error = Member::join(hub, &credentials, entrant(0)).await.err().unwrap();
    assert_eq!(error, format!("rank 0 was built with async-mpi {VERSION}, and rank 1 with 9.9.9"));

    let (near, mut older) = tokio::io::duplex(1024);
    older.write_all(&wire::encode(&"0.0.1")).await.unwrap();
    let error = Member::join(near, &credentials, entrant(1)).await.err().unwrap();
    assert_eq!(error, format!("rank 0 was built with async-mpi 0.0.1, and rank 1 with {VERSION}"));
}

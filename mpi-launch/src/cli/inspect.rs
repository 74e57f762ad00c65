//! `mpi-launch inspect`.

use mpi_core::insight::{Operation, Traffic, Unreceived};
use mpi_core::transport::ProcessId;
use mpi_launch::RunningJob;
use mpi_launch::insight::{Standing, Subject, Survey};
use serde_json::{Value, json};

pub fn describe(job: &str, as_json: bool) -> Result<String, String> {
    let survey = RunningJob::find(job)?.inspect()?;
    Ok(if as_json { format!("{:#}\n", to_json(&survey)) } else { survey.to_string() })
}

fn to_json(survey: &Survey) -> Value {
    let peer =
        |id: ProcessId| json!({ "job": survey.ranks.get(&id).map(|it| it.name.job), "rank": id.rank() });
    let operation = |it: &Operation| {
        json!({
            "kind": it.kind, "peer": it.peer.map(peer), "tag": it.tag, "communicator": it.communicator,
            "seconds": it.seconds, "source": it.source, "request": it.is_request,
        })
    };
    let unreceived = |it: &Unreceived| {
        json!({
            "from": peer(it.from), "tag": it.tag, "communicator": it.communicator, "type": it.datatype,
            "messages": it.messages, "bytes": it.bytes,
        })
    };
    let traffic = |it: &Traffic| {
        let lane = |at: usize| json!({ "messages_sent": it.messages_sent[at], "bytes_sent": it.bytes_sent[at], "messages_arrived": it.messages_arrived[at] });
        json!({ "peer": peer(it.peer), "point_to_point": lane(0), "collectives": lane(1) })
    };
    let rank = |(_, subject): (ProcessId, &Subject)| {
        let state = match subject.standing {
            Standing::Starting => "starting",
            Standing::Silent => "silent",
            Standing::Running(_) => "running",
            Standing::Finished => "finished",
            Standing::Dead => "dead",
        };
        let portrait = subject.portrait().cloned().unwrap_or_default();
        json!({
            "job": subject.name.job, "rank": subject.name.rank, "host": subject.host, "state": state,
            "last_call": portrait.last_call,
            "operation_count": portrait.operation_count,
            "operations": Value::from_iter(portrait.operations.iter().filter(|it| !it.is_await()).map(operation)),
            "unreceived": Value::from_iter(portrait.unreceived.iter().map(unreceived)),
            "traffic": Value::from_iter(portrait.traffic.iter().map(traffic)),
        })
    };
    json!({ "ranks": Value::from_iter(survey.in_order().into_iter().map(rank)), "diagnosis": survey.diagnosis() })
}

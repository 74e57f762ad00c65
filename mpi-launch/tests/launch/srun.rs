//! What is asked of Slurm's `srun`, with a script in its place that runs the one task here.

use crate::run::{launcher, run, start};
use rustix::process::{Signal, kill_process};
use std::io::Write;
use std::process::Command;
use tempfile::TempDir;

crate::tests![the_reason_why_an_agent_did_not_start_is_not_overtaken, a_task_outlasts_every_warning_signal,];

/// A job on the one node of an allocation. `srun` is `script`, in which `"$@"` is the task.
fn in_allocation(script: &str, options: &str) -> (TempDir, Command) {
    let folder = tempfile::tempdir().unwrap();
    let script = format!("while [ \"$1\" != -- ]; do shift; done; shift\n{script}\n");
    // A file that this process has just written may be too busy to run.
    let mut writer = Command::new("sh");
    writer.args(["-c", "printf '#!/bin/sh\\n%s' \"$0\" >srun; chmod +x srun", &script]).current_dir(&folder);
    run(writer).succeeded();
    let mut command = launcher(&format!("--interface 127.0.0.1 {options}"), "none");
    command.env("PATH", format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap()));
    command.envs([("SLURM_JOB_ID", "1"), ("SLURM_JOB_NODELIST", "far"), ("SLURM_TASKS_PER_NODE", "1")]);
    (folder, command)
}

fn the_reason_why_an_agent_did_not_start_is_not_overtaken() {
    let loses_stderr = "echo \"$(SLURMD_NODENAME=far \"$@\" 2>/dev/null)\"; exec sleep 600";
    let (_folder, command) = in_allocation(loses_stderr, "--agent /no/such/agent true");
    run(command).failed(125, &["agent on far", "/no/such/agent"]);
}

fn a_task_outlasts_every_warning_signal() {
    let script = "SLURMD_NODENAME=far exec env --default-signal \"$@\"";
    let (_folder, mut command) = in_allocation(script, "sh -c");
    // The launcher needs a moment to miss a task that has died.
    command.arg("echo ready; read go; sleep 0.3; echo $go");
    let mut job = start(command);
    job.wait_for("ready", 1);
    let (task, _) = job.processes().into_iter().find(|(_, words)| words.contains("agent-ended")).unwrap();
    for signal in [Signal::USR1, Signal::USR2, Signal::XCPU, Signal::URG] {
        kill_process(task, signal).unwrap();
    }
    job.launcher.stdin.as_mut().unwrap().write_all(b"went on\n").unwrap();
    assert_eq!(job.end().succeeded().lines(), ["ready", "went on"]);
}

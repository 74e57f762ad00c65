use super::shown;
use crate::hosts::{Allocation, Demand, Policy, Scheduler};
use std::io::Write;

/// A variable whose value is `FILE` gets the path of a file that holds `file`.
fn detect(variables: &[(&str, &str)], file: &str) -> Result<Option<Allocation>, String> {
    let mut saved = tempfile::NamedTempFile::new().unwrap();
    saved.write_all(file.as_bytes()).unwrap();
    Allocation::detect_in(&|name| {
        let (_, value) = variables.iter().find(|(known, _)| *known == name)?;
        Some(value.replace("FILE", saved.path().to_str().unwrap()))
    })
}

fn granted(variables: &[(&str, &str)], file: &str) -> (Scheduler, String) {
    let allocation = detect(variables, file).unwrap().unwrap();
    (allocation.scheduler, shown(&allocation.hosts))
}

fn slurm<'a>(nodes: &'a str, tasks: &'a str, cpus: &'a str) -> [(&'a str, &'a str); 4] {
    [
        ("SLURM_JOB_ID", "7"),
        ("SLURM_JOB_NODELIST", nodes),
        ("SLURM_TASKS_PER_NODE", tasks),
        ("SLURM_JOB_CPUS_PER_NODE", cpus),
    ]
}

#[test]
fn each_scheduler_gives_hosts_and_slots() {
    assert_eq!(granted(&slurm("n[1-3]", "2(x2),1", ""), ""), (Scheduler::Slurm, "n1:2 n2:2 n3:1".into()));
    let queues = "a 2 all.q@a UNDEFINED\nb 4 all.q@b <NULL>\na 1 big.q@a 0,1\n";
    let grid_engine = [("SGE_ROOT", "/sge"), ("JOB_ID", "7"), ("PE_HOSTFILE", "FILE")];
    assert_eq!(granted(&grid_engine, queues), (Scheduler::GridEngine, "a:3 b:4".into()));
    let pbs = [("PBS_JOBID", "7.server"), ("PBS_NODEFILE", "FILE")];
    assert_eq!(granted(&pbs, "a\nb\na\n"), (Scheduler::Pbs, "a:2 b:1".into()));
    for lsf in [("LSB_MCPU_HOSTS", "a 2 b 1 "), ("LSB_HOSTS", "a a b"), ("LSB_DJOB_HOSTFILE", "FILE")] {
        assert_eq!(granted(&[("LSB_JOBID", "7"), lsf], "a\na\nb\n"), (Scheduler::Lsf, "a:2 b:1".into()));
    }
    assert!(detect(&[("SGE_ROOT", "/sge"), ("JOB_ID", "7")], "").unwrap().is_none());
}

#[test]
fn a_slurm_node_takes_as_many_ranks_as_it_has_cpus() {
    let hosts = detect(&slurm("n[1-2]", "1(x2)", "4(x2)"), "").unwrap().unwrap().hosts;
    let ranks = |demand| hosts.place(&[demand], Policy::default()).map(|it| it.host_of_rank.len()).ok();
    assert_eq!([Demand::default(), Demand::of(8), Demand::of(9)].map(ranks), [Some(2), Some(8), None]);
    assert_eq!(granted(&slurm("n[1-2]", "1", "4(x2)"), "").1, "n1:4 n2:4");
}

#[test]
fn a_damaged_allocation_names_its_source() {
    let error = |variables: &[_]| detect(variables, "a many\n").unwrap_err();
    assert!(error(&slurm("n[1-3", "1", "1")).contains("SLURM_JOB_NODELIST: \"n[1-3\""));
    assert!(error(&slurm("n[1-3]", "1(x2)", "")).contains("describes 3 nodes"));
    assert!(error(&[("SGE_ROOT", "/sge"), ("JOB_ID", "7"), ("PE_HOSTFILE", "FILE")]).contains("\"many\""));
    assert!(error(&[("PBS_JOBID", "7"), ("PBS_NODEFILE", "FILE.gone")]).contains(".gone"));
    assert!(error(&[("LSB_JOBID", "7"), ("LSB_MCPU_HOSTS", "a 2 b")]).contains("\"b\" has no number"));
}

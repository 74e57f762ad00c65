//! The command line, as the users of other launchers type it.

use crate::run::{Ended, launch, launch_script, launcher, run, start};
use std::fs;

crate::tests![
    both_launchers_spellings_place_ranks_alike,
    a_hostfile_is_read_however_it_was_saved,
    an_allocation_gives_the_hosts_and_can_only_be_narrowed,
    several_programs_share_one_world,
    variables_are_set_and_forwarded,
    what_follows_the_program_is_its_own,
    output_goes_to_files,
    ranks_are_bound_when_asked,
    a_mistake_is_named,
    a_switch_may_repeat_and_a_time_limit_be_none,
    the_subcommands_print,
];

/// The hosts of a dry run, as in `aa=0-3 bb=none`.
fn placed(ended: Ended) -> String {
    let text = String::from_utf8(ended.succeeded().stdout).unwrap();
    let host =
        |line: &str| format!("{}={}", line.split(' ').next().unwrap(), line.rsplit(' ').next().unwrap());
    Vec::from_iter(text.lines().skip(1).take_while(|line| !line.is_empty()).map(host)).join(" ")
}

fn dry_run(options: &str) -> Ended {
    run(launcher(&format!("--dry-run {options}"), "none"))
}

fn both_launchers_spellings_place_ranks_alike() {
    for (expected, spellings) in [
        ("aa=0-3 bb=4-5", &["-n 6 -H aa:4,bb:4", "-np 6 -hosts aa:4,bb:4", "--N=4 -NP=6 --HOST aa,bb"][..]),
        ("aa=0-3 bb=4-5", &["-n6 -host aa:4 -host bb:4", "-c 6 -machines aa:4,bb:4 --allow-run-as-root"]),
        ("aa=0,2 bb=1,3", &["-n 4 -H aa,bb --map-by node", "-n 4 -H aa:1,bb:1 -map-by NODE:OVERSUBSCRIBE"]),
        ("n1=0-1 n2=2-3", &["-ppn 2 -H n[1-2]", "--npernode 2 -H n1,n2", "--map-by ppr:2:node -H n1,n2"]),
        ("aa=0,3 bb=1-2", &["-n 1 -host aa a : -n 2 -host bb b : -n 1 -host aa"]),
        ("aa=0,2 bb=1,3", &["-n 2 -H aa,bb a : -n 2 -H aa,bb", "-H aa:1,bb:1 a : -H aa:1,bb:1"]),
        ("aa=0-1,4-5 bb=2-3,6-7", &["-n 4 -H aa,bb a : -n 4 -H aa,bb", "-H aa:2,bb:2 a : -H aa:2,bb:2"]),
        ("aa=0 bb=1-2 cc=3", &["-H aa,bb a : -H bb,cc"]),
    ] {
        for options in spellings {
            assert_eq!(placed(dry_run(&format!("{options} program"))), expected, "{options}");
        }
    }
}

fn a_hostfile_is_read_however_it_was_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (path, text) = (file.path().display(), "\u{feff}# größe\r\naa slots=2\r\n\r\nbb:1\r\n");
    for bytes in [text.into(), Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))] {
        fs::write(&file, bytes).unwrap();
        for flag in ["-f", "-hostfile", "--machinefile"] {
            assert_eq!(placed(dry_run(&format!("{flag} {path} program"))), "aa=0-1 bb=2");
        }
    }
    assert_eq!(placed(dry_run(&format!("-f {path} -H bb program"))), "bb=0");
    dry_run(&format!("-f {path} -H cc program")).failed(125, &["cc is not among the hosts"]);
    let mut in_pod = launcher("--dry-run program", "none");
    in_pod.env("HYDRA_HOST_FILE", file.path());
    assert_eq!(placed(run(in_pod)), "aa=0-1 bb=2");

    fs::write(&file, "aa\n").unwrap();
    dry_run(&format!("-f {path} program")).failed(0, &["aa gets one rank"]);
    fs::write(&file, "aa\nbb 4\n").unwrap();
    dry_run(&format!("-f {path} program")).failed(125, &[&path.to_string(), "line 2", "bb slots=4"]);
    dry_run("-f /dev/zero program").failed(125, &["larger than"]);
}

fn an_allocation_gives_the_hosts_and_can_only_be_narrowed() {
    let in_slurm = |nodes: &str, tasks: &str, options: &str| {
        let mut command = launcher(&format!("--dry-run {options} program"), "none");
        command.envs([("SLURM_JOB_ID", "1"), ("SLURM_JOB_NODELIST", nodes), ("SLURM_TASKS_PER_NODE", tasks)]);
        command.env_remove("SLURM_JOB_CPUS_PER_NODE");
        run(command)
    };
    assert_eq!(placed(in_slurm("n[09-11]", "2(x2),1", "")), "n09=0-1 n10=2-3 n11=4");
    assert_eq!(placed(in_slurm("n[09-11]", "2(x2),1", "-H n10")), "n10=0-1");
    assert_eq!(placed(in_slurm("localhost", "1", "-n 3")), "localhost=0-2");
    in_slurm("n[09-11]", "2(x3)", "-H n12").failed(125, &["n12 is not among"]);
    in_slurm("n[09-11]", "2(x3)", "-n 7").failed(125, &["--oversubscribe"]);
    in_slurm("n[09-11", "1", "").failed(125, &["SLURM_JOB_NODELIST", "n[09-11"]);
}

fn several_programs_share_one_world() {
    let mut command = launch("-n 1", "count");
    command.args([":", "-np", "2", "-l", "-env", crate::programs::VARIABLE, "embedded"]);
    command.arg(crate::run::this_program());
    assert_eq!(run(command).succeeded().lines(), ["[0] 3 ranks", "[1] 3 ranks", "[2] 3 ranks"]);
}

fn variables_are_set_and_forwarded() {
    let script = "echo $A $B $C $D $(pwd)";
    let mut command = launch_script("-n 1 -x A=a=1 -genv B -2 -genv C=3 -env D 4 -wdir /", script, "none");
    command.args([":", "-n", "1", "-x", "A=own", "--wd=/proc", "sh", "-c", script]);
    assert_eq!(run(command).succeeded().lines(), ["a=1 -2 3 4 /", "own -2 3 /proc"]);
    run(launcher("-n 1 -x NOT_SET_AT_ALL true", "none")).failed(0, &["NOT_SET_AT_ALL is not set"]);
}

fn what_follows_the_program_is_its_own() {
    assert_eq!(run(launcher("-n 1 echo -np 4 -- --help", "none")).succeeded().lines(), ["-np 4 -- --help"]);
    assert_eq!(run(launcher("-n 1 -- echo a : b", "none")).succeeded().lines(), ["a : b"]);
}

fn output_goes_to_files() {
    let folder = tempfile::tempdir().unwrap();
    for (options, out, err) in [
        ("--output-filename 100%r", "100%r.1.out", "100%r.1.err"),
        ("-outfile-pattern o%r -errfile-pattern e%r", "o1", "e1"),
    ] {
        let mut command = launch_script(&format!("-n 2 {options}"), "echo out; echo err >&2", "none");
        command.current_dir(&folder);
        assert_eq!(run(command).succeeded().stdout, b"");
        let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
        assert_eq!([read(out), read(err)], ["out\n", "err\n"]);
    }
}

fn ranks_are_bound_when_asked() {
    assert_eq!(run(launch_script("-n 3 -bind-to hwthread", "nproc", "none")).succeeded().lines(), ["1"; 3]);
    run(launch_script("-n 1 --map-by slot:PE=100000", "nproc", "none")).failed(125, &["cannot bind"]);
}

fn a_mistake_is_named() {
    for (options, status, mention) in [
        ("--mca btl tcp program", 2, "--mca is not supported; see --transport"),
        ("-nolocal program", 2, "-nolocal is not supported"),
        ("-hostfil hosts program", 2, "--hostfile"),
        ("--map-by socket program", 2, "only slot, node"),
        ("--bind-to board program", 2, "\"board\" is not none"),
        ("--ports 9-1 program", 2, "not a range of ports"),
        ("-H -oProxyCommand=x program", 2, "not a host name"),
        ("-genv NAME", 2, "needs a name and a value"),
        ("-n", 2, "a value is required"),
        ("-n 1 program :", 2, "<PROGRAM>"),
        ("-n 3 -H aa:2 program", 125, "--oversubscribe"),
        ("-H me@aa --launcher slurm program", 125, "a user or a port"),
        ("-f /no/such/file program", 125, "/no/such/file"),
    ] {
        dry_run(options).failed(status, &[mention]);
    }
    run(launch("-n 2 --interface nowhere0", "count")).failed(1, &["no interface nowhere0"]);
}

fn a_switch_may_repeat_and_a_time_limit_be_none() {
    for none in ["", "-1"] {
        let mut command = launcher("-l --oversubscribe -n 1 echo a : --oversubscribe -l -n 1 echo b", "none");
        command.env("MPIEXEC_TIMEOUT", none);
        assert_eq!(run(command).succeeded().lines(), ["[0] a", "[1] b"]);
    }
}

fn the_subcommands_print() {
    let printed = |words| String::from_utf8(run(launcher(words, "none")).succeeded().stdout).unwrap();
    assert!(printed("completions bash").contains("--hostfile") && printed("manual").contains("hostfile"));
    let job = start(launch_script("-n 2", "echo ready; sleep 60", "none"));
    job.wait_for("ready", 2);
    let (listing, pid) = (printed("ps"), job.launcher.id().to_string());
    let line = listing.lines().find(|line| line.split_whitespace().nth(1) == Some(&pid)).unwrap();
    assert!(line.contains(":2  ") && line.contains("sh -c 'echo ready; sleep 60'"), "{line}");
}

use crate::hosts::Binding;
use std::fs;

/// Two packages of two cores, numbered as servers number them: packages alternate, and a core's second
/// thread comes after all first threads.
fn on_server(binding: &str, allowed: &[usize], ranks: usize) -> Result<Vec<Vec<usize>>, String> {
    let sysfs = tempfile::tempdir().unwrap();
    for cpu in 0..8 {
        let folder = sysfs.path().join(format!("cpu{cpu}"));
        fs::create_dir_all(folder.join("topology")).unwrap();
        fs::create_dir(folder.join(format!("node{}", cpu % 2))).unwrap();
        fs::write(folder.join("topology/thread_siblings_list"), format!("{},{}\n", cpu % 4, cpu % 4 + 4))
            .unwrap();
        fs::write(folder.join("topology/core_siblings_list"), ["0,2,4,6\n", "1,3,5,7\n"][cpu % 2]).unwrap();
    }
    binding.parse::<Binding>()?.cpu_sets_in(sysfs.path(), allowed, ranks)
}

#[test]
fn neighbouring_ranks_get_neighbouring_units() {
    let sets = |binding, ranks| on_server(binding, &[0, 1, 2, 3, 4, 5, 6, 7], ranks).unwrap();
    assert_eq!(sets("core", 3), [[0, 4], [2, 6], [1, 5]]);
    assert_eq!(sets("hwthread", 3), [[0], [4], [2]]);
    assert_eq!(sets("core:2", 2), [[0, 4, 2, 6], [1, 5, 3, 7]]);
    assert_eq!(sets("Socket", 3), [[0, 2, 4, 6], [0, 2, 4, 6], [1, 3, 5, 7]]);
    assert_eq!(sets("numa", 2), [[0, 2, 4, 6], [1, 3, 5, 7]]);
}

#[test]
fn only_allowed_cpus_are_used() {
    assert_eq!(on_server("core", &[2, 3], 4).unwrap(), [[2], [2], [3], [3]]);
    assert!(on_server("core:3", &[2, 3], 1).is_err());
    assert!(on_server("l3cache", &[0], 1).unwrap_err().contains("cpu0/cache"));
    assert_eq!("hwthread".parse::<Binding>().unwrap().cpu_sets(1).unwrap()[0].len(), 1);
}

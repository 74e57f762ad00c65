use super::list;
use crate::hosts::{Demand, Hosts, Order, Policy};
use crate::seeded::for_all;
use proptest::prelude::*;

const BY_SLOT: Policy = Policy { order: Order::BySlot, ranks_per_host: None, oversubscribe: false };
const BY_NODE: Policy = Policy { order: Order::ByNode, ..BY_SLOT };
const CROWDED: Policy = Policy { oversubscribe: true, ..BY_SLOT };

fn place(hosts: &str, ranks: Option<usize>, policy: Policy) -> Result<Vec<usize>, String> {
    Ok(list(hosts).place(&[Demand { ranks, ..Demand::default() }], policy)?.host_of_rank)
}

#[test]
fn ranks_go_where_mpirun_puts_them() {
    let two_each = Policy { ranks_per_host: Some(2), ..BY_SLOT };
    for (hosts, ranks, policy, expected) in [
        ("a:4,b:4,c:4", Some(6), BY_SLOT, &[0, 0, 0, 0, 1, 1][..]),
        ("a:4,b:4,c:4", Some(6), BY_NODE, &[0, 1, 2, 0, 1, 2]),
        ("a:1,b:3", None, BY_NODE, &[0, 1, 1, 1]),
        ("a,a,b", None, BY_SLOT, &[0, 0, 1]),
        ("a:2,b:2,c:2", Some(12), CROWDED, &[0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2]),
        ("a,b", Some(5), BY_SLOT, &[0, 0, 0, 1, 1]),
        ("a,b,c,d", Some(8), BY_NODE, &[0, 1, 2, 3, 0, 1, 2, 3]),
        ("a:4,b", None, two_each, &[0, 0, 1, 1]),
    ] {
        assert_eq!(place(hosts, ranks, policy).unwrap(), expected, "{hosts}");
    }
}

#[test]
fn stated_slots_are_a_limit() {
    let refusal = place("a:2,b:2", Some(5), BY_SLOT).unwrap_err();
    assert_eq!(refusal, "5 ranks are more than the 4 free slots; --oversubscribe allows that");
    assert!(place("a:2", None, Policy { ranks_per_host: Some(3), ..BY_SLOT }).is_err());
    assert!(place("a,b", Some(5), Policy { ranks_per_host: Some(2), ..BY_SLOT }).is_err());
    assert!(place("a", Some(usize::MAX), BY_SLOT).is_err());
    let capped = Hosts::from_hostfile("a slots=1 max_slots=2").unwrap();
    assert!(capped.place(&[Demand::of(3)], CROWDED).unwrap_err().contains("max_slots"));
    assert!(Hosts::local().place(&[Demand::of(4096)], BY_SLOT).is_ok());
}

#[test]
fn programs_are_numbered_from_left_to_right() {
    let on_first = Demand { among: Some(vec![0]), ..Demand::of(2) };
    let placed = list("a:3,b:3").place(&[Demand::of(1), Demand::default(), on_first], BY_SLOT).unwrap();
    assert_eq!((placed.host_of_rank, placed.ranks_of_program), (vec![0, 1, 1, 1, 0, 0], vec![1, 3, 2]));
    assert!(list("a:3").place(&[Demand::default(), Demand::default()], BY_SLOT).is_err());
}

#[test]
fn a_later_job_takes_free_slots_and_then_the_least_loaded_host() {
    let beside = |running: &[usize], ranks| {
        list("a:2,b:2,c:2").place_beside(running, &[Demand::of(ranks)], CROWDED).unwrap().host_of_rank
    };
    assert_eq!(beside(&[2, 1, 0], 2), [1, 2]);
    assert_eq!(beside(&[3, 2, 4], 1), [1]);
}

#[test]
fn no_host_is_overfilled_while_another_has_room() {
    let slots = proptest::collection::vec(1..6usize, 1..6);
    for_all((slots, 1..40usize, any::<bool>(), any::<bool>()), |(slots, ranks, by_node, oversubscribe)| {
        let hosts: Vec<_> =
            slots.iter().enumerate().map(|(host, slots)| format!("n{host}:{slots}")).collect();
        let policy = Policy { oversubscribe, ..if by_node { BY_NODE } else { BY_SLOT } };
        let fits = ranks <= slots.iter().sum();
        let Ok(placed) = place(&hosts.join(","), Some(ranks), policy) else {
            return assert!(!fits && !oversubscribe);
        };
        assert!(placed.len() == ranks && (fits || oversubscribe) && (by_node || placed.is_sorted()));
        for (host, &slots) in slots.iter().enumerate() {
            let taken = placed.iter().filter(|&&it| it == host).count();
            assert!(if fits { taken <= slots } else { taken >= slots });
        }
    });
}

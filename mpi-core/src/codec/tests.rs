use super::{decode, encode, encode_for_sharing, read, write};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde::de::{DeserializeOwned, IgnoredAny, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::fmt::Debug;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Unit;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Numbers(Vec<i16>),
    Text(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Flat {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    bytes: Vec<u8>,
    #[serde(flatten)]
    rest: BTreeMap<String, Untagged>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Tree {
    Bare,
    Unit(Unit, ()),
    Scalars { small: i8, large: u64, wide: (i128, u128), letter: char, flag: bool, real: (f32, f64) },
    Arrays(Vec<f64>, Box<[f32]>, Vec<usize>, Vec<i32>, VecDeque<u16>, [u8; 3]),
    Flat(Flat),
    Maybe(Option<Box<Tree>>),
    Many(Vec<Tree>),
}

fn trees() -> impl Strategy<Value = Tree> {
    let untagged =
        prop_oneof![any::<Vec<i16>>().prop_map(Untagged::Numbers), "[a-zé]{0,300}".prop_map(Untagged::Text)];
    let flat = (
        prop::collection::vec(any::<u8>(), 0..6000),
        prop::collection::btree_map("[A-Z]{1,40}", untagged, 0..20),
    );
    let leaf = prop_oneof![
        Just(Tree::Bare),
        Just(Tree::Unit(Unit, ())),
        Just(Tree::Maybe(None)),
        (any::<(i8, u64, (i128, u128), char, bool, (f32, f64))>(), 0..64).prop_map(
            |((small, large, wide, letter, flag, real), shift)| {
                Tree::Scalars { small, large: large >> shift, wide, letter, flag, real }
            }
        ),
        any::<(Vec<f64>, Vec<f32>, Vec<usize>, Vec<i32>, VecDeque<u16>, [u8; 3])>()
            .prop_map(|(a, b, c, d, e, f)| Tree::Arrays(a, b.into(), c, d, e, f)),
        flat.prop_map(|(bytes, rest)| Tree::Flat(Flat { bytes, rest })),
    ];
    leaf.prop_recursive(3, 30, 20, |inner| {
        prop_oneof![
            inner.clone().prop_map(|tree| Tree::Maybe(Some(tree.into()))),
            prop::collection::vec(inner, 0..20).prop_map(Tree::Many),
        ]
    })
}

fn comes_back<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: &T) {
    let (bytes, mut written) = (encode(value).unwrap(), Vec::new());
    write(&mut written, value).unwrap();
    assert_eq!(written, *bytes);
    assert_eq!(*encode_for_sharing(value, None).unwrap(), *bytes);
    assert_eq!(&decode::<T>(&bytes).unwrap(), value);
    assert_eq!(&read::<T>(&mut &bytes[..], bytes.len()).unwrap(), value);
    decode::<IgnoredAny>(&bytes).unwrap();
}

proptest! {
    #![proptest_config(Config { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_value_comes_back_also_from_plain_messagepack(tree in trees()) {
        comes_back(&tree);
        prop_assert_eq!(decode::<Tree>(&rmp_serde::to_vec_named(&tree).unwrap()).unwrap(), tree);
    }

    #[test]
    fn damaged_bytes_never_panic(tree in trees(), changes: Vec<(usize, u8)>) {
        let mut bytes = encode(&tree).unwrap();
        prop_assert!(decode::<Tree>(&bytes[..bytes.len() - 1]).is_err());
        for (at, byte) in changes.into_iter().take(20) {
            let at = at % bytes.len().min(200);
            bytes[at] = byte;
            prop_assert_eq!(decode::<Tree>(&bytes).is_ok(), read::<Tree>(&mut &bytes[..], bytes.len()).is_ok());
        }
    }
}

#[test]
fn options_keep_their_depth() {
    comes_back(&[None, Some(None), Some(Some(None)), Some(Some(Some(())))]);
    comes_back(&[None, Some(None), Some(Some(7))]);
}

#[test]
fn a_unit_struct_comes_back_in_an_untagged_enum() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Marked {
        Number { number: u8, mark: Unit, maybe: Option<Unit> },
    }
    comes_back(&Marked::Number { number: 1, mark: Unit, maybe: Some(Unit) });
}

#[test]
fn an_option_of_itself_is_refused_and_a_linked_list_is_not() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Chain(Option<Box<Chain>>);
    assert!(decode::<Chain>(&[1]).unwrap_err().to_string().contains("512 deep"));

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct List(u8, Option<Box<List>>);
    comes_back(&(0..500).fold(List(0, None), |rest, _| List(1, Some(rest.into()))));
}

#[test]
fn a_false_length_is_not_passed_on_as_a_hint() {
    struct Hint;
    impl<'de> Visitor<'de> for Hint {
        type Value = ();

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("items")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<(), A::Error> {
            assert_eq!(items.size_hint(), Some(2));
            Ok(())
        }
    }
    let mut decoder = super::Decoder::new(&[0xdd, 0xff, 0xff, 0xff, 0xff, 1, 2][..]);
    assert!(decoder.deserialize_seq(Hint).is_err());
}

#[test]
fn packed_numbers_can_be_read_as_any_sequence() {
    let bytes = encode(&vec![-1i16, 2, -300]).unwrap();
    assert_eq!(bytes[..], [0xc7, 6, 34, 0xff, 0xff, 2, 0, 0xd4, 0xfe]);
    assert_eq!(decode::<Vec<i64>>(&bytes).unwrap(), [-1, 2, -300]);
    assert_eq!(decode::<(i8, Option<u8>, f64)>(&bytes).unwrap(), (-1, Some(2), -300.0));
    assert!(decode::<[i16; 2]>(&bytes).is_err() && decode::<Vec<u16>>(&bytes).is_err());
    assert_eq!(decode::<Vec<u8>>(&encode(&bytes::Bytes::from("ab")).unwrap()).unwrap(), b"ab");
}

#[test]
fn a_visitor_of_the_users_sees_each_number() {
    struct Doubler;
    impl<'de> Visitor<'de> for Doubler {
        type Value = Vec<u32>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("numbers")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<u32>, A::Error> {
            std::iter::from_fn(|| items.next_element::<u32>().transpose()).map(|item| Ok(2 * item?)).collect()
        }
    }
    fn doubled<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u32>, D::Error> {
        from.deserialize_seq(Doubler)
    }
    #[derive(Deserialize)]
    struct Doubled(#[serde(deserialize_with = "doubled")] Vec<u32>);
    assert_eq!(decode::<Doubled>(&encode(&vec![1u32, 2]).unwrap()).unwrap().0, [2, 4]);
}

#[test]
fn a_vec_is_read_in_one_copy() {
    struct Counted<'a>(&'a [u8], usize);
    impl std::io::Read for Counted<'_> {
        fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
            self.1 += 1;
            self.0.read(into)
        }
    }
    let bytes = encode(&vec![0.5; 100_000]).unwrap();
    let mut counted = Counted(&bytes, 0);
    assert_eq!(read::<Vec<f64>>(&mut counted, bytes.len()).unwrap(), [0.5; 100_000]);
    assert_eq!(counted.1, 2);
}

#[test]
fn deep_nesting_and_false_lengths_are_refused() {
    for first in [0x91, 0xc1] {
        assert!(decode::<IgnoredAny>(&[first; 100_000]).unwrap_err().to_string().contains("512 deep"));
    }
    let deep = (0..255).fold(Tree::Bare, |tree, _| Tree::Many(vec![tree]));
    comes_back(&deep);
    assert!(decode::<Tree>(&encode(&Tree::Many(vec![deep])).unwrap()).is_err());
    let bytes = [0xc9, 0xff, 0xff, 0xff, 0xf8, 56];
    assert!(decode::<Vec<f64>>(&bytes).is_err() && read::<Vec<f64>>(&mut &bytes[..], 6).is_err());
}

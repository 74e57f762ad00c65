//! What an entry of a part is.

use crate::refusal;
use crate::region::Region;
use mpi_core::Result;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Label {
    pub name: String,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Content {
    Value,
    Common,
    Slice(Item),
    Block {
        item: Item,
        shape: Vec<usize>,
        region: Region,
    },
    /// That many, of the communicator with the entry's name.
    Messages(usize),
}

/// A type of plain data, known by its name without module paths, so that it may move.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Item {
    name: String,
    pub bytes: usize,
}

impl Item {
    pub fn of<T>() -> Result<Self> {
        let item = Self {
            name: mpi_core::without_paths(std::any::type_name::<T>()).collect(),
            bytes: size_of::<T>(),
        };
        if item.bytes == 0 { Err(refusal(format!("{item} cannot be saved"))) } else { Ok(item) }
    }
}

impl Content {
    /// Whether other ranks may read it.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Common | Self::Block { .. })
    }
}

impl fmt::Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` of {} bytes", self.name, self.bytes)
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value => f.write_str("a value"),
            Self::Common => f.write_str("a common value"),
            Self::Slice(item) => write!(f, "a slice of {item}"),
            Self::Block { item, shape, .. } => write!(f, "an array {shape:?} of {item}"),
            Self::Messages(count) => write!(f, "{count} messages"),
        }
    }
}

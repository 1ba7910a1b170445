//! A list of containers with a bound on its length.

use std::fmt;
use std::ops::Deref;

use serde::Deserialize;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};

use super::container::Container;

const MAX_CONTAINERS: usize = 2048;

/// A pod's `containers` or `initContainers`. Parsing fails for a list that is too long, because a
/// parsed container takes many times the memory of its shortest JSON.
pub struct ContainerList<'a>(Vec<Container<'a>>);

impl<'de: 'a, 'a> Deserialize<'de> for ContainerList<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for ContainerList<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of containers")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(container) = items.next_element()? {
            if self.0.len() == MAX_CONTAINERS {
                return Err(A::Error::custom(format_args!(
                    "it has more than {MAX_CONTAINERS} containers"
                )));
            }
            self.0.push(container);
        }
        Ok(self)
    }
}

impl<'a> Deref for ContainerList<'a> {
    type Target = [Container<'a>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

//! Reads a map past its mistakes of shape, at the first of which serde would stop.

use serde::de::DeserializeOwned;
use serde_path_to_error::Segment;
use serde_yaml::Value;

use crate::source::{Place, Problems};

/// Each takes another pass over the value.
const MAX_MISTAKES: usize = 12;

/// Notes each key that is unknown or has the wrong kind of value, and reads the rest without it.
/// Where it notes one, the result serves only to find more: a limit may be missing from it.
pub fn read<T: DeserializeOwned>(
    mut value: Value,
    place: &Place,
    found: &mut Problems,
) -> Option<T> {
    let mut removed: Vec<String> = Vec::new();
    for _ in 0..MAX_MISTAKES {
        let error = match serde_path_to_error::deserialize(&value) {
            Ok(read) => return Some(read),
            Err(error) => error,
        };
        let cause = error.inner().to_string();
        if !removed.iter().any(|key| cause == format!("missing field `{key}`")) {
            match place.read(value.clone()) {
                Ok(read) => return Some(read),
                Err(problem) => found.push(problem),
            }
        }
        let keys: Vec<_> = error.path().iter().map_while(key).collect();
        let (last, outer) = keys.split_last()?;
        let map = outer.iter().try_fold(&mut value, |value, key| value.get_mut(key))?;
        map.as_mapping_mut()?.shift_remove(last)?;
        removed.push(last.to_string());
    }
    None
}

fn key(segment: &Segment) -> Option<&str> {
    match segment {
        Segment::Map { key } => Some(key),
        _ => None,
    }
}

//! A serde adapter that stores each item of a list relative to the line of the previous item. The
//! numbers are then small and repetitive, which makes the encoding shorter and faster to compress.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub trait HasLines: Copy {
    fn get_first_line(&self) -> u32;

    /// Adds `delta` to every line number, wrapping on overflow.
    fn shift_lines(&mut self, delta: u32);
}

pub fn serialize<T: HasLines + Serialize, S: Serializer>(
    items: &[T],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let mut previous_line = 0;
    serializer.collect_seq(items.iter().map(|&(mut item)| {
        let base_line = std::mem::replace(&mut previous_line, item.get_first_line());
        item.shift_lines(base_line.wrapping_neg());
        item
    }))
}

pub fn deserialize<'de, T: HasLines + Deserialize<'de>, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    let mut items = Vec::<T>::deserialize(deserializer)?;
    let mut previous_line = 0;
    for item in &mut items {
        item.shift_lines(previous_line);
        previous_line = item.get_first_line();
    }
    Ok(items)
}

/// Implements [`HasLines`] for a type whose line numbers are the given fields, first line first.
macro_rules! impl_has_lines {
    ($type:ty: $($first:ident).+ $(, $($other:ident).+)*) => {
        impl $crate::source::line_deltas::HasLines for $type {
            fn get_first_line(&self) -> u32 {
                self.$($first).+
            }

            fn shift_lines(&mut self, delta: u32) {
                self.$($first).+ = self.$($first).+.wrapping_add(delta);
                $(self.$($other).+ = self.$($other).+.wrapping_add(delta);)*
            }
        }
    };
}
pub(crate) use impl_has_lines;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::position::SourceRange;

    impl_has_lines!(SourceRange: start.line, end.line);

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Ranges(#[serde(with = "super")] Vec<SourceRange>);

    #[test]
    fn unsorted_lines_read_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut create_range = |_| SourceRange::new((random.u32(..), 1), (random.u32(..), 2));
        let ranges = Ranges((0..100).map(&mut create_range).collect());
        let bytes = postcard::to_vec(&ranges).unwrap();
        assert_eq!(postcard::from_bytes::<Ranges>(&bytes).unwrap(), ranges);
    }
}

//! Delta debugging over a list.

use super::error::Result;

/// Removes chunks of `items`, of halving length, while `is_interesting` accepts the remainder.
pub fn minimize<T: Clone>(
    mut items: Vec<T>,
    mut is_interesting: impl FnMut(&[T]) -> Result<bool>,
) -> Result<Vec<T>> {
    let mut chunk_length = items.len();
    while chunk_length > 0 {
        let mut start = 0;
        while start < items.len() {
            let end = items.len().min(start + chunk_length);
            let remainder = [&items[..start], &items[end..]].concat();
            if is_interesting(&remainder)? {
                items = remainder;
            } else {
                start = end;
            }
        }
        chunk_length = if chunk_length == 1 {
            0
        } else {
            chunk_length.div_ceil(2)
        };
    }
    Ok(items)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn minimize_keeps_only_required_items() {
        let is_interesting = |items: &[u32]| Ok(items.contains(&3) && items.contains(&77));
        assert_eq!(
            minimize((0..100).collect(), is_interesting).unwrap(),
            [3, 77]
        );
    }

    #[test]
    fn minimize_removes_irrelevant_list_in_one_test() {
        let mut test_count = 0;
        let items = minimize(vec![1, 2, 3], |_| {
            test_count += 1;
            Ok(true)
        });
        assert_eq!((items.unwrap().len(), test_count), (0, 1));
    }
}

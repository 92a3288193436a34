//! Runs blocking operations, such as child processes, in parallel.

/// Applies `operation` to `items`, `job_count` at a time, and returns the results in order.
pub fn map_in_parallel<T: Sync, R: Send>(
    items: &[T],
    job_count: usize,
    operation: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let mut results = Vec::with_capacity(items.len());
    for chunk in items.chunks(job_count.max(1)) {
        std::thread::scope(|scope| {
            let threads: Vec<_> = chunk[1..]
                .iter()
                .map(|item| scope.spawn(|| operation(item)))
                .collect();
            results.push(operation(&chunk[0]));
            for thread in threads {
                results.push(
                    thread
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                );
            }
        });
    }
    results
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_order_of_items() {
        assert_eq!(
            map_in_parallel(&[1, 2, 3, 4, 5], 2, |item| item * 2),
            [2, 4, 6, 8, 10]
        );
    }
}

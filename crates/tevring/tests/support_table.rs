//! Keeps the manual's table of operations true.

#[test]
fn the_manual_lists_each_operation_as_the_code_describes_it() {
    let manual = include_str!("../../../docs/operations.md");
    let table = manual.lines().skip_while(|line| !line.starts_with("| Operation |")).skip(2);
    let listed: Vec<_> = table.take_while(|line| line.starts_with('|')).collect();
    let described = tevring::op::SUPPORT.iter().map(|facts| {
        let kernel = facts.first_kernel().unwrap_or("never");
        // In the manual, a pool is one of buffers.
        let fallback = facts.fallback().to_string().replace("pool", "worker thread");
        format!("| `{}` | {kernel} | {fallback} |", facts.name())
    });
    assert_eq!(listed, described.collect::<Vec<_>>());
}

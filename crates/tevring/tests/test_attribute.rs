//! `#[tevring::test]` under the usual harness. The `tasks` suite has the options.

use std::time::Duration;

#[tevring::test(virtual_clock)]
async fn a_test_may_return_a_result() -> std::io::Result<()> {
    Ok(tevring::spawn(tevring::time::sleep(Duration::from_secs(3600))).await?)
}

#[tevring::test]
#[should_panic(expected = "it ran")]
async fn a_test_keeps_its_other_attributes() {
    tevring::task::yield_now().await;
    panic!("it ran");
}

#[tevring::test(threads = 2)]
#[should_panic(expected = "on core 1")]
async fn a_panic_on_any_core_fails_the_test(core: tevring::cores::Core) {
    assert!(core.index() == 0, "on core {}", core.index());
}

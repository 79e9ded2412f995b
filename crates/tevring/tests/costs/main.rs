//! What the loop does not spend: allocations, system calls and wake-ups.

mod allocations;
mod counting_allocator;
mod operations;
mod system_calls;
mod wake_ups;

use tevring_testkit::{on_every_setup, once, run};

fn main() {
    run(
        on_every_setup![
            allocations::none_for_ready_watches,
            allocations::none_for_interest_changes,
            allocations::none_for_repeating_timers,
            allocations::none_for_timer_resets,
            allocations::none_for_chains_of_timers,
            allocations::none_for_chains_of_immediates,
            allocations::none_for_signals,
            operations::none_for_pipes,
            operations::none_for_files,
            operations::none_for_send_and_recv,
            operations::none_for_messages,
            operations::none_for_multishot_receives,
            system_calls::none_for_a_context_that_runs_a_due_timer,
            wake_ups::none_while_idle,
        ],
        once![
            counting_allocator::sees_every_kind_of_allocation,
            system_calls::none_for_the_default_context,
        ],
    )
}

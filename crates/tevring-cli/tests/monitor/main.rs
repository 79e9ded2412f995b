//! `tevring top` and `tevring trace`, on real processes that publish. No speed is asserted.

#[allow(dead_code)]
#[path = "../command/support.rs"]
mod command;
#[path = "../../src/top/live/terminal.rs"]
mod full_screen;
mod live;
mod once;
mod prometheus;
mod publishers;
mod terminal;
mod trace;
mod untrusted;

use tevring_testkit::{Setup, on_every_setup, once};

fn main() {
    let on_main_setups = on_every_setup![
        once::a_loop_and_its_hung_handler_are_reported,
        once::a_nested_wait_is_no_stall,
        trace::what_is_running_is_unfinished_before_and_after_a_kill,
        live::a_hung_handler_shows_until_its_process_is_killed,
    ];
    let tests = once![
        once::json_keeps_its_fields,
        once::a_pid_brings_its_descendants_each_and_summed,
        once::handlers_are_sorted_and_filtered,
        once::a_wait_in_another_loop_is_a_stall,
        once::a_loop_at_work_has_a_rate,
        once::each_thread_has_its_loops,
        once::a_process_without_figures_is_explained,
        once::a_dead_child_is_mentioned_with_its_parent,
        once::a_closed_pipe_ends_quietly,
        prometheus::the_figures_are_in_base_units,
        trace::inner_calls_lie_within_outer_ones,
        trace::a_panic_is_named,
        trace::every_thread_is_there_and_the_hung_one_is_named,
        trace::a_reused_id_gives_the_latest_process,
        untrusted::names_stay_text,
        untrusted::damaged_records_do_not_hide_good_ones,
        untrusted::no_number_causes_a_panic,
        untrusted::thousands_of_records_take_little_memory,
        untrusted::another_users_claim_is_not_believed,
        untrusted::a_process_that_gave_root_up_keeps_its_record,
        untrusted::another_users_process_is_explained,
        live::keys_sort_and_filter,
        live::enter_shows_one_process,
        live::processes_come_and_go_and_scroll,
        live::any_size_will_do,
        live::names_stay_text,
        live::every_way_out_restores_the_terminal,
        live::a_suspended_view_gives_the_terminal_back,
        live::a_panic_restores_the_terminal,
        live::a_lost_terminal_ends_the_view,
        live::a_silent_process_fails_before_the_view_opens,
    ];
    let on_main_setups = on_main_setups.into_iter().map(|test| test.only_on(Setup::is_main));
    tevring_testkit::run(on_main_setups.collect(), tests)
}

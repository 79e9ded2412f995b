//! Runs the real `tevring` binary. Turns are tiny, and no speed is asserted.

mod bench;
mod bench_operations;
mod conventions;
mod echo;
mod probe;
mod run;
mod support;

fn main() {
    let on_every_setup = tevring_testkit::on_every_setup![
        echo::clients_get_their_own_bytes_back,
        echo::a_half_close_gets_the_rest_and_then_end_of_file,
        echo::resets_free_their_connections,
        echo::stalled_readers_starve_nobody_and_lose_nothing,
        echo::clients_beyond_the_limit_wait_their_turn,
        echo::a_signal_closes_the_connections_and_the_port,
    ];
    let tests = tevring_testkit::once![
        bench::json_keeps_its_fields,
        bench::ratios_are_paired_by_round,
        bench::rows_run_what_they_claim_whatever_the_environment,
        bench::a_missing_flag_is_a_row_that_says_why,
        bench::a_refused_ring_is_rows_that_say_why,
        bench::chosen_rows_make_no_call_for_the_others,
        bench::the_soft_descriptor_limit_is_raised,
        bench::a_low_hard_descriptor_limit_is_explained,
        bench::a_refusal_to_pin_is_reported,
        bench::the_table_fits_the_terminal,
        bench::progress_shows_on_a_terminal,
        bench_operations::every_row_runs_on_a_full_kernel,
        bench_operations::a_refused_ring_is_rows_that_say_why,
        bench_operations::a_missing_feature_is_a_row_that_says_why,
        bench_operations::accept_serves_10000_clients_unless_told_otherwise,
        bench_operations::one_cpu_is_reported,
        bench_operations::a_low_hard_descriptor_limit_is_explained,
        bench_operations::randread_leaves_its_file_alone,
        bench_operations::randread_explains_a_file_it_cannot_use,
        bench_operations::xattr_reports_hold_up_and_leaves_no_file,
        bench_operations::xattr_explains_a_directory_it_cannot_use,
        conventions::help_has_examples,
        conventions::the_man_page_and_completions_have_every_option,
        conventions::bad_arguments_exit_with_2,
        conventions::bad_variables_exit_with_2,
        conventions::a_closed_pipe_ends_quietly,
        conventions::a_full_disk_exits_with_1,
        echo::the_address_is_announced,
        echo::ipv6_is_served,
        echo::a_port_in_use_exits_with_1,
        echo::a_refused_ring_is_explained,
        echo::epoll_makes_no_io_uring_call,
        probe::json_keeps_its_fields,
        probe::text_lists_every_feature,
        probe::a_disabled_feature_says_so,
        probe::a_refused_ring_gets_advice,
        run::the_program_takes_over_the_process,
        run::the_folder_goes_first_as_an_absolute_path,
        run::options_override_variables_which_pass_unchecked,
        run::stats_and_stall_set_their_variables,
        run::sigpipe_is_not_left_ignored,
        run::a_program_that_cannot_run_exits_as_in_a_shell,
        run::the_library_is_found_from_the_command,
        run::a_folder_that_the_linker_would_split_is_refused,
        run::only_an_rpath_needs_preload,
        run::json_gives_the_plan_and_runs_nothing,
    ];
    tevring_testkit::run(on_every_setup, tests)
}

//! The line for a handler that runs for too long.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixDatagram, UnixListener, UnixStream};
use std::thread::sleep;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tevring::monitor::log_line;
use tevring::{Context, ErrorKind, Interest, Signal, op, task};
use tevring_testkit::{Setup, in_child, skip};

use crate::support::{lines_of, ms, need_root, run_handler, set_variable, with_stderr};

tests! {
    on_every_setup: [
        each_kind_of_handler_is_named_with_its_place,
        the_line_tells_waiting_from_computing,
        a_nested_loops_time_is_the_inner_handlers,
        a_wait_in_another_context_is_the_outer_handlers,
    ],
    once: [
        the_builder_comes_before_the_variable,
        a_misspelt_variable_is_named,
        a_process_logs_ten_lines_at_a_time,
        a_child_has_an_allowance_of_its_own,
        a_long_line_is_cut_to_what_a_pipe_takes_at_once,
        the_journal_and_a_parents_socket_get_the_line,
        a_child_does_not_log_the_handler_that_forked_it,
        a_full_standard_error_holds_nothing_up,
        the_line_goes_to_syslog_rather_than_into_data,
    ],
}

/// Far above what a busy machine adds to a quick handler.
const THRESHOLD: Duration = ms(200);

fn stall() {
    sleep(THRESHOLD + ms(1));
}

/// How long it ran, and how much of that was CPU, in milliseconds.
fn times_in(line: &str) -> [f64; 2] {
    let mut numbers =
        line.split_once(" ran for ").unwrap().1.split(' ').filter_map(|it| it.parse().ok());
    [(); 2].map(|()| numbers.next().unwrap())
}

#[track_caller]
fn assert_names(line: &str, kind: &str, function: &str, at: u32) {
    let start =
        format!("tevring: stall: {kind} monitoring::stall_log::{function}::{{{{closure}}}}");
    assert!(line.starts_with(&start) && line.contains(&format!(" at {}:{at} ", file!())), "{line}");
}

fn each_kind_of_handler_is_named_with_its_place(setup: &Setup) {
    let (ctx, (reader, mut writer)) =
        (setup.builder().stall(ms(1)).build().unwrap(), io::pipe().unwrap());
    let (stall, remote) = (|| sleep(ms(2)), ctx.remote().unwrap());
    writer.write_all(b"x").unwrap();
    #[rustfmt::skip]
    let expected = [
        ("immediate", line!(), ctx.immediate(move |_| stall()).detach()),
        ("immediate", line!(), remote.post(move |_| stall()).unwrap()),
        ("timer", line!(), ctx.after(ms(1), move |_| stall()).detach()),
        ("timer", line!(), ctx.every(ms(1), move |_, tick| (stall(), tick.cancel()).0).detach()),
        ("watch", line!(), ctx.watch(reader, Interest::READ, move |_, it| (stall(), it.cancel()).0).unwrap().detach()),
        ("signal", line!(), ctx.signal(Signal::USR1, move |_, it| (stall(), it.cancel()).0).unwrap().detach()),
        ("completion", line!(), ctx.submit(op::Statx::path("/"), move |_, _| stall()).detach()),
        ("task", line!(), drop(ctx.spawn(async move { stall() }))),
        ("task", line!(), ctx.immediate(move |_| drop(task::spawn(async move { stall() }))).detach()),
    ];
    drop(remote);
    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::USR1)
        .unwrap();
    let lines = lines_of(|| ctx.run().unwrap());
    for (kind, at, ()) in expected {
        let line =
            lines.iter().find(|line| line.contains(kind) && line.contains(&format!(":{at} ")));
        let line = line.unwrap_or_else(|| panic!("no {kind} at {at} in {lines:#?}"));
        assert_names(line, kind, "each_kind_of_handler_is_named_with_its_place", at);
    }
}

fn compute(span: Duration) {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let until = used() + span;
    while used() < until {}
}

fn the_line_tells_waiting_from_computing(setup: &Setup) {
    let ctx = setup.builder().stall(ms(50)).build().unwrap();
    // Neither of these is to be blamed on the handlers.
    compute(ms(30));
    let (at, lines) =
        (line!(), lines_of(|| ctx.block_on(async { (sleep(ms(60)), compute(ms(20))).0 }).unwrap()));
    let [duration, cpu] = times_in(&lines[0]);
    assert!(lines.len() == 1 && duration >= 80.0 && (20.0..28.0).contains(&cpu), "{lines:?}");
    assert!(lines[0].contains(&format!(":{at} ")) || lines[0].contains(&format!(":{} ", at + 1)));
}

fn a_nested_loops_time_is_the_inner_handlers(setup: &Setup) {
    let ctx = setup.builder().allow_nesting(true).stall(THRESHOLD).build().unwrap();
    let lines = lines_of(|| {
        run_handler(&ctx, |ctx| {
            // Nor is the wait a stall: the loop would serve anything that came.
            let _inner = ctx.after(THRESHOLD + ms(1), |_| stall());
            ctx.run().unwrap();
        });
    });
    assert!(lines.len() == 1 && lines[0].contains("stall: timer "), "{lines:?}");
}

fn a_wait_in_another_context_is_the_outer_handlers(setup: &Setup) {
    let [outer, inner] = [(); 2].map(|()| setup.builder().stall(THRESHOLD).build().unwrap());
    let lines = lines_of(|| {
        run_handler(&outer, move |_| {
            let _inner = inner.after(THRESHOLD + ms(1), |_| compute(THRESHOLD + ms(2)));
            inner.run().unwrap();
        });
    });
    let [inner, outer] = &lines[..] else { panic!("{lines:?}") };
    assert!(inner.contains("stall: timer ") && outer.contains("stall: immediate "), "{lines:?}");
    assert!(times_in(inner)[1] > 200.0 && times_in(outer)[1] < 50.0, "{lines:?}");
}

fn count_of_lines(ctx: &Context, handlers: usize) -> usize {
    lines_of(|| (0..handlers).for_each(|_| run_handler(ctx, |_| sleep(ms(2))))).len()
}

fn the_builder_comes_before_the_variable() {
    assert_eq!(count_of_lines(&Context::new().unwrap(), 1), 0);
    set_variable("TEVRING_STALL", " 0.001 S");
    assert_eq!(count_of_lines(&Context::new().unwrap(), 1), 1);
    for threshold in [Duration::ZERO, Duration::MAX] {
        assert_eq!(count_of_lines(&Context::builder().stall(threshold).build().unwrap(), 1), 0);
    }
}

fn a_misspelt_variable_is_named() {
    for name in ["TEVRING_STALL", "TEVRING_STATS"] {
        set_variable(name, "often");
        let error = Context::new().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().starts_with(&format!("{name}: \"often\"")), "{error}");
        set_variable(name, "Off");
    }
}

fn a_process_logs_ten_lines_at_a_time() {
    let ctx = Context::builder().stall(ms(1)).build().unwrap();
    assert_eq!(count_of_lines(&ctx, 25), 10);
    tevring_testkit::reset_hang_guard(Duration::from_secs(60));
    sleep(Duration::from_secs(10));
    let lines = lines_of(|| run_handler(&ctx, |_| sleep(ms(2))));
    assert!(lines[0].ends_with("; 15 earlier stalls were not logged"), "{lines:?}");
}

fn a_child_has_an_allowance_of_its_own() {
    let new_context = || Context::builder().stall(ms(1)).build().unwrap();
    count_of_lines(&new_context(), 12);
    in_child(|| {
        let lines = lines_of(|| run_handler(&new_context(), |_| sleep(ms(2))));
        assert!(lines.len() == 1 && !lines[0].contains("not logged"), "{lines:?}");
    });
}

fn a_long_line_is_cut_to_what_a_pipe_takes_at_once() {
    let lines = lines_of(|| log_line(&"\u{20ac}".repeat(100_000)).unwrap());
    assert!(lines.len() == 1 && (1000..libc::PIPE_BUF).contains(&lines[0].len()));
}

fn the_journal_and_a_parents_socket_get_the_line() {
    need_root();
    let (root, path) = (tempfile::tempdir().unwrap(), "run/systemd/journal/stdout");
    std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
    let pair = UnixStream::pair().unwrap();
    in_child(|| {
        rustix::process::chroot(root.path()).unwrap_or_else(|_| skip("it needs chroot"));
        let journal = UnixListener::bind(format!("/{path}")).unwrap();
        let stream = UnixStream::connect(format!("/{path}")).unwrap();
        for (near, mut far) in [(&stream, &journal.accept().unwrap().0), (&pair.0, &pair.1)] {
            with_stderr(near, || log_line("text").unwrap());
            let mut line = [0; 14];
            far.read_exact(&mut line).unwrap();
            assert_eq!(&line, b"tevring: text\n");
        }
    });
}

fn a_child_does_not_log_the_handler_that_forked_it() {
    let (ctx, parent) = (Context::builder().stall(THRESHOLD).build().unwrap(), std::process::id());
    let lines = lines_of(|| {
        run_handler(&ctx, |_| {
            if let Some(child) = tevring_testkit::fork() {
                return child.join();
            }
            stall();
        });
        if std::process::id() != parent {
            run_handler(&ctx, |_| stall());
            tevring_testkit::exit_child();
        }
    });
    let is_parents = |line: &String| line.ends_with(&format!("in process {parent}"));
    assert_eq!(lines.iter().map(is_parents).collect::<Vec<_>>(), [false, true], "{lines:?}");
}

fn a_full_standard_error_holds_nothing_up() {
    let (ctx, (_reader, mut writer)) =
        (Context::builder().stall(ms(1)).build().unwrap(), io::pipe().unwrap());
    writer.write_all(&vec![0; rustix::pipe::fcntl_getpipe_size(&writer).unwrap()]).unwrap();
    with_stderr(&writer, || run_handler(&ctx, |_| sleep(ms(2))));
    let lines = lines_of(|| run_handler(&ctx, |_| sleep(ms(2))));
    assert!(lines[0].ends_with("; 1 earlier stalls were not logged"), "{lines:?}");
}

fn the_line_goes_to_syslog_rather_than_into_data() {
    need_root();
    let root = tempfile::tempdir().unwrap();
    let path = |name| root.path().join(name);
    std::fs::create_dir(path("dev")).unwrap();
    let syslog = UnixDatagram::bind(path("dev/log")).unwrap();
    syslog.set_nonblocking(true).unwrap();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let local = UnixListener::bind(path("socket")).unwrap();
    let local_client = UnixStream::connect(path("socket")).unwrap();
    let stand_ins: [std::os::fd::OwnedFd; 7] = [
        std::fs::File::create("/dev/null").unwrap().into(),
        std::fs::File::create_new(path("database")).unwrap().into(),
        listener.accept().unwrap().0.into(),
        local.accept().unwrap().0.into(),
        local_client.into(),
        std::fs::File::create("/dev/zero").unwrap().into(),
        io::pipe().unwrap().1.into(),
    ];
    in_child(|| {
        // Here `/dev/log` is this trial's own.
        rustix::process::chroot(root.path()).unwrap_or_else(|_| skip("it needs chroot"));
        let ctx = Context::builder().stall(ms(1)).build().unwrap();
        let expect_message = || {
            run_handler(&ctx, |_| sleep(ms(2)));
            let mut message = [0; 1000];
            let len = syslog.recv(&mut message).unwrap();
            let start = format!("[{}]: tevring: stall: immediate ", std::process::id());
            let message = str::from_utf8(&message[..len]).unwrap();
            assert!(message.starts_with("<28>monitoring") && message.contains(&start), "{message}");
        };
        stand_ins.iter().for_each(|stand_in| with_stderr(stand_in, expect_message));
        let (own_pair, own_pipe) = (UnixStream::pair().unwrap(), io::pipe().unwrap());
        with_stderr(&own_pair.0, expect_message);
        rustix::stdio::dup2_stdin(&own_pipe.0).unwrap();
        with_stderr(&own_pipe.1, expect_message);
        with_stderr(&stand_ins[0], || {
            // SAFETY: nothing owns standard error, and it is put back after this.
            #[allow(unsafe_code)]
            unsafe {
                rustix::io::close(2)
            };
            expect_message();
        });
    });
    drop(stand_ins);
    assert_eq!((&client).read(&mut [0]).unwrap(), 0);
    assert_eq!(std::fs::read(path("database")).unwrap(), b"");
}

//! A seccomp filter that refuses io_uring only once the program is under way.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::time::Duration;

use libc::{ENOSYS, EPERM};
use tevring::{Backend, Context, ErrorKind, Feature, Pass, Shot, op};
use tevring_testkit::{Setup, SetupTest, on_every_setup, seccomp, skip};

use crate::audit::Audit;
use crate::scenarios::{Scenario, test_each};
use crate::user::{Hardship, achieve, complete, give_up, own};

/// Each operation that is in the kernel may end with the error, and no scenario has more at once.
const MOST_CASUALTIES: u32 = 3;

/// How an error says that `auto` cannot leave a ring without losing something.
const OBSTACLE: &str = "still in the kernel";
/// The bytes that a ring's wait on the epoll set may yet write to.
const EPOLL_BUFFER: usize = 4096;

pub fn tests() -> Vec<SetupTest> {
    let at_each_step = test_each(module_path!(), at_each_step);
    let under_auto = on_every_setup![
        auto_goes_on_and_says_why,
        auto_keeps_multishots_going_without_spinning,
        auto_says_that_a_direct_descriptor_holds_it_back,
    ];
    let insisting = on_every_setup![explicit_io_uring_says_why_it_cannot_go_on];
    at_each_step
        .map(|test| {
            test.only_on(|setup| setup.is_main() && (insists(setup) || may_step_down(setup)))
        })
        .chain(under_auto.into_iter().map(|test| test.only_on(may_step_down)))
        .chain(
            insisting
                .into_iter()
                .map(|test| test.only_on(|setup| insists(setup) && setup.is_main())),
        )
        .collect()
}

fn insists(setup: &Setup) -> bool {
    setup.backend() == Backend::IoUring
}

fn may_step_down(setup: &Setup) -> bool {
    setup.backend() == Backend::Auto && !setup.ring_refused() && setup.disabled().is_empty()
}

struct Refusal {
    errno: i32,
    steps_left: Cell<u32>,
    insists: bool,
    /// Operations on a direct descriptor have nowhere else to run.
    is_direct: bool,
    errors: Cell<u32>,
}

impl Hardship for Refusal {
    fn errors(&self) -> Vec<i32> {
        vec![self.errno]
    }

    fn call(&self) -> &str {
        "io_uring"
    }

    fn step(&self) {
        if self.steps_left.replace(self.steps_left.get().saturating_sub(1)) == 1 {
            own(|| seccomp::refuse(seccomp::IO_URING, self.errno));
        }
    }

    fn relieve(&self, error: &dyn Error) {
        if self.errors.replace(self.errors.get() + 1) >= MOST_CASUALTIES {
            let explained = error.to_string().contains(OBSTACLE);
            assert!(
                self.insists || self.is_direct || explained,
                "auto does not go on, or say why: {error}"
            );
            give_up();
        }
    }

    fn stranded(&self) -> (usize, usize) {
        let went_on = !self.insists && self.errors.get() <= MOST_CASUALTIES;
        (if went_on { EPOLL_BUFFER } else { usize::MAX }, 1)
    }
}

/// The filter comes before the first step of the scenario, before the second, and so on.
fn at_each_step(scenario: Scenario, setup: &Setup) {
    let audit = Audit::new(scenario, setup);
    for (step, errno) in (1..).zip([EPERM, ENOSYS].into_iter().cycle()) {
        let refused = audit.apart(&format!("refused at step {step}"), || {
            let (steps_left, insists) = (step.into(), insists(setup));
            let is_direct = scenario.name.starts_with("direct");
            let refusal =
                Rc::new(Refusal { errno, steps_left, insists, is_direct, errors: 0.into() });
            audit.play(refusal.clone());
            refusal.steps_left.get() == 0
        });
        if !refused {
            return assert!(step > 1, "the scenario has no steps");
        }
    }
}

fn context_with_a_ring(setup: &Setup) -> Context {
    let ctx = setup.context();
    if let Some(reason) = ctx.fallback_reason() {
        skip(reason);
    }
    ctx
}

#[track_caller]
fn assert_names_the_refusal(error: &tevring::Error) {
    assert_eq!((error.kind(), error.raw_os_error()), (ErrorKind::Unavailable, Some(EPERM)));
    assert!(["io_uring", "seccomp"].iter().all(|word| error.to_string().contains(word)), "{error}");
}

fn ping(ctx: &Context) {
    let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
    let (near, far) = (ctx.descriptor(near), ctx.descriptor(far));
    assert_eq!(complete(ctx, op::Send::new(&near, "ping")).0.unwrap(), 4);
    assert_eq!(complete(ctx, op::Recv::new(&far, Vec::with_capacity(8))).1, b"ping");
}

/// With nothing in the kernel at that moment, there is no error at all.
fn auto_goes_on_and_says_why(setup: &Setup) {
    let (unused, used) = (context_with_a_ring(setup), context_with_a_ring(setup));
    ping(&used);
    seccomp::refuse(seccomp::IO_URING, EPERM);
    for ctx in [unused, used, setup.context()] {
        ping(&ctx);
        assert!(achieve(&ctx, || op::Statx::path("/")).is_dir());
        assert_names_the_refusal(&ctx.fallback_reason().expect("it has stepped down"));
        assert_eq!((ctx.backend(), ctx.uses(Feature::IoUring)), (Backend::Epoll, false));
    }
}

/// Echoes, and arms again whatever ends with the refusal.
#[derive(Clone)]
struct Echo {
    pool: tevring::BufferPool,
    casualties: Rc<Cell<u32>>,
    connections: Rc<RefCell<Vec<tevring::Descriptor>>>,
}

impl Echo {
    fn note(&self, error: &std::io::Error) {
        assert_eq!(error.raw_os_error(), Some(EPERM), "{error}");
        self.casualties.set(self.casualties.get() + 1);
    }

    fn accept(self, ctx: &Context, listener: tevring::Descriptor) {
        let accepting =
            ctx.submit_multishot(op::AcceptMany::new(&listener), move |ctx, shot| match shot {
                Shot::Item(connection) => {
                    self.connections.borrow_mut().push(connection.clone());
                    self.clone().serve(ctx, connection);
                }
                Shot::End(Err(error)) => {
                    self.note(&error);
                    self.clone().accept(ctx, listener.clone());
                }
                other => panic!("{other:?}"),
            });
        accepting.detach();
    }

    fn serve(self, ctx: &Context, connection: tevring::Descriptor) {
        let receive = op::RecvMany::new(&connection, &self.pool);
        let receiving = ctx.submit_multishot(receive, move |ctx, shot| match shot {
            Shot::Item(bytes) => {
                let send = op::Send::new(&connection, bytes);
                ctx.submit(send, |_, (sent, _)| assert_eq!(sent.unwrap(), 1)).detach();
            }
            Shot::End(Err(error)) => {
                self.note(&error);
                self.clone().serve(ctx, connection.clone());
            }
            other => panic!("{other:?}"),
        });
        receiving.detach();
    }
}

fn assert_echoes(ctx: &Context, mut client: &TcpStream, byte: u8) {
    client.set_nonblocking(true).unwrap();
    client.write_all(&[byte]).unwrap();
    let mut echo = [0; 2];
    let count = loop {
        ctx.run_once_timeout(Duration::from_millis(1)).unwrap();
        if let Ok(count) = client.read(&mut echo) {
            break count;
        }
    };
    assert_eq!(echo[..count], [byte]);
    while ctx.step().unwrap() == Pass::Handled {}
}

fn auto_keeps_multishots_going_without_spinning(setup: &Setup) {
    let ctx = context_with_a_ring(setup);
    if !ctx.uses(Feature::DeferTaskrun) {
        skip("without DEFER_TASKRUN, auto cannot leave a ring that has requests");
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let pool = ctx.buffer_pool(4, 64).unwrap();
    let echo = Echo { pool, casualties: Rc::default(), connections: Rc::default() };
    echo.clone().accept(&ctx, ctx.descriptor(listener));
    let early = TcpStream::connect(address).unwrap();
    assert_echoes(&ctx, &early, 1);

    seccomp::refuse(seccomp::IO_URING, EPERM);
    let late = TcpStream::connect(address).unwrap();
    for byte in 2..12 {
        assert_echoes(&ctx, [&early, &late][usize::from(byte % 2)], byte);
    }
    assert!(echo.casualties.get() <= 2, "an operation ended more than once");
    assert_eq!(echo.connections.borrow().len(), 2);
    assert_names_the_refusal(&ctx.fallback_reason().expect("it has stepped down"));

    let waits = ctx.counters().waits;
    assert_eq!(ctx.run_once_timeout(Duration::from_millis(20)).unwrap(), Pass::Idle);
    assert!(ctx.counters().waits - waits < 10, "an idle loop spins");
    drop((ctx, echo));
    for mut client in [early, late] {
        client.set_nonblocking(false).unwrap();
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    }
}

fn auto_says_that_a_direct_descriptor_holds_it_back(setup: &Setup) {
    let ctx = context_with_a_ring(setup);
    if !ctx.uses(Feature::DirectDescriptors) {
        skip("this kernel's direct descriptors are ordinary ones");
    }
    let _direct = achieve(&ctx, || op::Socket::new(libc::AF_UNIX, libc::SOCK_STREAM, 0).direct());
    seccomp::refuse(seccomp::IO_URING, EPERM);
    let _next = ctx.submit(op::Socket::new(libc::AF_UNIX, libc::SOCK_STREAM, 0), |_, _| {});
    for _ in 0..2 {
        let error = ctx.run().unwrap_err();
        assert_names_the_refusal(&error);
        assert!(error.to_string().contains("direct descriptors"), "{error}");
    }
}

fn explicit_io_uring_says_why_it_cannot_go_on(setup: &Setup) {
    let ctx = setup.context();
    ping(&ctx);
    let (near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
    ctx.submit(op::Recv::new(&ctx.descriptor(near), Vec::with_capacity(8)), |_, _| {}).detach();
    let _keeps_it_waiting = ctx.after(Duration::from_secs(3600), |_| {});
    assert_eq!(ctx.step().unwrap(), Pass::Idle);
    seccomp::refuse(seccomp::IO_URING, EPERM);
    for _ in 0..2 {
        assert_names_the_refusal(&ctx.run().unwrap_err());
    }
    drop(ctx);
    far.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    // The ring's teardown may interrupt the thread that made it.
    assert_eq!(far.read_to_end(&mut Vec::new()).expect("the peer should see the end"), 0);
}

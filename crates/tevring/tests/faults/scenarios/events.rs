//! Contexts, watches, timers, signals, posts and forks.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{getpid, kill_process};
use tevring::{Context, Interest, Pass, Signal, Watch, op};
use tevring_testkit::{Setup, exit_child, fork};

use super::common::{context, pair, read_all, rest_of};
use crate::user::{checked, own, retry, run_until, start, until_given_up};

const MOMENT: Duration = Duration::from_millis(1);
const HOUR: Duration = Duration::from_secs(3600);

/// A socket whose watch takes one byte each time it runs.
struct Trickle {
    near: Rc<UnixStream>,
    far: UnixStream,
    got: Rc<RefCell<Vec<u8>>>,
    watch: Watch,
}

impl Trickle {
    fn new(ctx: &Context, owned: bool) -> Self {
        let (near, far) = pair();
        own(|| near.set_nonblocking(true).unwrap());
        let (near, got) = (Rc::new(near), Rc::new(RefCell::new(Vec::new())));
        let watch = retry(|| {
            let (socket, got) = (near.clone(), got.clone());
            let take = move || {
                let mut byte = [0];
                own(|| (&*socket).read_exact(&mut byte)).expect("the watch ran with nothing ready");
                got.borrow_mut().extend(byte);
            };
            match owned {
                true => ctx.watch(near.clone(), Interest::READ, move |_, _| take()),
                false => ctx.watch_borrowed(&*near, Interest::READ, move |_, _| take()),
            }
        });
        Self { near, far, got, watch }
    }

    fn send(&self, bytes: &[u8]) {
        own(|| (&self.far).write_all(bytes).unwrap());
    }

    #[track_caller]
    fn expect(&self, ctx: &Context, bytes: &[u8]) {
        run_until(ctx, || self.got.borrow().len() >= bytes.len() || !self.watch.is_active());
        assert_eq!(self.got.take(), bytes);
    }

    fn end(self) {
        drop((self.watch, self.near));
        assert_eq!(rest_of(self.far), b"");
    }
}

pub fn contexts(setup: &Setup) {
    assert_ne!(retry(tevring::probe).kernel(), "");
    let ctx = context(setup);
    if let Some(reason) = ctx.fallback_reason() {
        assert!(reason.raw_os_error().is_some() || !setup.disabled().is_empty(), "{reason}");
    }
    let trickle = Trickle::new(&ctx, true);
    let embedding = retry(|| ctx.embed());
    retry(|| embedding.prepare());
    trickle.send(b"a");
    while trickle.got.borrow().is_empty() {
        if retry(|| embedding.prepare()).is_none() {
            let mut outer = [rustix::event::PollFd::new(&embedding, rustix::event::PollFlags::IN)];
            own(|| rustix::io::retry_on_intr(|| rustix::event::poll(&mut outer, None)).unwrap());
        }
        checked(ctx.step());
    }
    trickle.expect(&ctx, b"a");
    drop((embedding, ctx));
    trickle.end();
}

pub fn watches(setup: &Setup) {
    let ctx = context(setup);
    let trickles = [true, false].map(|owned| Trickle::new(&ctx, owned));
    let (file, file_ran) = (own(|| File::open("/dev/null").unwrap()), Rc::new(Cell::new(0)));
    let _file_watch = retry(|| {
        let file_ran = file_ran.clone();
        ctx.watch_borrowed(&file, Interest::READ, move |_, event| {
            file_ran.set(file_ran.get() + 1);
            event.cancel();
        })
    });
    trickles.iter().for_each(|trickle| trickle.send(b"ab"));
    trickles.iter().for_each(|trickle| trickle.expect(&ctx, b"ab"));
    run_until(&ctx, || file_ran.get() > 0);
    for trickle in &trickles {
        retry(|| trickle.watch.set_interest(Interest::NONE));
        trickle.send(b"c");
        assert_eq!(retry(|| ctx.step()), Pass::Idle);
        retry(|| trickle.watch.set_interest(Interest::READ));
        trickle.expect(&ctx, b"c");
    }
    assert_eq!((retry(|| ctx.step()), file_ran.get()), (Pass::Idle, 1));
    trickles.into_iter().for_each(Trickle::end);
}

pub fn timers(setup: &Setup) {
    let ctx = context(setup);
    let fired = Rc::new(RefCell::new(Vec::new()));
    let note = |name| {
        let fired = fired.clone();
        move |on_time: bool| fired.borrow_mut().push((name, on_time))
    };
    let (steady, wall) = (Instant::now() + MOMENT, SystemTime::now() + 2 * MOMENT);
    let (on_steady, on_wall, on_never) = (note("steady"), note("wall"), note("never"));
    let _timers = [
        ctx.at(steady, move |_| on_steady(Instant::now() >= steady)),
        ctx.at(wall, move |_| on_wall(SystemTime::now() >= wall)),
        ctx.at(wall + HOUR, move |_| on_never(false)),
    ];
    run_until(&ctx, || fired.borrow().len() >= 2);

    let _quiet = Trickle::new(&ctx, false);
    let began = Instant::now();
    assert_eq!(retry(|| ctx.run_once_timeout(MOMENT)), Pass::Idle);
    assert!(began.elapsed() >= MOMENT, "a wait ended early");
    fired.borrow_mut().sort_unstable();
    assert_eq!(*fired.borrow(), [("steady", true), ("wall", true)]);
}

pub fn signals_and_posts(setup: &Setup) {
    let ctx = context(setup);
    let (signals, posts) = (Rc::new(Cell::new(0)), Arc::new(Mutex::new(Vec::new())));
    let _watch = retry(|| {
        let signals = signals.clone();
        ctx.signal(Signal::USR1, move |_, event| signals.set(signals.get() + event.count()))
    });
    let (remote, log) = (retry(|| ctx.remote()), posts.clone());
    thread::scope(|scope| {
        let (go, may_go) = std::sync::mpsc::channel();
        let disturb = move || {
            thread::sleep(MOMENT);
            kill_process(getpid(), rustix::process::Signal::USR1).unwrap();
            for number in may_go {
                thread::sleep(MOMENT);
                let log = log.clone();
                remote.post(move |_| log.lock().unwrap().push(number)).unwrap();
            }
        };
        let other = own(|| scope.spawn(disturb));
        run_until(&ctx, || signals.get() > 0);
        (0..2).for_each(|number| go.send(number).unwrap());
        drop(go);
        run_until(&ctx, || posts.lock().unwrap().len() >= 2);
        other.join().unwrap();
    });
    assert_ne!(retry(|| ctx.step()), Pass::Handled);
    assert_eq!((signals.get(), &posts.lock().unwrap()[..]), (1, &[0, 1][..]));
}

pub fn forks(setup: &Setup) {
    let ctx = context(setup);
    let trickles = [true, false].map(|owned| Trickle::new(&ctx, owned));
    let exchange = |bytes| {
        for trickle in &trickles {
            trickle.send(bytes);
            trickle.expect(&ctx, bytes);
        }
    };
    let (near, mut far) = pair();
    let near = ctx.descriptor(near);
    let receive = start(&ctx, op::Recv::new(&near, Vec::with_capacity(8)));
    retry(|| ctx.step());
    let Some(child) = own(fork) else {
        until_given_up(|| {
            receive.finish(&ctx).0.expect_err("the child has the parent's operation");
            exchange(b"c");
        });
        // What a child that gave up left unread is not for the parent.
        trickles.iter().for_each(|trickle| own(|| _ = (&*trickle.near).read(&mut [0])));
        ctx.clear();
        exit_child();
    };
    own(|| child.join());
    exchange(b"p");
    own(move || far.write_all(b"parent's").unwrap());
    let (count, first) = receive.finish(&ctx);
    let mut got = checked(count).map_or(Vec::new(), |_| first);
    got.extend(read_all(&ctx, |buffer, _| op::Recv::new(&near, buffer)));
    assert_eq!(got, b"parent's");
}

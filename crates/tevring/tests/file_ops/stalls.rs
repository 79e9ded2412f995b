//! A wait for another program holds up neither the loop nor a worker.

use std::fs::File;
use std::io::{Read as _, Write as _};
use std::os::fd::AsRawFd;

use libc::{
    ECANCELED, ENXIO, ETIMEDOUT, O_CREAT, O_NOCTTY, O_NONBLOCK, O_RDONLY, O_RDWR, O_WRONLY,
};
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use tevring::op::{Close, Open, Statx, Write};
use tevring::{Context, Descriptor};
use tevring_testkit::{Setup, skip};

use crate::drive::{bytes, code, errno, finish, short_read, start};
use crate::files::{Held, Scratch, open};
use crate::support::kind::Owned;
use crate::support::passes::assert_works;
use crate::support::{ms, sys};

tests! {
    on_every_setup: [
        a_write_to_a_full_terminal_waits_in_the_background,
        a_write_that_polls_ready_in_vain_neither_blocks_nor_spins,
        a_lingering_close_waits_in_the_background,
        the_flags_that_others_share_are_left_alone,
        fifos_that_wait_for_their_other_ends_hold_no_worker,
        a_fifo_that_timed_out_is_left_without_that_end,
        a_fifo_opens_as_blocking_when_its_other_end_comes,
        a_fifo_whose_writer_has_come_and_gone_is_read,
        a_waiting_writer_keeps_to_its_fifo,
        an_open_needs_no_number_but_its_own,
        a_waiting_fifo_leaves_a_virtual_clock_alone,
    ],
}

fn a_write_to_a_full_terminal_waits_in_the_background(setup: &Setup) {
    const LENGTH: usize = 100_000;
    let ctx = setup.context();
    for held in Held::ALL {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
        let master = openpt(flags).unwrap_or_else(|error| skip(format_args!("no pty: {error}")));
        unlockpt(&master).unwrap();
        let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
        let terminal = match held {
            Held::Direct => {
                let path = format!("/proc/self/fd/{}", slave.as_raw_fd());
                finish(&ctx, Open::new(path, O_RDWR | O_NOCTTY).direct()).unwrap()
            }
            _ => held.adopt(&ctx, slave.try_clone().unwrap()),
        };
        let write = start(&ctx, Write::new(&terminal, vec![b'x'; LENGTH]));
        ctx.run_once_timeout(ms(2)).unwrap();
        assert_works::<Owned>(&ctx);
        assert!(!fcntl_getfl(&slave).unwrap().contains(OFlags::NONBLOCK), "{held:?}");
        let mut master = File::from(master);
        let reader =
            std::thread::spawn(move || master.read_exact(&mut [0; LENGTH]).map(|()| master));
        assert_eq!(code(write.wait(&ctx).0), Ok(LENGTH), "{held:?}");
        reader.join().unwrap().unwrap();
    }
}

/// An eventfd is writable while it has room for 1.
fn a_write_that_polls_ready_in_vain_neither_blocks_nor_spins(setup: &Setup) {
    const HALF: [u8; 8] = (1_u64 << 63).to_ne_bytes();
    let ctx = setup.context();
    let mut theirs = File::from(eventfd(0, EventfdFlags::empty()).unwrap());
    theirs.write_all(&HALF).unwrap();
    let write = start(&ctx, Write::new(&ctx.descriptor(theirs.try_clone().unwrap()), &HALF));
    let waits = ctx.counters().waits;
    ctx.run_once_timeout(ms(20)).unwrap();
    assert!(ctx.counters().waits - waits < 60, "the context spun");
    theirs.read_exact(&mut [0; 8]).unwrap();
    assert_eq!(code(write.wait(&ctx).0), Ok(8));
}

fn fifos_that_wait_for_their_other_ends_hold_no_worker(setup: &Setup) {
    let (ctx, dir) = (setup.builder().max_workers(2).build().unwrap(), Scratch::new());
    let open_fifo = |n: usize| {
        let open = Open::new(dir.fifo(&n.to_string()), [O_RDONLY, O_WRONLY][n % 2]);
        let open = if n % 4 < 2 { open } else { open.direct() };
        start(&ctx, if n < 4 { open } else { open.resolve(libc::RESOLVE_NO_MAGICLINKS) })
    };
    let opens: Vec<_> = (0..8).map(open_fifo).collect();
    ctx.run_once_timeout(ms(2)).unwrap();
    finish(&ctx, Statx::path("/")).unwrap();
    finish(&ctx, Open::new(dir.file("file", ""), O_RDONLY)).unwrap();
    for open in opens {
        open.pending.cancel();
        assert_eq!(errno(open.wait(&ctx)), Some(ECANCELED));
    }
}

fn a_fifo_that_timed_out_is_left_without_that_end(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    let path = dir.fifo("fifo");
    for flags in [O_RDONLY, O_WRONLY].repeat(5) {
        let opening = start(&ctx, Open::new(&path, flags));
        opening.pending.set_deadline(ms(2));
        assert_eq!(errno(opening.wait(&ctx)), Some(ETIMEDOUT));
    }
    assert_eq!(errno(open(&path, O_WRONLY | O_NONBLOCK)), Some(ENXIO));
    assert_eq!(open(&path, O_RDONLY | O_NONBLOCK).unwrap().read(&mut [0]).unwrap(), 0);
}

fn open_first(ctx: &Context, path: &std::path::Path, ours: i32, theirs: i32) -> (Descriptor, File) {
    let opening = start(ctx, Open::new(path, ours));
    std::thread::scope(|scope| {
        let other_end = scope.spawn(|| {
            std::thread::sleep(ms(3));
            open(path, theirs).unwrap()
        });
        (opening.wait(ctx).unwrap(), other_end.join().unwrap())
    })
}

fn a_fifo_opens_as_blocking_when_its_other_end_comes(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    let path = dir.fifo("fifo");
    for (ours, theirs) in [(O_RDONLY, O_WRONLY), (O_WRONLY, O_RDONLY)] {
        let (fifo, _other_end) = open_first(&ctx, &path, ours, theirs);
        let flags = fifo.with_fd(|fd| fcntl_getfl(fd)).unwrap().unwrap();
        assert!(!flags.contains(OFlags::NONBLOCK));
    }
}

fn a_fifo_whose_writer_has_come_and_gone_is_read(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    let path = dir.fifo("fifo");
    for message in ["text", ""] {
        let opening = start(&ctx, Open::new(&path, O_RDONLY));
        let mut writer = loop {
            ctx.run_once_timeout(ms(1)).unwrap();
            if let Ok(writer) = open(&path, O_WRONLY | O_NONBLOCK) {
                break writer;
            }
        };
        writer.write_all(message.as_bytes()).unwrap();
        drop(writer);
        let fifo = opening.wait(&ctx).unwrap();
        assert_eq!(bytes(finish(&ctx, short_read(&fifo))).unwrap(), message.as_bytes());
    }
}

fn a_waiting_fifo_leaves_a_virtual_clock_alone(setup: &Setup) {
    let ctx = setup.builder().clock(tevring::VirtualClock::new()).build().unwrap();
    let (dir, before) = (Scratch::new(), ctx.now());
    let path = dir.fifo("fifo");
    open_first(&ctx, &path, O_RDONLY, O_WRONLY);
    open_first(&ctx, &path, O_WRONLY, O_RDONLY);
    assert_eq!(ctx.now(), before);
}

fn a_waiting_writer_keeps_to_its_fifo(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    for resolves in [false, true] {
        let path = dir.fifo("fifo");
        let opening = Open::new(&path, O_WRONLY | O_CREAT | libc::O_TRUNC | libc::O_NOFOLLOW);
        let opening = start(&ctx, if resolves { opening.resolve(0) } else { opening });
        while !crate::support::fds::open_numbers().iter().any(|number| {
            std::fs::read_link(format!("/proc/self/fd/{number}")).is_ok_and(|to| to == path)
        }) {
            ctx.run_once_timeout(ms(1)).unwrap();
        }
        std::fs::rename(&path, dir.path("moved")).unwrap();
        let mut reader = open(&dir.path("moved"), O_RDONLY | O_NONBLOCK).unwrap();
        std::fs::remove_file(dir.path("moved")).unwrap();
        finish(&ctx, Write::new(&opening.wait(&ctx).unwrap(), "data")).0.unwrap();
        assert_eq!((reader.read(&mut [0; 8]).unwrap(), path.exists()), (4, false));
    }
}

fn an_open_needs_no_number_but_its_own(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    let (fifo, file) = (dir.fifo("fifo"), dir.file("file", ""));
    let _both_ends = open(&fifo, O_RDWR).unwrap();
    // These start all that the context needs.
    finish(&ctx, Open::new(&file, O_RDONLY).direct()).unwrap();
    finish(&ctx, Open::new(&fifo, O_WRONLY)).unwrap();
    sys::set_limit(rustix::process::Resource::Nofile, Some(64));
    let mut others = Vec::from_iter(std::iter::from_fn(|| File::open("/dev/null").ok()));
    let direct = || Open::new(&file, O_RDONLY).direct();
    let resolving = direct().resolve(libc::RESOLVE_NO_MAGICLINKS);
    assert_eq!(errno(finish(&ctx, resolving)), errno(finish(&ctx, direct())));
    others.pop();
    for flags in [O_RDONLY, O_WRONLY | O_CREAT] {
        assert_eq!(errno(finish(&ctx, Open::new(&fifo, flags))), None);
    }
}

/// The peer shares the loop's thread, so a close that blocked would outlast the trial.
fn a_lingering_close_waits_in_the_background(setup: &Setup) {
    let ctx = setup.context();
    for held in [Held::Plain, Held::Registered] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let mut near = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (mut far, _) = listener.accept().unwrap();
        near.set_nonblocking(true).unwrap();
        let sent: usize = std::iter::from_fn(|| near.write(&[0; 65536]).ok()).sum();
        rustix::net::sockopt::set_socket_linger(&near, Some(ms(3_600_000))).unwrap();
        let close = start(&ctx, Close::new(&held.adopt(&ctx, near)));
        ctx.run_once_timeout(ms(2)).unwrap();
        assert_works::<Owned>(&ctx);
        assert_eq!(far.read_to_end(&mut Vec::new()).unwrap(), sent);
        close.wait(&ctx).unwrap();
    }
}

/// Another thread's blocking call would get `EAGAIN`. The filter catches even a moment's change.
fn the_flags_that_others_share_are_left_alone(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
    let master = openpt(flags).unwrap_or_else(|error| skip(format_args!("no pty: {error}")));
    unlockpt(&master).unwrap();
    let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
    let mut modes = rustix::termios::tcgetattr(&slave).unwrap();
    modes.make_raw();
    rustix::termios::tcsetattr(&slave, rustix::termios::OptionalActions::Now, &modes).unwrap();
    let counter = eventfd(0, EventfdFlags::empty()).unwrap();
    let fifo = open(&dir.fifo("fifo"), O_RDWR).unwrap().into();
    let [master, slave, counter, fifo] =
        [master, slave, counter, fifo].map(|fd| ctx.descriptor(fd));
    tevring_testkit::seccomp::kill_on_argument(libc::SYS_fcntl, 1, libc::F_SETFL as u32);
    for (to, from) in [(&master, &slave), (&slave, &master), (&counter, &counter), (&fifo, &fifo)] {
        let read = start(&ctx, short_read(from));
        ctx.run_once_timeout(ms(1)).unwrap();
        assert_eq!(code(finish(&ctx, Write::new(to, &[1; 8])).0), Ok(8));
        assert_eq!(bytes(read.wait(&ctx)).unwrap(), [1; 8]);
    }
}

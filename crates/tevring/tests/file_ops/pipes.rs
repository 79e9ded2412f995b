//! Pipes wait without holding up the loop, keep their order, and raise no `SIGPIPE`.

use std::fs::{self, File};
use std::io::{Read as _, Write as _, pipe};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use libc::{
    EBADF, ECANCELED, EINVAL, EPIPE, ESPIPE, ETIMEDOUT, O_NONBLOCK, O_RDONLY, O_RDWR, O_WRONLY,
};
use rustix::io::{ioctl_fionbio, ioctl_fionread};
use rustix::pipe::fcntl_getpipe_size;
use tevring::op::{Fsync, ReadVectored, Splice, Write, WriteVectored};
use tevring::{Context, Signal};
use tevring_testkit::Setup;

use crate::drive::{bytes, code, errno, finish, short_read, start};
use crate::files::{Held, Scratch, numbered, open};
use crate::support::passes::assert_quiet;
use crate::support::{fds, ms, sys};

tests! {
    on_every_setup: [
        row_15_a_read_of_an_empty_pipe_waits,
        row_15_a_read_of_an_empty_fifo_waits,
        row_14_large_writes_to_a_slow_reader_keep_their_order,
        a_cancelled_write_gives_its_count,
        a_read_times_out_and_loses_nothing,
        closing_cancels_and_lets_the_other_end_see_it,
        pipes_refuse_what_the_system_calls_refuse,
        splice_moves_bytes_between_files_and_pipes,
        splice_waits_for_input_and_for_room,
        a_waiting_splice_can_be_cancelled,
        nothing_raises_sigpipe,
    ],
}

/// Calls `check` with the reading and writing ends of a new pipe, for each way to hold one.
fn on_pipes(ctx: &Context, check: impl Fn(Held, File, File)) {
    for (held, nonblocking) in Held::ALL.into_iter().flat_map(|h| [(h, false), (h, true)]) {
        eprintln!("{held:?}, O_NONBLOCK {nonblocking}");
        let (reader, writer) = pipe().unwrap();
        let [reader, writer] = [OwnedFd::from(reader), writer.into()].map(File::from);
        ioctl_fionbio(&reader, nonblocking).unwrap();
        ioctl_fionbio(&writer, nonblocking).unwrap();
        check(held, reader, writer);
        ctx.run().unwrap();
    }
}

fn assert_reads_wait(ctx: &Context, held: Held, reader: File, mut writer: File) {
    let reader = held.adopt(ctx, reader);
    let first = start(ctx, short_read(&reader));
    let second = start(ctx, ReadVectored::new(&reader, vec![vec![0; 2], vec![0; 9]]));
    let last = start(ctx, short_read(&reader));
    assert_quiet(ctx);
    writer.write_all(b"one").unwrap();
    assert_eq!(bytes(first.wait(ctx)).unwrap(), b"one");
    assert_quiet(ctx);
    writer.write_all(b"two").unwrap();
    let (count, parts) = second.wait(ctx);
    assert_eq!((code(count), parts), (Ok(3), vec![b"tw".to_vec(), b"o".to_vec()]));
    drop(writer);
    assert_eq!(bytes(last.wait(ctx)).unwrap(), b"");
}

fn row_15_a_read_of_an_empty_pipe_waits(setup: &Setup) {
    let ctx = setup.context();
    on_pipes(&ctx, |held, reader, writer| assert_reads_wait(&ctx, held, reader, writer));
}

/// Unlike a pipe, a FIFO refuses `RWF_NOWAIT`.
fn row_15_a_read_of_an_empty_fifo_waits(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    for nonblocking in [false, true] {
        let path = dir.fifo(&nonblocking.to_string());
        let reader = open(&path, O_RDONLY | O_NONBLOCK).unwrap();
        ioctl_fionbio(&reader, nonblocking).unwrap();
        assert_reads_wait(&ctx, Held::Plain, reader, open(&path, O_WRONLY).unwrap());
    }
}

/// The reader shares the loop, so a write that blocked would never end.
fn row_14_large_writes_to_a_slow_reader_keep_their_order(setup: &Setup) {
    let ctx = setup.context();
    let all = numbered(300_000);
    on_pipes(&ctx, |held, reader, writer| {
        let (reader, writer) = (ctx.descriptor(reader), held.adopt(&ctx, writer));
        let part = |from: usize, to: usize| all[from..to].to_vec();
        let first = start(&ctx, Write::new(&writer, part(0, 100_000)));
        let parts = vec![part(100_000, 170_001), Vec::new(), part(170_001, 299_990)];
        let second = start(&ctx, WriteVectored::new(&writer, parts));
        let third = start(&ctx, Write::new(&writer, part(299_990, 300_000)));
        let mut got = Vec::new();
        while got.len() < all.len() {
            let read = tevring::op::Read::new(&reader, Vec::with_capacity(20_000));
            got.extend(bytes(finish(&ctx, read)).unwrap());
        }
        assert!(got == all);
        let counts = [first.wait(&ctx).0, second.wait(&ctx).0, third.wait(&ctx).0];
        assert_eq!(counts.map(code), [Ok(100_000), Ok(199_990), Ok(10)]);
    });
}

fn a_cancelled_write_gives_its_count(setup: &Setup) {
    let ctx = setup.context();
    on_pipes(&ctx, |held, reader, writer| {
        let room = fcntl_getpipe_size(&reader).unwrap();
        let writer = held.adopt(&ctx, writer);
        let writes = [(); 2].map(|()| start(&ctx, Write::new(&writer, numbered(room * 2))));
        while ioctl_fionread(&reader).unwrap() < room as u64 {
            ctx.run_once_timeout(ms(1)).unwrap();
        }
        assert_eq!(ctx.cancel_all(&writer), 2);
        assert_eq!(writes.map(|write| code(write.wait(&ctx).0)), [Ok(room), Err(ECANCELED)]);
    });
}

fn a_read_times_out_and_loses_nothing(setup: &Setup) {
    let ctx = setup.context();
    on_pipes(&ctx, |held, reader, mut writer| {
        let reader = held.adopt(&ctx, reader);
        let (began, read) = (ctx.now(), start(&ctx, short_read(&reader)));
        read.pending.set_deadline(ms(2));
        assert_eq!(bytes(read.wait(&ctx)), Err(ETIMEDOUT));
        assert!(ctx.now() >= began + ms(2));

        let dropped = start(&ctx, short_read(&reader));
        ctx.step().unwrap();
        writer.write_all(b"kept").unwrap();
        drop(dropped);
        assert_eq!(bytes(finish(&ctx, short_read(&reader))).unwrap(), b"kept");
    });
}

fn closing_cancels_and_lets_the_other_end_see_it(setup: &Setup) {
    let ctx = setup.context();
    on_pipes(&ctx, |held, reader, mut writer| {
        let reader = held.adopt(&ctx, reader);
        let read = start(&ctx, short_read(&reader));
        ctx.step().unwrap();
        ctx.close(&reader);
        assert_eq!(errno(writer.write(b"x")), Some(EPIPE));
        assert_eq!(bytes(read.wait(&ctx)), Err(ECANCELED));
    });
}

fn pipes_refuse_what_the_system_calls_refuse(setup: &Setup) {
    let ctx = setup.context();
    on_pipes(&ctx, |held, reader, mut writer| {
        writer.write_all(b"x").unwrap();
        let [reader, writer] = [reader, writer].map(|end| held.adopt(&ctx, end));
        let errors = [
            errno(finish(&ctx, short_read(&writer)).0),
            errno(finish(&ctx, Write::new(&reader, "x")).0),
            errno(finish(&ctx, Fsync::new(&writer))),
            errno(finish(&ctx, Splice::new(&reader, &writer, 1))),
            errno(finish(&ctx, Splice::new(&reader, &writer, 1).from_offset(0))),
            errno(finish(&ctx, short_read(&reader).at(0)).0),
            errno(finish(&ctx, Write::new(&writer, "x").at(0)).0),
        ];
        assert_eq!(errors, [EBADF, EBADF, EINVAL, EINVAL, ESPIPE, ESPIPE, ESPIPE].map(Some));
    });
}

fn splice_moves_bytes_between_files_and_pipes(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    on_pipes(&ctx, |held, reader, writer| {
        let from = held.open(&ctx, &dir.file("from", "0123456789"), O_RDONLY);
        let to = held.open(&ctx, &dir.file("to", "__________"), O_RDWR);
        let [reader, writer] = [reader, writer].map(|end| held.adopt(&ctx, end));
        let splice = |splice: Splice| code(finish(&ctx, splice));
        assert_eq!(splice(Splice::new(&from, &writer, 100).from_offset(7)), Ok(3));
        assert_eq!(splice(Splice::new(&from, &writer, 2)), Ok(2));
        assert_eq!(splice(Splice::new(&from, &writer, 1)), Ok(1));
        assert_eq!(splice(Splice::new(&from, &writer, 1).from_offset(10)), Ok(0));
        assert_eq!(splice(Splice::new(&reader, &to, 2).to_offset(8)), Ok(2));
        assert_eq!(splice(Splice::new(&reader, &from, 1)), Err(EBADF));
        assert_eq!(splice(Splice::new(&reader, &to, 100)), Ok(4));
        assert_eq!(splice(Splice::new(&from, &to, 1)), Err(EINVAL));
        assert_eq!(fs::read(dir.path("to")).unwrap(), b"9012____78");
    });
}

fn splice_waits_for_input_and_for_room(setup: &Setup) {
    let ctx = setup.context();
    on_pipes(&ctx, |held, reader, mut writer| {
        let (sink, full) = fds::pipe();
        fds::fill(&full);
        let (from, to) = (held.adopt(&ctx, reader), held.adopt(&ctx, full.try_clone().unwrap()));
        let splice = start(&ctx, Splice::new(&from, &to, 100));
        assert_quiet(&ctx);
        writer.write_all(b"text").unwrap();
        assert_quiet(&ctx);
        let mut filling = vec![0; fcntl_getpipe_size(&sink).unwrap()];
        (&*sink).read_exact(&mut filling).unwrap();
        assert_eq!(code(splice.wait(&ctx)), Ok(4));
        let count = (&*sink).read(&mut filling).unwrap();
        assert_eq!(&filling[..count], b"text");
    });
}

fn a_waiting_splice_can_be_cancelled(setup: &Setup) {
    let (ctx, dir) = (setup.context(), Scratch::new());
    on_pipes(&ctx, |held, reader, _writer| {
        let to = held.open(&ctx, &dir.file("to", ""), O_WRONLY);
        let splice = start(&ctx, Splice::new(&held.adopt(&ctx, reader), &to, 100));
        assert_quiet(&ctx);
        splice.pending.cancel();
        assert_eq!(code(splice.wait(&ctx)), Err(ECANCELED));
    });
}

/// Rust's start-up code ignores `SIGPIPE`. A C program dies of it.
#[allow(unsafe_code)]
fn die_of_sigpipe() {
    // SAFETY: the default disposition runs no code of ours.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
}

fn nothing_raises_sigpipe(setup: &Setup) {
    die_of_sigpipe();
    let (ctx, dir) = (setup.context(), Scratch::new());
    on_pipes(&ctx, |held, reader, writer| {
        let room = fcntl_getpipe_size(&reader).unwrap();
        let writer = held.adopt(&ctx, writer);
        let cut_short = start(&ctx, Write::new(&writer, numbered(room + 1)));
        while ioctl_fionread(&reader).unwrap() < room as u64 {
            ctx.run_once_timeout(ms(1)).unwrap();
        }
        drop(reader);
        assert_eq!(code(cut_short.wait(&ctx).0), Ok(room));

        let file = held.open(&ctx, &dir.file("file", "text"), O_RDONLY);
        let (source, feed) = fds::pipe();
        fds::send(&feed);
        let source = ctx.descriptor(source.try_clone().unwrap());
        let socket = ctx.descriptor(UnixStream::pair().unwrap().0);
        for broken in [&writer, &socket] {
            let mut registered = ctx.register_buffers(1, 8).unwrap().remove(0);
            registered.set_len(8);
            let errors = [
                errno(finish(&ctx, Write::new(broken, "x")).0),
                errno(finish(&ctx, Write::new(broken, registered)).0),
                errno(finish(&ctx, WriteVectored::new(broken, vec!["x", "y"])).0),
                errno(finish(&ctx, Splice::new(&source, broken, 1))),
            ];
            assert_eq!(errors, [Some(EPIPE); 4]);
        }
        assert_eq!(code(finish(&ctx, Splice::new(&file, &writer, 4))), Err(EPIPE));
    });
    let sigpipe = Signal::from_raw(libc::SIGPIPE);
    assert_eq!((sys::disposition(sigpipe), sys::is_blocked(sigpipe)), (libc::SIG_DFL, false));
}

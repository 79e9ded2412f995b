//! Memory stays the kernel's or a worker's for as long as they use it, whatever is dropped or forgotten.

use std::fs::File;
use std::io::{Read, Write};
use std::mem;
use std::net::TcpStream;
use std::pin::Pin;
use std::task::{self, Waker};

use tevring::op::{self, Operation};
use tevring::{Context, Descriptor, Pending};
use tevring_testkit::{Setup, seccomp};

use crate::quarantine::{self, FRESH};
use crate::rig::jobs::{complete, recv_op, settle, start, start_many};
use crate::rig::sockets::{pair, put, twin};
use crate::support::ms;

tests! {
    on_every_setup: [
        no_ending_frees_a_buffer_that_the_kernel_may_fill,
        a_forgotten_future_keeps_its_buffer,
        a_thread_may_exit_with_operations_in_flight,
        an_abandoned_zero_copy_chain_sends_no_freed_byte_and_closes,
        a_refused_ring_keeps_the_buffer_of_a_zero_copy_chain,
        buffers_outlive_their_pool_and_context,
        a_forgotten_buffer_is_never_lent_again,
        a_held_buffer_is_not_lent_again_after_a_clear,
        no_result_uncovers_unwritten_bytes,
    ],
}

const LINGERING: usize = 32 << 10;

fn room() -> Vec<u8> {
    Vec::with_capacity(64)
}

/// Starts every sort of read, each on a descriptor of its own, and returns the ends that feed them.
fn start_reads(ctx: &Context) -> (Vec<Pending>, Vec<Descriptor>, Vec<File>) {
    let (mut near, mut far): (Vec<_>, Vec<_>) = (0..4).map(|_| pair(ctx)).unzip();
    let (reader, writer) = std::io::pipe().unwrap();
    near.push(ctx.descriptor(reader));
    far.push(std::os::fd::OwnedFd::from(writer).into());
    let pool = ctx.buffer_pool(4, 64).unwrap();
    let handles = vec![
        start(ctx, recv_op(&near[0])).pending,
        start(ctx, op::RecvMsg::new(&near[1], room()).max_fds(1)).pending,
        start(ctx, op::ReadVectored::new(&near[2], (0..9).map(|_| room()).collect())).pending,
        start_many(ctx, op::RecvMany::new(&near[3], &pool)).pending,
        start(ctx, op::Read::new(&near[4], room())).pending,
    ];
    settle(ctx);
    (handles, near, far)
}

/// Sends to ends that may be closed, and gives the kernel a wait in which to finish late work.
fn feed(setup: &Setup, far: &[File]) {
    far.iter().for_each(|mut far| drop(far.write(b"late")));
    let other = setup.context();
    let (near, far) = pair(&other);
    put(&far, b"x");
    complete(&other, recv_op(&near)).0.unwrap();
}

fn no_ending_frees_a_buffer_that_the_kernel_may_fill(setup: &Setup) {
    type Ending = fn(Context, Vec<Pending>, &[Descriptor]) -> Option<Context>;
    let endings: [Ending; 6] = [
        |ctx, _, _| Some(ctx),
        |ctx, handles, near| {
            near.iter().for_each(|near| ctx.close(near));
            drop(handles);
            Some(ctx)
        },
        |ctx, handles, _| {
            mem::forget(handles);
            ctx.clear();
            Some(ctx)
        },
        |ctx, handles, _| {
            drop(ctx);
            drop(handles);
            None
        },
        |ctx, handles, _| {
            mem::forget(ctx);
            drop(handles);
            None
        },
        // Within a pass, a drop does not wait for the kernel.
        |ctx, handles, _| {
            ctx.immediate(|_| drop(handles)).detach();
            ctx.immediate(Context::clear).detach();
            ctx.run().unwrap();
            Some(ctx)
        },
    ];
    quarantine::begin();
    for ending in endings {
        let ctx = setup.context();
        let (handles, near, far) = start_reads(&ctx);
        let ctx = ending(ctx, handles, &near);
        feed(setup, &far);
        ctx.inspect(settle);
        quarantine::assert_untouched();
    }
}

fn a_forgotten_future_keeps_its_buffer(setup: &Setup) {
    async fn poll_once<F: Future>(future: Pin<&mut F>) {
        assert!(future.poll(&mut task::Context::from_waker(Waker::noop())).is_pending());
    }

    quarantine::begin();
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    let mut writer = None;
    let forget_both = async {
        let (stream, other) = std::os::unix::net::UnixStream::pair().unwrap();
        writer = Some(other);
        let (stream, mut borrowed) =
            (tevring::net::UnixStream::from_std(stream).unwrap(), vec![0; 64]);
        let mut read = Box::pin(stream.read(&mut borrowed));
        let mut receive = Box::pin(tevring::task::submit(recv_op(&near)));
        poll_once(read.as_mut()).await;
        poll_once(receive.as_mut()).await;
        mem::forget((read, receive));
        mem::forget(stream);
    };
    ctx.block_on(forget_both).unwrap();
    put(&far, b"late");
    writer.as_ref().unwrap().write_all(b"late").unwrap();
    settle(&ctx);
    drop(ctx);
    quarantine::assert_untouched();
}

fn a_thread_may_exit_with_operations_in_flight(setup: &Setup) {
    thread_local!(static KEPT: std::cell::OnceCell<Context> = const { std::cell::OnceCell::new() });
    quarantine::begin();
    for forget in [false, true] {
        let builder = setup.builder();
        let thread = std::thread::spawn(move || {
            // Made first, it is destroyed after the library's own thread-locals.
            KEPT.with(|kept| {
                let ctx = builder.build().unwrap();
                let (handles, near, far) = start_reads(&ctx);
                drop(ctx.spawn(tevring::task::submit(recv_op(&near[0]))));
                settle(&ctx);
                handles.into_iter().for_each(Pending::detach);
                if forget {
                    mem::forget(ctx)
                } else {
                    kept.set(ctx).unwrap()
                }
                far
            })
        });
        feed(setup, &thread.join().unwrap());
        quarantine::assert_untouched();
    }
}

/// Starts a zero-copy send that stays queued for a peer that does not read, with a receive after it.
fn start_lingering_chain(ctx: &Context, behind_a_receive: bool) -> TcpStream {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::sockopt::set_socket_recv_buffer_size(&listener, 4096).unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (far, _) = listener.accept().unwrap();
    far.set_read_timeout(Some(ms(10_000))).unwrap();
    rustix::net::sockopt::set_socket_send_buffer_size(&near, 128 << 10).unwrap();
    let near = ctx.descriptor(near);
    if behind_a_receive {
        start(ctx, recv_op(&near)).pending.detach();
    }
    let send = op::Send::new(&near, vec![7; LINGERING]).zero_copy();
    // These never run, but each has the socket too.
    let (_reader, writer) = std::io::pipe().unwrap();
    let splice = op::Splice::new(&near, &ctx.descriptor(writer), 1);
    let pass = op::SendMsg::new(&near, "x").with_fds(vec![twin(ctx, &near)]);
    let chain = op::Install::new(&near).then(send).then_always(recv_op(&near));
    start(ctx, chain.then(splice).then(pass)).pending.detach();
    ctx.run_once_timeout(ms(10)).unwrap();
    far
}

fn an_abandoned_zero_copy_chain_sends_no_freed_byte_and_closes(setup: &Setup) {
    quarantine::begin();
    let mut far = start_lingering_chain(&setup.context(), false);
    let mut arrived = Vec::new();
    far.read_to_end(&mut arrived).expect("the peer should see the end");
    assert!(arrived == [7; LINGERING]);
}

fn a_refused_ring_keeps_the_buffer_of_a_zero_copy_chain(setup: &Setup) {
    quarantine::begin();
    let ctx = setup.context();
    let mut far = start_lingering_chain(&ctx, true);
    seccomp::refuse(seccomp::IO_URING, libc::EPERM);
    // Whether the loop can go on depends on what the kernel holds.
    let _ = ctx.step();
    drop(ctx);
    let mut arrived = vec![0; LINGERING];
    far.read_exact(&mut arrived).unwrap();
    assert!(arrived == [7; LINGERING]);
}

fn buffers_outlive_their_pool_and_context(setup: &Setup) {
    quarantine::begin();
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    let receiving = start_many(&ctx, op::RecvMany::new(&near, &ctx.buffer_pool(4, 8).unwrap()));
    put(&far, b"pooled");
    let (mut pooled, mut pinned) =
        (receiving.item(&ctx), ctx.register_buffers(1, 8).unwrap().remove(0));
    drop(ctx);
    feed(setup, &[far]);
    assert_eq!(&pooled[..], b"pooled");
    for buffer in [&mut pooled, &mut pinned] {
        buffer.set_len(usize::MAX);
        assert_eq!(buffer.len(), 8);
        buffer.fill(1);
    }
    assert!(!pinned.is_registered());
    drop((pooled, pinned, near, receiving));
    quarantine::assert_untouched();
}

/// Receives a few messages through a pool, and returns where they were put.
fn addresses_used(ctx: &Context, pool: &tevring::BufferPool) -> Vec<*const u8> {
    let (near, far) = pair(ctx);
    let receiving = start_many(ctx, op::RecvMany::new(&near, pool).share(2));
    let receive = |round| {
        put(&far, &[round]);
        let buffer = receiving.item(ctx);
        assert_eq!(buffer[..], [round]);
        buffer.as_ptr()
    };
    (0..4).map(receive).collect()
}

fn take_one(ctx: &Context, pool: &tevring::BufferPool) -> tevring::Buffer {
    let (near, far) = pair(ctx);
    put(&far, b"held");
    start_many(ctx, op::RecvMany::new(&near, pool)).item(ctx)
}

fn a_forgotten_buffer_is_never_lent_again(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(2, 8).unwrap();
    let leaked: &'static [u8] = Box::leak(Box::new(take_one(&ctx, &pool)));
    assert!(!addresses_used(&ctx, &pool).contains(&leaked.as_ptr()));
    drop((pool, ctx));
    assert_eq!(leaked, b"held");
}

fn a_held_buffer_is_not_lent_again_after_a_clear(setup: &Setup) {
    let ctx = setup.context();
    let pool = ctx.buffer_pool(3, 8).unwrap();
    let (held, returned) = (take_one(&ctx, &pool), take_one(&ctx, &pool));
    ctx.clear();
    // This goes back to a queue that the kernel no longer has.
    drop(returned);
    assert!(!addresses_used(&ctx, &pool).contains(&held.as_ptr()));
    assert_eq!((&held[..], pool.available()), (&b"held"[..], 2));
}

fn no_result_uncovers_unwritten_bytes(setup: &Setup) {
    quarantine::begin();
    let ctx = setup.context();
    let (near, far) = std::os::unix::net::UnixDatagram::pair().unwrap();
    let near = ctx.descriptor(near);
    let mut seen = Vec::new();
    for len in [0, 3, 100] {
        (0..4).for_each(|_| assert_eq!(far.send(&vec![1; len]).unwrap(), len));
        let rooms = vec![Vec::with_capacity(2), Vec::new(), Vec::with_capacity(62)];
        let pool = ctx.buffer_pool(1, 64).unwrap();
        for bytes in [
            complete(&ctx, recv_op(&near)).1,
            complete(&ctx, op::RecvMsg::new(&near, room())).1,
            complete(&ctx, op::ReadVectored::new(&near, rooms)).1.concat(),
            start_many(&ctx, op::RecvMany::new(&near, &pool)).item(&ctx).to_vec(),
        ] {
            assert_eq!(bytes.len(), len.min(64));
            seen.extend(bytes);
        }
    }
    assert!(!seen.contains(&FRESH));

    let (cancelled, beyond) =
        (start(&ctx, recv_op(&near)), ctx.descriptor(tempfile::tempfile().unwrap()));
    settle(&ctx);
    cancelled.pending.cancel();
    assert_eq!(cancelled.wait(&ctx).1, b"");
    assert_eq!(complete(&ctx, op::Read::new(&beyond, room()).at(1)).1, b"");
    assert_eq!(complete(&ctx, op::Recv::new(&beyond, room())).1, b"");
}

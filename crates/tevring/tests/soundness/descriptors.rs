//! Each descriptor is closed once, and its number is not used afterwards.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use rustix::process::Resource;
use tevring::op::{self, Address, Operation};
use tevring::{Backend, Context};
use tevring_testkit::{Setup, seccomp, skip};

use crate::rig::jobs::{complete, recv, recv_op, settle, start, start_many};
use crate::rig::raw;
use crate::rig::sockets::{Form, Net, Server, each_form, pair, put, stream, twin};
use crate::support::fds::{open_numbers, peer_is_closed};
use crate::support::sys::{descriptor_flags, set_limit};

tests! {
    on_every_setup: [
        a_close_needs_no_thread,
        a_close_needs_no_spare_descriptor,
        a_close_that_the_ring_never_saw_is_made_without_it,
        a_lent_descriptor_stays_open_whatever_is_done_to_it,
        a_link_after_a_close_does_not_reach_the_next_file,
        a_second_close_spares_the_next_file,
        no_closed_connection_is_handed_over_after_a_clear,
        a_descriptor_arrives_behind_credentials_after_a_wait,
        a_senders_pidfd_is_not_leaked,
        an_install_works_in_a_chain_that_names_its_user,
    ],
    once: [an_empty_path_is_not_an_abstract_name],
}

/// Closes a regular file, which is the pool's work, once `starve` has run.
fn assert_closes(ctx: &Context, starve: impl FnOnce()) {
    // The context's own descriptors must not take the number afterwards.
    let (near, far) = pair(ctx);
    let receive = start(ctx, recv_op(&near));
    settle(ctx);
    let file = tempfile::tempfile().unwrap();
    let (number, file) = (file.as_raw_fd(), ctx.descriptor(file));
    starve();
    assert_eq!(raw(complete(ctx, op::Close::new(&file))), Ok(()));
    assert_eq!(descriptor_flags(number), None);
    drop((receive, far));
}

fn a_close_needs_no_thread(setup: &Setup) {
    assert_closes(&setup.context(), || {
        seccomp::refuse(&[libc::SYS_clone, libc::SYS_clone3], libc::EAGAIN);
    });
}

fn a_close_needs_no_spare_descriptor(setup: &Setup) {
    assert_closes(&setup.context(), || {
        set_limit(Resource::Nofile, Some(3));
    });
}

fn a_close_that_the_ring_never_saw_is_made_without_it(setup: &Setup) {
    // A named back end does not step down.
    let backend = if setup.backend() == Backend::IoUring { Backend::Auto } else { setup.backend() };
    let ctx = setup.builder().backend(backend).build().unwrap();
    let [(kept, kept_far), (dropped, dropped_far), (last, _)] = [(); 3].map(|()| pair(&ctx));
    complete(&ctx, op::Send::new(&kept, "")).0.unwrap();
    seccomp::refuse(seccomp::IO_URING, libc::EPERM);
    let close = start(&ctx, op::Close::new(&kept));
    let unwanted = start(&ctx, op::Close::new(&dropped));
    // By the time of this hook, both closes are queued for the ring.
    let hook = move || {
        drop(unwanted);
        true
    };
    let _last = start(&ctx, op::Close::new(&last)).with(|last| last.before_submit(hook));
    assert_eq!(raw(close.wait(&ctx)), Ok(()));
    assert!(peer_is_closed(&kept_far) && peer_is_closed(&dropped_far));
}

fn a_lent_descriptor_stays_open_whatever_is_done_to_it(setup: &Setup) {
    let ctx = setup.context();
    let (near, far) = pair(&ctx);
    let lent = near.with_fd(|fd| {
        assert!(ctx.replace(&near, File::open("/dev/null").unwrap()).is_err());
        assert!(near.clone().into_fd().is_err());
        let close = start(&ctx, op::Close::new(&near));
        settle(&ctx);
        assert!(close.pending.is_pending());
        ctx.close(&near);
        ctx.clear();
        drop(ctx);
        rustix::io::write(fd, b"x").unwrap();
    });
    assert_eq!(lent, Some(()));
    (&far).read_exact(&mut [0]).unwrap();
    assert!(peer_is_closed(&far));
}

fn a_link_after_a_close_does_not_reach_the_next_file(setup: &Setup) {
    let ctx = setup.context();
    // A terminal refuses RWF_NOWAIT, so from its first write on it is unblocked for each call.
    let Ok(terminal) = File::options().read(true).write(true).open("/dev/ptmx") else {
        skip("there is no terminal to open");
    };
    let terminal = ctx.descriptor(terminal);
    complete(&ctx, op::Write::new(&terminal, "x")).0.unwrap();
    let chain = op::Close::new(&terminal).then(op::Write::new(&terminal, "x").at(0));
    let (closed, (written, _)) = complete(&ctx, chain);
    assert_eq!((raw(closed), raw(written)), (Ok(()), Err(libc::EBADF)));

    let file = ctx.descriptor(tempfile::tempfile().unwrap());
    let reopen = op::Close::new(&file).then(op::Open::new("/dev/null", libc::O_WRONLY));
    let ((_, next), (written, _)) = complete(&ctx, reopen.then(op::Write::new(&file, "x").at(0)));
    assert!(next.is_ok());
    assert_eq!(raw(written), Err(libc::EBADF));
}

fn a_second_close_spares_the_next_file(setup: &Setup) {
    let ctx = setup.context();
    let (near, _far) = pair(&ctx);
    let reopen = op::Close::new(&near).then(op::Open::new("/dev/null", libc::O_WRONLY));
    let ((closed, next), again) = complete(&ctx, reopen.then(op::Close::new(&near)));
    assert_eq!((raw(closed), raw(again)), (Ok(()), Err(libc::EBADF)));
    ctx.close(&near);
    drop(near);
    assert_eq!(raw(complete(&ctx, op::Write::new(&next.unwrap(), "x")).0), Ok(1));
}

/// A direct connection that an abandoned accept left on its listener goes with the file table.
fn no_closed_connection_is_handed_over_after_a_clear(setup: &Setup) {
    let ctx = setup.context();
    let server = Server::new(&ctx, Net::Unix, Form::Plain);
    let ((idle, _idle_far), _early) = (pair(&ctx), server.dial());
    let chain = start(&ctx, op::Accept::new(&server.listener).direct().then(recv_op(&idle)));
    settle(&ctx);
    drop(chain);
    ctx.clear();
    let late = server.dial();
    put(&late, b"late");
    let accepting = start_many(&ctx, op::AcceptMany::new(&server.listener));
    let connection = accepting.item(&ctx);
    assert!(!connection.is_closed());
    assert_eq!(recv(&ctx, &connection).unwrap(), b"late");
}

/// Each attempt that finds nothing writes credentials too, which must not use up the room.
fn a_descriptor_arrives_behind_credentials_after_a_wait(setup: &Setup) {
    let ctx = setup.context();
    each_form(|form| {
        let (near, far) = stream(&ctx, Net::Unix, form);
        rustix::net::sockopt::set_socket_passcred(twin(&ctx, &near), true).unwrap();
        let receive = start(&ctx, op::RecvMsg::new(&near, Vec::with_capacity(1)).max_fds(9));
        settle(&ctx);
        let passed = vec![File::open("/dev/null").unwrap().into()];
        complete(&ctx, op::SendMsg::new(&ctx.descriptor(far), "x").with_fds(passed)).0.unwrap();
        let message = receive.wait(&ctx).0.unwrap();
        assert_eq!((message.fds.len(), message.fds_truncated), (1, false));
    });
}

#[allow(unsafe_code)]
fn a_senders_pidfd_is_not_leaked(setup: &Setup) {
    let ctx = setup.context();
    let (near, mut far) = UnixStream::pair().unwrap();
    let (fd, on) = (near.as_raw_fd(), 1);
    // SAFETY: the option's value is one int.
    if unsafe {
        libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_PASSPIDFD, (&raw const on).cast(), 4)
    } != 0
    {
        skip("SO_PASSPIDFD needs Linux 6.5");
    }
    let near = ctx.descriptor(near);
    let mut receive = || {
        far.write_all(b"x").unwrap();
        let receive = op::RecvMsg::new(&near, Vec::with_capacity(1)).max_fds(16);
        assert!(complete(&ctx, receive).0.unwrap().fds.is_empty());
        open_numbers()
    };
    assert_eq!(receive(), receive());
}

/// The kernel refuses to install a descriptor for a request that names a personality.
fn an_install_works_in_a_chain_that_names_its_user(setup: &Setup) {
    let ctx = setup.context();
    let file = complete(&ctx, op::Open::new("/dev/null", libc::O_RDONLY).direct()).unwrap();
    let (_, installed) = complete(&ctx, op::Statx::path("/").then(op::Install::new(&file)));
    assert_eq!(raw(installed).map(drop), Ok(()));
}

fn an_empty_path_is_not_an_abstract_name() {
    assert_eq!(Address::unix("").unwrap_err().kind(), std::io::ErrorKind::InvalidInput);
}

//! P11 at awkward moments: operations neither hang nor keep what they were given.

use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tevring::op::{self, Operation};
use tevring::{Backend, Context};
use tevring_testkit::{Setup, seccomp};

use crate::support::ms;
use crate::support::passes::handle;

tests! {
    on_every_setup: [
        a_chain_ends_when_no_thread_can_be_started,
        a_lingering_zero_copy_send_does_not_outlive_its_context,
    ],
    once: [workers_start_while_another_thread_changes_user],
}

fn a_chain_ends_when_no_thread_can_be_started(setup: &Setup) {
    let ctx = setup.context();
    seccomp::refuse(&[libc::SYS_clone, libc::SYS_clone3], libc::EAGAIN);
    let chain = op::ListXattr::path("/").then_always(op::ListXattr::path("/"));
    let _pending = ctx.submit(chain, |_, (first, second)| {
        let errors = [first, second].map(|result| result.unwrap_err().raw_os_error());
        assert_eq!(errors, [Some(libc::ENOMEM); 2]);
    });
    handle(&ctx, 1);
}

fn a_lingering_zero_copy_send_does_not_outlive_its_context(setup: &Setup) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let near = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (mut far, _) = listener.accept().unwrap();
    rustix::net::sockopt::set_socket_send_buffer_size(&near, 256 << 10).unwrap();
    let ctx = setup.context();
    let send = op::Send::new(&ctx.descriptor(near), vec![0; 2 << 20]).zero_copy();
    ctx.submit(send, |_, _| panic!("the peer has read nothing")).detach();
    ctx.run_once_timeout(ms(20)).unwrap();
    drop(ctx);
    far.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
    std::io::copy(&mut far, &mut std::io::sink()).expect("the peer sees the end");
}

/// libc holds the lock that starting a thread needs until every thread has taken its signal.
#[allow(unsafe_code)]
fn workers_start_while_another_thread_changes_user() {
    static DONE: AtomicBool = AtomicBool::new(false);
    let changer = std::thread::spawn(|| {
        while !DONE.load(Ordering::Relaxed) {
            // SAFETY: these calls take no memory, and leave the user as it is.
            assert_eq!(unsafe { libc::seteuid(libc::geteuid()) }, 0);
            std::thread::sleep(Duration::from_micros(50));
        }
    });
    for _ in 0..300 {
        let ctx = Context::builder().backend(Backend::Epoll).build().unwrap();
        let _pending = ctx.submit(op::Statx::path("/"), |_, found| assert!(found.is_ok()));
        handle(&ctx, 1);
    }
    DONE.store(true, Ordering::Relaxed);
    changer.join().unwrap();
}

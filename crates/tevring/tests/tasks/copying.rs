//! Copies between streams pass on every byte, every end and every failure.

use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::pin::pin;

use futures_lite::future::{or, try_zip};
use rustix::net::{SendFlags, send};
use tevring::io::{copy, copy_bidirectional};
use tevring::task::spawn;
use tevring::time::timeout;

use crate::support::impatience::Impatience;
use crate::support::transport::{Tcp, Transport, Unix, reset};
use crate::support::{
    Outcome, abandon, assert_same_bytes, fear_sigpipe, limit_descriptors, ms, numbered,
    open_descriptors, pause,
};

tests! {
    on_both_transports: [
        bulk_and_small_messages_alternate_and_each_end_is_passed_on,
        a_copy_leaves_its_target_open,
        dropped_copies_lose_nothing,
        a_copy_that_is_dropped_behind_a_write_leaves_its_bytes_to_be_read,
        a_copy_ends_only_after_what_a_dropped_one_left,
        a_reader_that_waits_beside_a_copy_outlives_it,
        a_target_that_has_gone_is_an_error_and_no_signal,
        a_copy_needs_no_spare_descriptor,
        waiting_copies_hold_no_pipes,
        an_endless_copy_lets_others_run,
    ],
    tasks: [a_reset_source_is_an_error_after_its_bytes, urgent_data_does_not_end_a_copy],
}

const BULK: usize = 1 << 20;

async fn send_and_end(stream: &impl Transport, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.shutdown(Shutdown::Write).await
}

/// Has `len` bytes go in at one end and come out at the other.
async fn pass(near: &impl Transport, far: &impl Transport, len: usize) -> io::Result<()> {
    let (sent, mut got) = (numbered(len), vec![0; len]);
    try_zip(near.write_all(&sent), far.read_exact(&mut got)).await?;
    assert_same_bytes(&got, &sent);
    Ok(())
}

/// Runs `work` beside a copy that must not end.
async fn beside(
    copying: impl Future<Output = io::Result<u64>>,
    work: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    or(work, async { panic!("the copy ended with {:?}", copying.await) }).await
}

async fn bulk_and_small_messages_alternate_and_each_end_is_passed_on<T: Transport>() -> Outcome {
    let ((client, a), (b, server)) = (T::connected(), Tcp::connected());
    let proxy = spawn(async move { copy_bidirectional(&a, &b).await });
    let lengths = [1, BULK, 2, 3, 4, 5, 6, 7, BULK, 20_000, 8];
    for len in lengths {
        try_zip(pass(&client, &server, len), pass(&server, &client, len + 1)).await?;
    }
    client.shutdown(Shutdown::Write).await?;
    assert_eq!(server.rest().await?, b"");
    let last = numbered(BULK);
    assert_same_bytes(&try_zip(send_and_end(&server, &last), client.rest()).await?.1, &last);
    let sum = lengths.iter().sum::<usize>();
    assert_eq!(proxy.await??, (sum as u64, (sum + lengths.len() + BULK) as u64));
    Ok(())
}

async fn a_copy_leaves_its_target_open<T: Transport>() -> Outcome {
    let ((client, from), (to, server)) = (T::connected(), Unix::connected());
    let sent = numbered(BULK);
    let relay = async {
        // What this reads ahead comes first.
        to.write_all(&from.take::<3>().await?).await?;
        assert_eq!(copy(&from, &to).await?, BULK as u64 - 3);
        send_and_end(&to, b"more").await
    };
    let (_, got) = try_zip(try_zip(send_and_end(&client, &sent), relay), server.rest()).await?;
    assert_same_bytes(&got, &[&sent[..], b"more"].concat());
    Ok(())
}

async fn dropped_copies_lose_nothing<T: Transport>() -> Outcome {
    let ((client, from), (to, server)) = (T::connected(), T::connected());
    let (sent, mut impatience) = (numbered(12 * BULK), Impatience::new(1));
    let expected = sent.clone();
    let sender = spawn(async move { send_and_end(&client, &sent).await });
    let receiver = spawn(async move {
        let (mut got, mut piece, mut pace) = (Vec::new(), vec![0; 100_000], Impatience::new(2));
        while let count @ 1.. = server.read(&mut piece).await? {
            got.extend(&piece[..count]);
            pace.dawdle().await;
        }
        io::Result::Ok(got)
    });
    loop {
        let mut copying = Box::pin(copy(&from, &to));
        let mut ended = None;
        for _ in 0..impatience.rng.u8(1..12) {
            if ended.is_none() {
                ended = impatience.attempt(&mut copying).await.transpose()?;
            }
        }
        drop(copying);
        if ended.is_some() {
            break;
        }
        if impatience.rng.bool() {
            let mut piece = [0; 100];
            let count = from.read(&mut piece).await?;
            to.write_all(&piece[..count]).await?;
        }
    }
    to.shutdown(Shutdown::Write).await?;
    sender.await??;
    assert_same_bytes(&receiver.await??, &expected);
    impatience.assert_dropped(5);
    Ok(())
}

async fn a_copy_that_is_dropped_behind_a_write_leaves_its_bytes_to_be_read<T: Transport>() -> Outcome
{
    let ((client, from), (to, server)) = (T::connected(), T::connected());
    let first = numbered(12 * BULK);
    abandon(to.write_all_owned(first.clone())).await;
    send_and_end(&client, b"kept").await?;
    let mut copying = Box::pin(copy(&from, &to));
    for _ in 0..3 {
        abandon(&mut copying).await;
    }
    drop(copying);
    assert_eq!(from.rest().await?, b"kept");
    assert_same_bytes(&try_zip(to.shutdown(Shutdown::Write), server.rest()).await?.1, &first);
    Ok(())
}

async fn a_copy_ends_only_after_what_a_dropped_one_left<T: Transport>() -> Outcome {
    let ((client, from), (to, server)) = (T::connected(), Unix::connected());
    let mut expected = Vec::new();
    while let Ok(count) = to.with_fd(|fd| send(fd, &[7; 4096], SendFlags::DONTWAIT))? {
        expected.extend(&[7; 4096][..count]);
    }
    expected.extend(b"tail");
    send_and_end(&client, b"tail").await?;
    let mut first = Box::pin(copy(&from, &to));
    for _ in 0..3 {
        abandon(&mut first).await;
    }
    drop(first);
    let mut second = Box::pin(async move { copy(&from, &to).await });
    abandon(&mut second).await;
    assert_same_bytes(&try_zip(second, server.rest()).await?.1, &expected);
    Ok(())
}

async fn a_reader_that_waits_beside_a_copy_outlives_it<T: Transport>() -> Outcome {
    let ((client, from), (to, server)) = (T::connected(), T::connected());
    let from = std::rc::Rc::new(from);
    let mut copying = Box::pin(copy(&*from, &to));
    beside(&mut copying, pass(&client, &server, BULK)).await?;
    let shared = from.clone();
    let reader = spawn(async move { shared.take::<4>().await });
    pause(ms(1)).await;
    drop(copying);
    client.write_all(b"mine").await?;
    assert_eq!(&reader.await??, b"mine");
    Ok(())
}

async fn a_target_that_has_gone_is_an_error_and_no_signal<T: Transport>() -> Outcome {
    fear_sigpipe();
    for before in [1, BULK] {
        let ((client, from), (to, server)) = (T::connected(), T::connected());
        let mut copying = pin!(copy(&from, &to));
        beside(&mut copying, pass(&client, &server, before)).await?;
        drop(server);
        let flood = async {
            loop {
                client.write_all(&[0; 100_000]).await?;
            }
        };
        let kind = or(copying, flood).await.unwrap_err().kind();
        assert!(matches!(kind, ErrorKind::BrokenPipe | ErrorKind::ConnectionReset), "{kind}");
    }
    Ok(())
}

async fn a_reset_source_is_an_error_after_its_bytes() -> Outcome {
    for before in [1, BULK] {
        let ((client, from), (to, server)) = (Tcp::connected(), Tcp::connected());
        let mut copying = pin!(copy(&from, &to));
        beside(&mut copying, pass(&client, &server, before)).await?;
        let (mut client, _) = client.release().await?;
        client.write_all(b"last")?;
        reset(client);
        assert_eq!(copying.await.unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(&server.take().await?, b"last");
    }
    Ok(())
}

async fn urgent_data_does_not_end_a_copy() -> Outcome {
    let ((client, from), (to, server)) = (Tcp::connected(), Tcp::connected());
    let mut copying = pin!(copy(&from, &to));
    beside(&mut copying, pass(&client, &server, BULK)).await?;
    client.with_fd(|fd| send(fd, b"before!", SendFlags::OOB))??;
    send_and_end(&client, b" after").await?;
    copying.await?;
    assert_eq!(&server.take().await?, b"before after");
    Ok(())
}

async fn a_copy_needs_no_spare_descriptor<T: Transport>() -> Outcome {
    let ((client, from), (to, server)) = (T::connected(), T::connected());
    let mut copying = pin!(copy(&from, &to));
    beside(&mut copying, pass(&client, &server, 1)).await?;
    limit_descriptors(100);
    let _all = Vec::from_iter(std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()));
    Ok(beside(copying, pass(&client, &server, BULK)).await?)
}

async fn waiting_copies_hold_no_pipes<T: Transport>() -> Outcome {
    let (mut ends, mut counts) = (Vec::new(), Vec::new());
    for round in 0..5 {
        let ((client, from), (to, server)) = (T::connected(), T::connected());
        spawn(async move { copy(&from, &to).await });
        pass(&client, &server, BULK).await?;
        // Every other one waits for room rather than for bytes.
        if round % 2 == 1 {
            abandon(client.write_all_owned(vec![0; 32 * BULK])).await;
        }
        ends.push((client, server));
        counts.push(open_descriptors("pipe:"));
    }
    assert!(counts[4] <= counts[0] + 2, "{counts:?}");
    Ok(())
}

async fn an_endless_copy_lets_others_run<T: Transport>() -> Outcome {
    // What it writes is what it reads next, so it never has to wait.
    let (near, far) = T::connected();
    near.write_all(&numbered(100_000)).await?;
    assert!(timeout(ms(5), copy(&far, &near)).await.is_err());
    Ok(())
}

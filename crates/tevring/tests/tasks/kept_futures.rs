//! A future that is kept but no longer polled holds up no other call.

use std::io::Write;
use std::pin::pin;

use futures_lite::future::poll_once;
use tevring::net::{UdpSocket, UnixDatagram};
use tevring::op;
use tevring::task::{submit, with_context};

use crate::support::transport::Transport;
use crate::support::{LOOPBACK, Outcome, ms, pause};

tests! {
    on_both_transports: [a_kept_write_holds_up_no_other],
    tasks: [
        a_kept_send_holds_up_no_other,
        a_kept_receive_leaves_its_datagram_to_the_next,
        a_seldom_polled_receive_gets_its_datagram,
        a_kept_operation_holds_up_no_other,
        what_a_kept_operation_took_goes_to_a_waiting_one_when_it_is_dropped,
        what_a_kept_operation_took_goes_to_a_waiting_splice,
    ],
}

async fn a_kept_send_holds_up_no_other() -> Outcome {
    let (near, far) = (UdpSocket::bind(LOOPBACK).await?, UdpSocket::bind(LOOPBACK).await?);
    near.connect(far.local_addr()?).await?;
    let mut kept = pin!(near.send(b"a"));
    let early = poll_once(&mut kept).await;
    assert_eq!(near.send(b"b").await?, 1);
    assert_eq!(
        match early {
            Some(sent) => sent?,
            None => kept.await?,
        },
        1
    );
    for expected in *b"ab" {
        let mut byte = [0];
        assert_eq!((far.recv(&mut byte).await?, byte), (1, [expected]));
    }
    Ok(())
}

async fn a_kept_write_holds_up_no_other<T: Transport>() -> Outcome {
    let (near, far) = T::connected();
    // With another task ready, the ring is given the write.
    drop(tevring::task::spawn(async {}));
    let mut kept = pin!(near.write_all(b"a"));
    poll_once(&mut kept).await.transpose()?;
    near.write_all(b"b").await?;
    assert_eq!(near.write(b"c").await?, 1);
    near.flush().await?;
    assert_eq!(&far.take().await?, b"abc");
    Ok(())
}

async fn a_kept_receive_leaves_its_datagram_to_the_next() -> Outcome {
    let ((near, far), mut first, mut second) = (UnixDatagram::pair()?, [0; 8], [0; 8]);
    {
        let mut kept = pin!(near.recv(&mut first));
        assert!(poll_once(&mut kept).await.is_none());
        far.send(b"a").await?;
        assert_eq!(near.recv(&mut second).await?, 1);
        far.send(b"b").await?;
        assert_eq!(kept.await?, 1);
    }
    assert_eq!([second[0], first[0]], *b"ab");
    Ok(())
}

async fn a_seldom_polled_receive_gets_its_datagram() -> Outcome {
    let ((near, far), mut buffers) = (UnixDatagram::pair()?, [[0; 8]; 2]);
    let mut receives = buffers.each_mut().map(|buffer| Box::pin(near.recv(buffer)));
    far.send(b"a").await?;
    loop {
        for receive in &mut receives {
            if let Some(count) = poll_once(receive).await {
                assert_eq!(count?, 1);
                return Ok(());
            }
        }
        pause(ms(1)).await;
        pause(ms(1)).await;
    }
}

fn pipe() -> std::io::Result<(tevring::Descriptor, std::io::PipeWriter)> {
    let (reader, writer) = std::io::pipe()?;
    Ok((with_context(|ctx| ctx.descriptor(reader)).expect("this is a task"), writer))
}

async fn a_kept_operation_holds_up_no_other() -> Outcome {
    let (reader, mut writer) = pipe()?;
    let read_one = || submit(op::Read::new(&reader, Vec::with_capacity(1)));
    let mut kept = pin!(read_one());
    assert!(poll_once(&mut kept).await.is_none());
    writer.write_all(b"ab")?;
    assert_eq!((read_one().await.1, kept.await.1), (b"b".to_vec(), b"a".to_vec()));
    Ok(())
}

async fn what_a_kept_operation_took_goes_to_a_waiting_one_when_it_is_dropped() -> Outcome {
    let (reader, mut writer) = pipe()?;
    let read_one = || Box::pin(submit(op::Read::new(&reader, Vec::with_capacity(1))));
    let (mut kept, mut waiting) = (read_one(), read_one());
    assert!(poll_once(&mut kept).await.is_none() && poll_once(&mut waiting).await.is_none());
    writer.write_all(b"a")?;
    for _ in 0..3 {
        pause(ms(1)).await;
    }
    drop(kept);
    assert_eq!(waiting.await.1, b"a");
    Ok(())
}

async fn what_a_kept_operation_took_goes_to_a_waiting_splice() -> Outcome {
    for wait in [None, Some(ms(0)), Some(ms(3))] {
        let ((near, mut far), (_reader, writer)) =
            (std::os::unix::net::UnixStream::pair()?, std::io::pipe()?);
        let (near, writer) =
            with_context(|ctx| (ctx.descriptor(near), ctx.descriptor(writer))).unwrap();
        far.write_all(b"abc")?;
        let mut kept = Box::pin(submit(op::Recv::new(&near, Vec::with_capacity(8))));
        assert!(poll_once(&mut kept).await.is_none());
        tevring::time::sleep(ms(3)).await;
        let mut splice = pin!(submit(op::Splice::new(&near, &writer, 9)));
        assert!(poll_once(&mut splice).await.is_none());
        if let Some(wait) = wait {
            tevring::time::sleep(wait).await;
        }
        drop(kept);
        assert_eq!(splice.await?, 3);
    }
    Ok(())
}

//! tonic's server on our listener, with its own client.

use futures::channel::{mpsc, oneshot};
use futures::{FutureExt, SinkExt};
use tevring::net::TcpListener;
use tevring_ecosystem::{Shouter, ShouterClient, ShouterServer, Text};
use tonic::transport::{Channel, Server};

use crate::support::{LOOPBACK, Outcome};

tests! {
    with_tokio: [a_unary_call_is_answered, a_stream_is_answered_message_by_message],
}

/// Serves until `talk` is done, and then shuts down gracefully.
async fn converse(talk: impl AsyncFnOnce(ShouterClient<Channel>) -> Outcome) -> Outcome {
    let (listener, (stop, stopped)) =
        (TcpListener::bind(LOOPBACK).await?, oneshot::channel::<()>());
    let url = format!("http://{}", listener.local_addr()?);
    let server = tokio::spawn(async move {
        let service = ShouterServer::new(Shouter);
        Server::builder()
            .serve_with_incoming_shutdown(service, listener.incoming(), stopped.map(drop))
            .await
    });
    talk(ShouterClient::connect(url).await?).await?;
    drop(stop);
    Ok(server.await??)
}

async fn a_unary_call_is_answered() -> Outcome {
    converse(async |mut client| {
        for count in [0, 1, 500_000] {
            let reply = client.shout(Text { words: "hey ".repeat(count) }).await?;
            assert!(reply.into_inner().words == "HEY ".repeat(count));
        }
        Ok(())
    })
    .await
}

async fn a_stream_is_answered_message_by_message() -> Outcome {
    converse(async |mut client| {
        let (mut sender, texts) = mpsc::channel(1);
        let mut replies = client.shout_each(texts).await?.into_inner();
        for number in 0..10 {
            sender.send(Text { words: format!("no. {number}") }).await?;
            assert_eq!(replies.message().await?, Some(Text { words: format!("NO. {number}") }));
        }
        drop(sender);
        assert_eq!(replies.message().await?, None);
        Ok(())
    })
    .await
}

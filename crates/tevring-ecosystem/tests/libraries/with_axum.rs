//! axum, tower-http and reqwest.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, DefaultBodyLimit, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures::{SinkExt, StreamExt};
use tevring::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tevring::{fs, task, time};
use tokio::sync::{Notify, oneshot};
use tokio_tungstenite::tungstenite::Message;
use tokio_util::io::ReaderStream;
use tower_http::timeout::TimeoutLayer;

use crate::support::{LOOPBACK, Outcome, numbered};

tests! {
    with_tokio: [
        json_goes_there_and_back_for_many_clients,
        a_large_body_arrives_whole_both_ways,
        handlers_await_our_timers_files_and_sockets,
        a_timeout_layer_ends_a_slow_handler,
        a_websocket_echoes,
        a_graceful_shutdown_finishes_the_request_and_frees_the_port,
        a_handler_learns_the_peers_address,
        a_unix_listener_serves_too,
        reqwest_works_in_our_tasks,
    ],
}

const LAST_GET: &[u8] = b"GET / HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n";

async fn serve(app: Router) -> Outcome<SocketAddr> {
    let listener = TcpListener::bind(LOOPBACK).await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(address)
}

fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

async fn fetch(address: SocketAddr, path: &str) -> reqwest::Result<reqwest::Response> {
    client().get(format!("http://{address}{path}")).send().await
}

async fn json_goes_there_and_back_for_many_clients() -> Outcome {
    let sum = async |Json(terms): Json<Vec<u64>>| Json(terms.iter().sum::<u64>());
    let url = format!("http://{}/", serve(Router::new().route("/", post(sum))).await?);
    let clients = (0..100).map(async |number| {
        let client = client();
        for round in 0..3 {
            let reply = client.post(&url).json(&[number, round]).send().await?;
            assert_eq!(reply.json::<u64>().await?, number + round);
        }
        reqwest::Result::Ok(())
    });
    futures::future::try_join_all(clients).await?;
    Ok(())
}

async fn a_large_body_arrives_whole_both_ways() -> Outcome {
    let (folder, sent) = (tempfile::tempdir()?, numbered(24 << 20));
    let path = folder.path().join("body");
    let store_and_stream = async move |body: Bytes| {
        fs::write(&path, body).await.unwrap();
        Body::from_stream(ReaderStream::with_capacity(fs::File::open(path).await.unwrap(), 100_000))
    };
    let app = Router::new().route("/", post(store_and_stream)).layer(DefaultBodyLimit::disable());
    let url = format!("http://{}/", serve(app).await?);
    assert!(client().post(url).body(sent.clone()).send().await?.bytes().await? == sent);
    Ok(())
}

async fn handlers_await_our_timers_files_and_sockets() -> Outcome {
    let upstream = serve(Router::new().route("/", get("upstream"))).await?;
    let handler = async move || {
        time::sleep(Duration::from_millis(1)).await;
        let mut reply = fs::read("/proc/sys/kernel/ostype").await.unwrap();
        let stream = TcpStream::connect(("localhost", upstream.port())).await.unwrap();
        stream.write_all(LAST_GET).await.unwrap();
        stream.read_to_end(&mut reply).await.unwrap();
        reply
    };
    let reply =
        fetch(serve(Router::new().route("/", get(handler))).await?, "/").await?.text().await?;
    assert!(reply.starts_with("Linux\nHTTP/1.1 200") && reply.ends_with("upstream"), "{reply}");
    Ok(())
}

async fn a_timeout_layer_ends_a_slow_handler() -> Outcome {
    let limit =
        TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, Duration::from_millis(20));
    let slow = get(|| time::sleep(Duration::from_secs(3600)));
    let address =
        serve(Router::new().route("/slow", slow).route("/", get("")).layer(limit)).await?;
    assert_eq!(fetch(address, "/slow").await?.status(), StatusCode::GATEWAY_TIMEOUT);
    assert_eq!(fetch(address, "/").await?.status(), StatusCode::OK);
    Ok(())
}

async fn a_websocket_echoes() -> Outcome {
    let echo = async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |socket| {
            let (sender, receiver) = socket.split();
            _ = receiver.forward(sender).await;
        })
    };
    let address = serve(Router::new().route("/", get(echo))).await?;
    let stream = TcpStream::connect(address).await?;
    let (mut socket, _) =
        tokio_tungstenite::client_async(format!("ws://{address}/"), stream).await?;
    for message in [Message::text("hello"), Message::binary(numbered(3 << 20)), Message::text("")] {
        socket.send(message.clone()).await?;
        assert!(socket.next().await.transpose()? == Some(message));
    }
    Ok(socket.close(None).await?)
}

async fn a_graceful_shutdown_finishes_the_request_and_frees_the_port() -> Outcome {
    let [_, _, high, low] = std::process::id().to_be_bytes();
    let listener = TcpListener::bind(SocketAddr::from(([127, 78, high, low], 0))).await?;
    let (address, began, (stop, stopped)) =
        (listener.local_addr()?, Arc::new(Notify::new()), oneshot::channel::<()>());
    let has_begun = began.clone();
    let handler = async move || {
        began.notify_one();
        time::sleep(Duration::from_millis(30)).await;
        "finished"
    };
    let server = axum::serve(listener, Router::new().route("/", get(handler)));
    let server =
        task::spawn(server.with_graceful_shutdown(async { _ = stopped.await }).into_future());
    let (idle, busy) = (TcpStream::connect(address).await?, TcpStream::connect(address).await?);
    busy.write_all(LAST_GET).await?;
    has_begun.notified().await;
    drop(stop);
    server.await??;
    let mut reply = Vec::new();
    busy.read_to_end(&mut reply).await?;
    assert!(reply.ends_with(b"finished"));
    assert_eq!(idle.read(&mut [0]).await?, 0);
    std::net::TcpListener::bind(address)?;
    Ok(())
}

async fn a_handler_learns_the_peers_address() -> Outcome {
    let listener = TcpListener::bind(LOOPBACK).await?;
    let client = TcpStream::connect(listener.local_addr()?).await?;
    let peer = async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string();
    let app =
        Router::new().route("/", get(peer)).into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener.tap_io(|_| {}), app).into_future());
    let mut reply = Vec::new();
    client.write_all(LAST_GET).await?;
    client.read_to_end(&mut reply).await?;
    assert!(reply.ends_with(client.local_addr()?.to_string().as_bytes()));
    Ok(())
}

async fn a_unix_listener_serves_too() -> Outcome {
    let folder = tempfile::tempdir()?;
    let (path, app) = (folder.path().join("socket"), Router::new().route("/", get("local")));
    tokio::spawn(axum::serve(UnixListener::bind(&path)?, app).into_future());
    let (client, mut reply) = (UnixStream::connect(&path).await?, Vec::new());
    client.write_all(LAST_GET).await?;
    client.read_to_end(&mut reply).await?;
    assert!(reply.ends_with(b"local"));
    Ok(())
}

async fn reqwest_works_in_our_tasks() -> Outcome {
    let app =
        Router::new().route("/", get("named")).route("/never", get(std::future::pending::<()>));
    let url = format!("http://localhost:{}/", serve(app).await?.port());
    task::spawn(async move {
        assert_eq!(client().get(&url).send().await?.text().await?, "named");
        let late = client().get(url + "never").timeout(Duration::from_millis(10)).send().await;
        assert!(late.unwrap_err().is_timeout());
        Ok(())
    })
    .await?
}

//! A tonic server on our listener, and tonic's own client, on one thread.
//!
//! ```text
//! cargo run -p tevring-ecosystem --example grpc -- WORD...
//! ```

use tevring::net::TcpListener;
use tevring_ecosystem::{Shouter, ShouterClient, ShouterServer, Text};
use tonic::transport::Server;

#[tevring::main(tokio)]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tevring::spawn(async move {
        Server::builder()
            .serve_with_incoming(ShouterServer::new(Shouter), listener.incoming())
            .await
    });

    let mut client = ShouterClient::connect(url).await?;
    let words: Vec<_> = std::env::args().skip(1).collect();
    println!("{}", client.shout(Text { words: words.join(" ") }).await?.into_inner().words);
    let texts = futures::stream::iter(words.into_iter().map(|words| Text { words }));
    let mut replies = client.shout_each(texts).await?.into_inner();
    while let Some(reply) = replies.message().await? {
        println!("{}", reply.words);
    }
    Ok(())
}

//! Answers each line in capitals, over TLS. tokio-rustls and tokio-util's codecs need only tokio's
//! traits, so there is no tokio runtime here. The certificate is made up at each start.
//!
//! ```text
//! cargo run -p tevring-ecosystem --example tls_lines -- 127.0.0.1:7000
//! socat - OPENSSL:127.0.0.1:7000,verify=0
//! ```

use std::error::Error;
use std::sync::Arc;

use futures::{SinkExt, TryStreamExt};
use tevring::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_util::codec::{Framed, LinesCodec};

#[tevring::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let address = std::env::args().nth(1).ok_or("usage: tls_lines ADDRESS:PORT")?;
    let identity = rcgen::generate_simple_self_signed(["localhost".into()])?;
    #[allow(deprecated, reason = "the newer provider takes minutes to build")]
    let provider = tokio_rustls::rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.into()], identity.signing_key.into())?;
    let (tls, listener) = (TlsAcceptor::from(Arc::new(config)), TcpListener::bind(address).await?);
    println!("listening on {}", listener.local_addr()?);
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tevring::spawn(answer(tls.clone(), client))),
            Err(error) => eprintln!("tls_lines: cannot accept: {error}"),
        }
    }
}

async fn answer(tls: TlsAcceptor, client: TcpStream) -> Result<(), Box<dyn Error>> {
    let mut lines =
        Framed::new(tls.accept(client).await?, LinesCodec::new_with_max_length(1 << 16));
    while let Some(line) = lines.try_next().await? {
        lines.send(line.to_uppercase()).await?;
    }
    Ok(SinkExt::<String>::close(&mut lines).await?)
}

//! tokio's I/O helpers, tokio-util's codecs and tokio-rustls. None of them needs tokio's runtime.

use std::sync::Arc;

use futures::{SinkExt, TryStreamExt};
use tevring::net::UnixStream;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::codec::{Framed, LengthDelimitedCodec, LinesCodec};

use crate::support::{Outcome, connected, numbered};

tests! {
    without_a_runtime: [lines_are_framed, frames_of_every_size_arrive_whole, tls_echoes_and_closes],
}

async fn lines_are_framed() -> Outcome {
    let (near, far) = UnixStream::pair()?;
    let mut lines = Framed::new(far, LinesCodec::new());
    near.write_all(b"one\r\ntw").await?;
    assert_eq!(lines.try_next().await?.as_deref(), Some("one"));
    near.write_all(b"o\nlast").await?;
    drop(near);
    assert_eq!(lines.try_collect::<Vec<_>>().await?, ["two", "last"]);
    Ok(())
}

async fn frames_of_every_size_arrive_whole() -> Outcome {
    let (near, far) = connected().await?;
    let [mut near, far] = [near, far].map(|end| Framed::new(end, LengthDelimitedCodec::new()));
    let frames: Vec<_> = (0..23).map(|power| numbered((1 << power) - 1)).collect();
    let send = async {
        for frame in &frames {
            near.feed(&frame[..]).await?;
        }
        SinkExt::<&[u8]>::close(&mut near).await
    };
    assert!(tokio::try_join!(send, far.try_collect::<Vec<_>>())?.1 == frames);
    Ok(())
}

async fn tls_echoes_and_closes() -> Outcome {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()])?;
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone())?;
    #[allow(deprecated, reason = "the newer provider takes minutes to build")]
    let provider = Arc::new(ring::default_provider());
    let client = ClientConfig::builder_with_provider(provider.clone());
    let client = client
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let server = ServerConfig::builder_with_provider(provider);
    let server = server.with_safe_default_protocol_versions()?.with_no_client_auth();
    let server =
        server.with_single_cert(vec![identity.cert.into()], identity.signing_key.into())?;
    let (near, far) = connected().await?;
    let (near, far) = tokio::try_join!(
        TlsConnector::from(Arc::new(client)).connect("localhost".try_into()?, near),
        TlsAcceptor::from(Arc::new(server)).accept(far),
    )?;
    let ((mut reader, mut writer), (mut from, mut to)) =
        (tokio::io::split(near), tokio::io::split(far));
    let (sent, mut got) = (numbered(6 << 20), Vec::new());
    let send = async { writer.write_all(&sent).await.and(writer.shutdown().await) };
    let echo = async { tokio::io::copy(&mut from, &mut to).await.and(to.shutdown().await) };
    tokio::try_join!(send, echo, reader.read_to_end(&mut got))?;
    assert!(got == sent);
    Ok(())
}

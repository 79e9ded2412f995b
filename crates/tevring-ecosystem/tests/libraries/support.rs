//! What the topics share.

use std::io;

use tevring::net::{TcpListener, TcpStream};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub const LOOPBACK: &str = "127.0.0.1:0";

/// Lists a module's async tests. Those `without_a_runtime` run both with tokio and without it.
macro_rules! tests {
    (@one $test:ident, $suffix:literal, $block_on:path) => {
        tevring_testkit::SetupTest::new(
            concat!(module_path!(), "::", stringify!($test), $suffix),
            |setup| $block_on(&setup.context(), $test()).unwrap().unwrap(),
        )
        .only_on(|setup| setup.disabled().is_empty())
    };
    ($(with_tokio: [$($test:ident),* $(,)?],)? $(without_a_runtime: [$($plain:ident),* $(,)?],)?) => {
        pub fn all() -> Vec<tevring_testkit::SetupTest> {
            vec![
                $($(tests!(@one $test, "", tevring::tokio::block_on_with),)*)?
                $($(
                    tests!(@one $plain, "::with_tokio", tevring::tokio::block_on_with),
                    tests!(@one $plain, "::alone", tevring::Context::block_on),
                )*)?
            ]
        }
    };
}

/// Bytes in which a lost, repeated or moved piece shows.
pub fn numbered(len: usize) -> Vec<u8> {
    (0..len.div_ceil(4) as u32).flat_map(u32::to_le_bytes).take(len).collect()
}

pub async fn connected() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind(LOOPBACK).await?;
    let client = TcpStream::connect(listener.local_addr()?).await?;
    Ok((client, listener.accept().await?.0))
}

//! The methods that TCP and Unix streams share.

/// Gives a type that wraps a [`Stream`](super::stream::Stream) its methods.
macro_rules! stream_methods {
    ($stream:ident, $std:ty) => {
        super::socket_methods!($stream, |this| this.0.get().map(|stream| &stream.fd));

        impl $stream {
            /// Takes over a socket of std's, blocking or not.
            pub fn from_std(stream: $std) -> io::Result<Self> {
                super::adopt(stream).map(Self::from_descriptor)
            }

            pub(super) fn from_descriptor(fd: crate::Descriptor) -> Self {
                Self(crate::sys::thread_bound::ThreadBound::new(super::stream::Stream::new(fd)))
            }

            /// Gives the socket back to std, with the bytes that had been received and not read.
            ///
            /// Fails if the connection has, so that a reset cannot pass for the end of the stream.
            pub async fn into_std(self) -> io::Result<($std, Vec<u8>)> {
                self.0.flush().await?;
                self.0.into_inner()?.into_std()
            }

            /// Reads what has arrived, waiting for at least one byte. 0 is the end of the stream.
            pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
                std::future::poll_fn(|cx| self.0.get()?.poll_read(cx, buffer)).await
            }

            /// Fills `buffer`. If it fails or is dropped first, the bytes stay for the next read.
            pub async fn read_exact(&self, buffer: &mut [u8]) -> io::Result<()> {
                self.0.read_exact(buffer).await
            }

            /// Like `read`, but gives the bytes in the buffer that they arrived in, which saves a
            /// copy. `None` is the end of the stream.
            ///
            /// ```
            /// use tevring::net::UnixStream;
            ///
            /// tevring::block_on(async {
            ///     let (client, server) = UnixStream::pair()?;
            ///     client.write_all_owned("ping").await?;
            ///     client.shutdown(std::net::Shutdown::Write).await?;
            ///     while let Some(buffer) = server.read_buffer().await? {
            ///         server.write_all_owned(buffer).await?;
            ///     }
            ///     assert_eq!(client.read_buffer().await?.as_deref(), Some(&b"ping"[..]));
            ///     std::io::Result::Ok(())
            /// })??;
            /// # Ok::<(), std::io::Error>(())
            /// ```
            pub async fn read_buffer(&self) -> io::Result<Option<crate::Buffer>> {
                std::future::poll_fn(|cx| {
                    let stream = self.0.get()?;
                    stream.input.poll_buffer(&stream.fd, cx)
                })
                .await
            }

            /// Appends to `buffer` until the end of the stream, and returns how much.
            pub async fn read_to_end(&self, buffer: &mut Vec<u8>) -> io::Result<usize> {
                self.0.read_to_end(buffer).await
            }

            /// Like `read`, but leaves the bytes for the next call. Peeking again shows them with
            /// any that the stream has received since. `into_std` gives them as read ahead.
            ///
            /// ```
            /// tevring::block_on(async {
            ///     let (client, server) = tevring::net::UnixStream::pair()?;
            ///     client.write_all(b"GET /").await?;
            ///     let (mut method, mut request) = ([0; 3], [0; 5]);
            ///     assert_eq!(server.peek(&mut method).await?, 3);
            ///     server.read_exact(&mut request).await?;
            ///     assert_eq!((&method, &request), (b"GET", b"GET /"));
            ///     std::io::Result::Ok(())
            /// })??;
            /// # Ok::<(), std::io::Error>(())
            /// ```
            pub async fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
                self.0.peek(buffer).await
            }

            /// Waits until `try_read` has bytes, the end or an error to give.
            ///
            /// The bytes are by then in the stream, where a call on its descriptor does not find them.
            ///
            /// ```
            /// tevring::block_on(async {
            ///     let (client, server) = tevring::net::UnixStream::pair()?;
            ///     client.writable().await?;
            ///     assert_eq!(client.try_write(b"ping")?, 4);
            ///     server.readable().await?;
            ///     assert_eq!(server.try_read(&mut [0; 16])?, 4);
            ///     std::io::Result::Ok(())
            /// })??;
            /// # Ok::<(), std::io::Error>(())
            /// ```
            pub async fn readable(&self) -> io::Result<()> {
                self.0.readable().await
            }

            /// Like `read`, but fails with `WouldBlock` in place of waiting. It may do so for bytes
            /// that the loop has yet to see, so wait with `readable`.
            pub fn try_read(&self, buffer: &mut [u8]) -> io::Result<usize> {
                self.0.try_read(buffer)
            }

            /// Waits for earlier writes, and until the socket has room or has failed.
            pub async fn writable(&self) -> io::Result<()> {
                self.0.writable().await
            }

            /// Like `write`, but fails with `WouldBlock` if the socket is full, or while a
            /// `write_all` has a piece under way.
            pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
                self.0.try_write(&[io::IoSlice::new(bytes)])
            }

            /// Like `try_write`, from several slices in turn.
            pub fn try_write_vectored(&self, slices: &[io::IoSlice<'_>]) -> io::Result<usize> {
                self.0.try_write(slices)
            }

            /// Hands the kernel as much as it has room for, up to 256 KiB, and returns how much.
            ///
            /// If this is dropped, that piece is either not sent at all or sent whole.
            pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
                self.0.write(bytes).await
            }

            /// Like `write`, but takes the bytes from up to 1,024 slices in turn, in one system call.
            ///
            /// ```
            /// use std::io::IoSlice;
            ///
            /// tevring::block_on(async {
            ///     let (client, _server) = tevring::net::UnixStream::pair()?;
            ///     let mut rest = &mut [IoSlice::new(b"head"), IoSlice::new(b"body")][..];
            ///     while !rest.is_empty() {
            ///         let count = client.write_vectored(rest).await?;
            ///         IoSlice::advance_slices(&mut rest, count);
            ///     }
            ///     std::io::Result::Ok(())
            /// })??;
            /// # Ok::<(), std::io::Error>(())
            /// ```
            pub async fn write_vectored(&self, slices: &[io::IoSlice<'_>]) -> io::Result<usize> {
                self.0.write_vectored(slices).await
            }

            /// Hands all of `bytes` to the kernel, in pieces of 256 KiB that no other write splits.
            ///
            /// If this is dropped, the piece under way goes on for as long as the stream lives.
            #[inline]
            pub async fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
                self.0.write_all(bytes).await
            }

            /// Like `write_all`, but takes the buffer, which saves a copy, and gives it back.
            ///
            /// The whole buffer is one piece: no other write splits it. If this is dropped, it is
            /// either not sent at all, or goes on for as long as the stream lives.
            pub async fn write_all_owned<B: crate::op::Source>(&self, buffer: B) -> io::Result<B> {
                self.0.write_all_owned(buffer).await
            }

            /// Sends a range of a file, and returns how much that was: less only if the file ends first.
            ///
            /// It leaves the file's position alone, and the loop never waits for the disk. Another
            /// task's write may come between its pieces, and if it is dropped, it may have sent the
            /// start of the range. The kernel may send the file's cached pages themselves, so a
            /// change to the file can show in bytes that the peer has yet to read.
            ///
            /// ```
            /// use tevring::{fs::File, net::UnixStream};
            ///
            /// tevring::block_on(async {
            ///     let (server, client) = UnixStream::pair()?;
            ///     let program = File::open("/proc/self/exe").await?;
            ///     assert_eq!(server.send_file(&program, 1..4).await?, 3);
            ///     assert_eq!(client.read_buffer().await?.as_deref(), Some(&b"ELF"[..]));
            ///     std::io::Result::Ok(())
            /// })??;
            /// # Ok::<(), std::io::Error>(())
            /// ```
            #[doc(alias = "sendfile")]
            pub async fn send_file(
                &self,
                file: &crate::runtime::fs::File,
                range: std::ops::Range<u64>,
            ) -> io::Result<u64> {
                super::send_file::send_file(&self.0, file, range).await
            }

            /// Waits for a piece that another `write_all`, perhaps a dropped one, has under way.
            /// What has been reported as written needs no flush.
            pub async fn flush(&self) -> io::Result<()> {
                self.0.flush().await
            }

            /// Shuts down one or both directions, after what has been written.
            pub async fn shutdown(&self, how: std::net::Shutdown) -> io::Result<()> {
                self.0.shutdown(how).await
            }
        }
    };
}
pub(super) use stream_methods;

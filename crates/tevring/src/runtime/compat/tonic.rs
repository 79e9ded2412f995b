//! Streams for tonic's `serve_with_incoming`.

use std::sync::Arc;

use tonic::transport::server::{Connected, TcpConnectInfo};

use crate::runtime::net::{TcpStream, UnixStream};

impl Connected for TcpStream {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        TcpConnectInfo { local_addr: self.local_addr().ok(), remote_addr: self.peer_addr().ok() }
    }
}

/// The peer's address. tonic's own `UdsConnectInfo` holds types that only tokio can make.
impl Connected for UnixStream {
    type ConnectInfo = Option<Arc<std::os::unix::net::SocketAddr>>;

    fn connect_info(&self) -> Self::ConnectInfo {
        self.peer_addr().ok().map(Arc::new)
    }
}

//! The gRPC service that the `grpc` example and the tests share. It answers in capitals.

use std::time::Duration;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Response, Status, Streaming};

pub use generated::shouter_client::ShouterClient;
pub use generated::shouter_server::ShouterServer;

#[allow(missing_docs)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/loud.Shouter.rs"));
}

/// The one message.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Text {
    /// What is said.
    #[prost(string, tag = "1")]
    pub words: String,
}

/// The service.
pub struct Shouter;

async fn shout(text: Text) -> Result<Text, Status> {
    tevring::time::sleep(Duration::from_millis(1)).await;
    Ok(Text { words: text.words.to_uppercase() })
}

#[tonic::async_trait]
impl generated::shouter_server::Shouter for Shouter {
    type ShoutEachStream = BoxStream<'static, Result<Text, Status>>;

    async fn shout(&self, request: Request<Text>) -> Result<Response<Text>, Status> {
        request.remote_addr().ok_or_else(|| Status::unauthenticated("the peer has no address"))?;
        shout(request.into_inner()).await.map(Response::new)
    }

    async fn shout_each(
        &self,
        request: Request<Streaming<Text>>,
    ) -> Result<Response<Self::ShoutEachStream>, Status> {
        Ok(Response::new(request.into_inner().and_then(shout).boxed()))
    }
}

//! Generates the gRPC service's client and server, without a need for `protoc`.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let method = |name, route| {
        let method = Method::builder().name(name).route_name(route);
        method
            .input_type("crate::Text")
            .output_type("crate::Text")
            .codec_path("tonic_prost::ProstCodec")
    };
    let service = Service::builder()
        .package("loud")
        .name("Shouter")
        .method(method("shout", "Shout").build())
        .method(method("shout_each", "ShoutEach").client_streaming().server_streaming().build());
    Builder::new().compile(&[service.build()]);
}

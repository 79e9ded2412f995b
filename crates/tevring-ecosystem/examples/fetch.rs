//! Saves what a URL gives, with reqwest on tokio's sockets and the file on ours.
//!
//! ```text
//! cargo run -p tevring-ecosystem --example fetch -- http://127.0.0.1:7000/files FILE
//! ```

use tevring::fs::File;

#[tevring::main(tokio)]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, url, path] = &std::env::args().collect::<Vec<_>>()[..] else {
        eprintln!("usage: fetch URL FILE");
        std::process::exit(2);
    };
    let mut reply = reqwest::get(url).await?.error_for_status()?;
    let mut file = File::create_new(path).await?;
    while let Some(chunk) = reply.chunk().await? {
        file.write_all(&chunk).await?;
    }
    Ok(file.close().await?)
}

//! Copies standard input into a file on a share, with several writes in flight, and prints the
//! offset and length of each that the server acknowledges.
//!
//! `write_blocks ADDRESS:PORT SHARE FILE OFFSET BLOCK_SIZE`

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, Read, Write};

use tevring_smb_client::{Client, Request, status};

const DEPTH: usize = 8;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [address, share, name, offset, block_size] = &arguments[..] else {
        return Err("usage: write_blocks ADDRESS:PORT SHARE FILE OFFSET BLOCK_SIZE".into());
    };
    let (mut offset, block_size): (u64, u64) = (offset.parse()?, block_size.parse()?);
    let mut client = Client::connect_to(address.parse()?, share)?;
    let file = client.open(name)?;
    let (mut in_flight, mut data) = (HashMap::new(), Vec::new());

    loop {
        while in_flight.len() < DEPTH {
            data.clear();
            if io::stdin().take(block_size).read_to_end(&mut data)? == 0 {
                break;
            }
            let id = client.send(Request::Write { file, offset, data: &data, through: false })?;
            in_flight.insert(id, (offset, data.len()));
            offset += data.len() as u64;
        }
        if in_flight.is_empty() {
            client.call(Request::Close(file))?;
            return Ok(());
        }
        let reply = client.receive()?;
        let (offset, len) = in_flight.remove(&reply.id).ok_or("a reply to nothing came")?;
        if reply.status != status::SUCCESS || reply.count() != len {
            return Err(format!("the write at {offset} fell short: {:#010x}", reply.status).into());
        }
        writeln!(io::stdout(), "{offset} {len}")?;
    }
}

//! The connection.

use std::io::{self, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use crate::message::{Entry, File, HEADER, Reply, Request, field, put, status, wide};

const HANG_GUARD: Duration = Duration::from_secs(120);

/// A guest's session with one share. Dropping it hangs up.
pub struct Client {
    stream: BufReader<TcpStream>,
    next_id: u64,
    session: u64,
    tree: u64,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

fn expect(reply: Reply<'_>, expected: u32) -> io::Result<Reply<'_>> {
    match reply.status {
        status if status == expected => Ok(reply),
        status => Err(io::Error::other(format!("smbd answered with status {status:#010x}"))),
    }
}

impl Client {
    /// Connects to 127.0.0.1. The share needs `guest ok`.
    pub fn connect(port: u16, share: &str) -> io::Result<Self> {
        Self::connect_to((Ipv4Addr::LOCALHOST, port).into(), share)
    }

    /// The same, at another address.
    pub fn connect_to(address: SocketAddr, share: &str) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(HANG_GUARD))?;
        stream.set_write_timeout(Some(HANG_GUARD))?;
        let (stream, outgoing, incoming) =
            (BufReader::with_capacity(1 << 16, stream), vec![], vec![]);
        let mut client = Self { stream, next_id: 0, session: 0, tree: 0, outgoing, incoming };

        let own_name = u64::from(client.stream.get_ref().local_addr()?.port());
        client.send_with(None, |to| {
            put(to, &[(36, 2), (1, 2), (1, 4), (0, 4), (own_name, 8), (0, 8), (0, 8), (0x210, 2)]);
            (0, 0)
        })?;
        expect(client.receive()?, status::SUCCESS)?;
        client.log_on(1, 12, 32, status::MORE_PROCESSING_REQUIRED)?;
        client.log_on(3, 60, 64, status::SUCCESS)?;
        client.connect_share(share).map(|()| client)
    }

    /// Sends later requests to another share, leaving the last one's files open.
    pub fn connect_share(&mut self, share: &str) -> io::Result<()> {
        let path = wide(&format!(r"\\127.0.0.1\{share}"));
        self.send_with(None, |to| {
            put(to, &[(9, 4), (72, 2), (path.len() as u64, 2)]);
            to.extend(path);
            (3, 0)
        })?;
        self.tree = field(expect(self.receive()?, status::SUCCESS)?.message, 36, 4);
        Ok(())
    }

    /// Sends an NTLMSSP message that is empty but for its type and flags.
    fn log_on(&mut self, step: u8, flags_at: usize, len: usize, expected: u32) -> io::Result<()> {
        let mut token = b"NTLMSSP\0".to_vec();
        token.resize(len, 0);
        token[8] = step;
        token[flags_at..][..2].copy_from_slice(&0x205_u16.to_le_bytes());
        self.send_with(None, |to| {
            put(to, &[(25, 4), (0, 8), (88, 2), (len as u64, 2), (0, 8)]);
            to.extend(token);
            (1, 0)
        })?;
        self.session = field(expect(self.receive()?, expected)?.message, 40, 8);
        Ok(())
    }

    /// `body` gives the command and the size of the payload. A cancel names an earlier `id`.
    fn send_with(
        &mut self,
        id: Option<u64>,
        body: impl FnOnce(&mut Vec<u8>) -> (u16, usize),
    ) -> io::Result<u64> {
        const CREDITS_WANTED: u64 = 1024;
        self.outgoing.clear();
        self.outgoing.resize(4 + HEADER, 0);
        let (command, payload) = body(&mut self.outgoing);
        let credits = payload.div_ceil(1 << 16).max(1) as u64;
        let id = id.unwrap_or_else(|| {
            self.next_id += credits;
            self.next_id - credits
        });
        let mut header = (self.outgoing.len() as u32 - 4).to_be_bytes().to_vec();
        header.extend(b"\xfeSMB");
        put(
            &mut header,
            &[(64, 2), (credits, 2), (0, 4), (command.into(), 2), (CREDITS_WANTED, 2)],
        );
        put(&mut header, &[(0, 8), (id, 8), (0, 4), (self.tree, 4), (self.session, 8)]);
        self.outgoing[..header.len()].copy_from_slice(&header);
        self.stream.get_mut().write_all(&self.outgoing).map(|()| id)
    }

    /// Returns the number that its reply will have.
    pub fn send(&mut self, request: Request<'_>) -> io::Result<u64> {
        self.send_with(None, |to| request.encode(to))
    }

    /// Asks for an earlier request to be stopped. This has no reply of its own.
    pub fn cancel(&mut self, id: u64) -> io::Result<()> {
        let body = |to: &mut _| {
            put(to, &[(4, 4)]);
            (12, 0)
        };
        self.send_with(Some(id), body).map(drop)
    }

    /// The next reply, other than one that only says to wait.
    pub fn receive(&mut self) -> io::Result<Reply<'_>> {
        loop {
            let mut len = [0; 4];
            self.stream.read_exact(&mut len)?;
            self.incoming.resize(u32::from_be_bytes(len) as usize, 0);
            self.stream.read_exact(&mut self.incoming)?;
            let (status, id) = (field(&self.incoming, 8, 4) as u32, field(&self.incoming, 24, 8));
            if status != status::PENDING {
                return Ok(Reply { id, status, message: &self.incoming });
            }
        }
    }

    /// Sends a request while no other is in flight, and gives its reply.
    pub fn ask(&mut self, request: Request<'_>) -> io::Result<Reply<'_>> {
        let id = self.send(request)?;
        let reply = self.receive()?;
        if reply.id == id {
            Ok(reply)
        } else {
            Err(io::Error::other("another request's reply came"))
        }
    }

    /// The same, for one that must succeed.
    pub fn call(&mut self, request: Request<'_>) -> io::Result<Reply<'_>> {
        expect(self.ask(request)?, status::SUCCESS)
    }

    /// Opens a file to read and write it, and creates it if need be.
    pub fn open(&mut self, name: &str) -> io::Result<File> {
        let create = Request::Create { name, access: 0x87, disposition: 3, options: 0 };
        Ok(self.call(create)?.file())
    }

    /// All of a folder's entries.
    pub fn list(&mut self, name: &str) -> io::Result<Vec<Entry>> {
        let create = Request::Create { name, access: 0x81, disposition: 1, options: 1 };
        let (folder, mut entries) = (self.call(create)?.file(), Vec::new());
        loop {
            match self.ask(Request::List { folder, restart: entries.is_empty() })? {
                Reply { status: status::NO_MORE_FILES, .. } => break,
                reply => entries.extend(expect(reply, status::SUCCESS)?.entries()),
            }
        }
        self.call(Request::Close(folder)).map(|_| entries)
    }
}

//! nginx, as `scripts/install-tools.sh bench` unpacks it.

use std::net::{SocketAddr, SocketAddrV4, TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, bail};
use kit::serving::FREE_PORT;

use crate::contest::in_repository;
use crate::host::{Process, cpu_time_at_rest};

pub const PROGRAM: &str = "target/peers/nginx/usr/sbin/nginx";

pub fn version() -> Option<String> {
    let report = Command::new(in_repository(PROGRAM)).arg("-v").output().ok()?.stderr;
    Some(String::from_utf8(report).ok()?.split_once('/')?.1.trim().into())
}

/// nginx cannot choose a port and announce it, so it is given one that was free a moment ago.
pub fn start(cpu: usize, program: &str, folder: &str) -> Result<(Process, SocketAddrV4)> {
    let SocketAddr::V4(address) = TcpListener::bind(FREE_PORT)?.local_addr()? else {
        unreachable!("it was bound to an IPv4 address")
    };
    let home = in_repository(&format!("target/peers/nginx/run-{}", address.port()));
    fs::create_dir_all(&home)?;
    fs::write(home.join("nginx.conf"), configuration(address, folder))?;
    let words = [program, "-e", "stderr", "-p", &home.to_string_lossy(), "-c", "nginx.conf"];
    let process = Process::start(cpu, &words.map(String::from))?;
    for _ in 0..1000 {
        if TcpStream::connect(address).is_ok() {
            cpu_time_at_rest(process.id())?;
            fs::remove_dir_all(home)?;
            return Ok((process, address));
        }
        thread::sleep(Duration::from_millis(5));
    }
    bail!("it does not listen on {address}")
}

/// Without a master, the one worker is the process whose time is measured.
fn configuration(address: SocketAddrV4, folder: &str) -> String {
    format!(
        r#"daemon off;
master_process off;
pid nginx.pid;
events {{ worker_connections 1024; }}
http {{
    access_log off;
    sendfile on;
    tcp_nopush on;
    keepalive_requests 4000000000;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    server {{ listen {address}; root "{folder}"; }}
}}
"#
    )
}

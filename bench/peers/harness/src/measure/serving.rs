//! HTTP servers, TCP proxies and UDP echo servers.

use std::net::TcpListener;

use anyhow::Result;
use kit::files::{LARGE, SMALL};
use kit::serving::{FREE_PORT, GREETING, JSON_GREETING};

use super::load::{DATAGRAM, Load, Protocol, Shape};
use super::server::{self, Server};
use super::{fixtures, nginx};
use crate::contest::{self, Choice, Contender, Contest, Role, Workload, in_repository};

const fn shape(protocol: Protocol, connections: u32, size: usize) -> Shape {
    Shape { connections, size, protocol }
}

const fn greeting(connections: u32) -> Shape {
    shape(Protocol::HttpGreeting(GREETING), connections, GREETING.len())
}

const fn json(connections: u32) -> Shape {
    shape(Protocol::HttpGreeting(JSON_GREETING), connections, JSON_GREETING.len())
}

const HTTP: &[Workload<Shape>] = &[
    Workload::new(["4k", "4 KiB files"], [8, 7], shape(Protocol::HttpFiles, 64, SMALL)),
    Workload::new(["1m", "1 MiB files"], [8, 6], shape(Protocol::HttpFiles, 16, LARGE)),
    Workload::new(["fixed-64", "Fixed reply, 64 connections"], [10, 10], greeting(64)),
    Workload::new(["fixed-1000", "Fixed reply, 1,000 connections"], [10, 7], greeting(1000)),
];

const AXUM: &[Workload<Shape>] = &[
    Workload::new(["json-1", "JSON, 1 connection"], [8, 6], json(1)),
    Workload::new(["json-64", "JSON, 64 connections"], [12, 10], json(64)),
    Workload::new(["json-1000", "JSON, 1,000 connections"], [12, 7], json(1000)),
    Workload::new(["4k", "A 4 KiB file"], [8, 7], shape(Protocol::HttpFiles, 64, SMALL)),
];

const PROXY: &[Workload<Shape>] = &[
    Workload::new(["128", "128 B messages"], [10, 10], shape(Protocol::Proxied, 64, 128)),
    Workload::new(["bulk", "1 MiB messages"], [10, 7], shape(Protocol::Proxied, 8, LARGE)),
];

const UDP: &[Workload<Shape>] = &[
    Workload::new(["single", "128 senders"], [10, 8], shape(Protocol::Udp, 128, DATAGRAM)),
    Workload::new(
        ["bursts", "16 senders, bursts of 8"],
        [8, 6],
        shape(Protocol::Udp, 16, 8 * DATAGRAM),
    ),
];

fn http_roster(shape: &Shape) -> Vec<Contender> {
    let ours = Contender::built("tevring", Role::Ours, "tevring-hyper");
    let tokio = Contender::built("tokio", Role::Peer, "tokio-hyper");
    let mut roster = vec![ours.clone(), ours.refused(), tokio.clone()];
    if shape.protocol == Protocol::HttpFiles {
        let program = in_repository("target/release/examples/http_files");
        let example = Contender::new("http_files", Role::Ours, program, "127.0.0.1:0 {file}");
        let nginx = Contender::new("nginx", Role::Peer, in_repository(nginx::PROGRAM), "");
        let whole = ours.with_flag("whole");
        let capped = tokio.with_flag("capped");
        let tokio_whole = Contender { name: "tokio-whole".into(), ..capped.with_flag("whole") };
        roster.extend([capped, whole.clone(), whole.refused(), tokio_whole]);
        roster.extend([example.clone(), example.refused(), nginx]);
    }
    roster
}

fn axum_roster(shape: &Shape) -> Vec<Contender> {
    let tokio = Contender::built("tokio", Role::Peer, "axum");
    let ours = Contender { name: "tevring".into(), role: Role::Ours, ..tokio.with_flag("tevring") };
    let capped = (shape.protocol == Protocol::HttpFiles).then(|| tokio.with_flag("capped"));
    let under_filter = Contender { role: Role::Yardstick, ..tokio.refused() };
    [ours.clone(), ours.refused(), tokio, under_filter].into_iter().chain(capped).collect()
}

pub fn http(choice: &Choice, cpu: usize) -> Result<Vec<Contest>> {
    web_servers(choice, cpu, HTTP, http_roster)
}

pub fn axum(choice: &Choice, cpu: usize) -> Result<Vec<Contest>> {
    web_servers(choice, cpu, AXUM, axum_roster)
}

fn web_servers(
    choice: &Choice,
    cpu: usize,
    workloads: &[Workload<Shape>],
    roster: fn(&Shape) -> Vec<Contender>,
) -> Result<Vec<Contest>> {
    let folder = fixtures::cached_folder()?;
    contest::hold(choice, workloads, roster, |&shape, contenders| {
        server::start_all(contenders, shape, |contender| {
            let command = contender.command(&["http".into(), folder.clone()]);
            let (process, address) = if contender.program.ends_with("nginx") {
                nginx::start(cpu, &command[0], &folder)?
            } else {
                server::launch(cpu, &command)?
            };
            Server::new(process, Load::new(address, shape)?)
        })
    })
}

pub fn proxy(choice: &Choice, cpu: usize) -> Result<Vec<Contest>> {
    let roster = |shape: &Shape| {
        let mut roster = Contender::both_ways_beside(&["tokio"]);
        roster.extend((shape.size == LARGE).then_some(roster[2].with_flag("64k")));
        roster
    };
    contest::hold(choice, PROXY, roster, |&shape, contenders| {
        server::start_all(contenders, shape, |contender| {
            let upstream = TcpListener::bind(FREE_PORT)?;
            let task = ["proxy".into(), upstream.local_addr()?.to_string()];
            let (process, address) = server::launch(cpu, &contender.command(&task))?;
            Server::new(process, Load::new(address, shape)?.with_upstream(upstream)?)
        })
    })
}

pub fn udp(choice: &Choice, cpu: usize) -> Result<Vec<Contest>> {
    let roster = |_: &Shape| {
        let mut roster = Contender::both_ways_beside(&["tokio"]);
        let batch = roster[0].with_flag("batch");
        roster.splice(2..2, [batch.clone(), batch.refused()]);
        roster
    };
    contest::hold(choice, UDP, roster, |&shape, contenders| {
        server::start_all(contenders, shape, |contender| {
            let (process, address) = server::launch(cpu, &contender.command(&["udp".into()]))?;
            Server::new(process, Load::new(address, shape)?)
        })
    })
}

//! What smbd and its client can do while the disk holds a request up.

use std::time::Duration;

use tevring_smb_client::{Client, Request, status};
use tevring_testkit::Setup;

use crate::server::{Server, pattern};
use crate::slow_disk::{Kind, SIZE, SlowDisk};
use crate::support::{Outcome, tests};

tests![
    an_echo_is_answered_while_a_request_waits,
    a_write_through_is_answered_after_its_flush,
    a_request_outlasts_a_cancel_close_or_logoff,
    a_lost_connection_frees_no_buffer_that_is_in_use,
    writes_at_once_stop_after_a_slow_one,
];

/// Long enough, on any but a very busy machine, for smbd to act on what it was sent.
const A_WHILE: Duration = Duration::from_millis(300);

/// Fails unless the next reply is the echo's.
fn echo(client: &mut Client) -> Outcome {
    Ok(client.call(Request::Echo).map(drop)?)
}

fn an_echo_is_answered_while_a_request_waits(setup: &Setup) -> Outcome {
    let disk = SlowDisk::mount()?;
    let server = Server::start(setup, disk.path(), "smbd async dosmode = yes", "")?;
    let mut client = server.connect("ours")?;
    let folder = Request::Create { name: "", access: 0x81, disposition: 1, options: 1 };
    let (file, folder) = (client.open("file")?, client.call(folder)?.file());
    for (kind, request) in [
        (Kind::Read, Request::Read { file, offset: 1, len: 200_000 }),
        (Kind::Write, Request::Write { file, offset: 0, data: b"new", through: false }),
        (Kind::Flush, Request::Flush(file)),
        (Kind::GetAttribute, Request::List { folder, restart: true }),
    ] {
        disk.hold(&[kind]);
        let (id, call) = (client.send(request)?, disk.next_call()?);
        echo(&mut client)?;
        disk.hold(&[]);
        drop(call);
        let reply = client.receive()?;
        assert_eq!((reply.id, reply.status), (id, status::SUCCESS), "{kind:?}");
        assert!(kind != Kind::Read || reply.data() == &pattern(SIZE, 0)[1..200_001]);
    }
    assert_eq!(disk.contents()[..3], *b"new");
    assert_eq!(server.counts(client)?.at_once, 0);
    Ok(())
}

fn a_write_through_is_answered_after_its_flush(setup: &Setup) -> Outcome {
    let disk = SlowDisk::mount()?;
    let server = Server::start(setup, disk.path(), "", "tevring:write at once = yes")?;
    let mut client = server.connect("ours")?;
    let file = client.open("file")?;
    disk.hold(&[Kind::Flush]);
    for failure in [None, Some(libc::EIO)] {
        client.send(Request::Write { file, offset: 0, data: b"new", through: true })?;
        let flush = disk.next_call()?;
        assert_eq!((flush.kind, &disk.contents()[..3]), (Kind::Flush, &b"new"[..]));
        echo(&mut client)?;
        match failure {
            Some(errno) => flush.fail(errno),
            None => drop(flush),
        }
        assert_eq!(client.receive()?.status == status::SUCCESS, failure.is_none());
    }
    Ok(())
}

fn a_request_outlasts_a_cancel_close_or_logoff(setup: &Setup) -> Outcome {
    let disk = SlowDisk::mount()?;
    let server = Server::start(setup, disk.path(), "", "")?;
    for (way, writes) in (0..4).flat_map(|way| [(way, false), (way, true)]) {
        let (mut client, data) = (server.connect("ours")?, pattern(200_000, way + 1));
        let file = client.open("file")?;
        disk.hold(&[Kind::Read, Kind::Write]);
        let id = client.send(match writes {
            true => Request::Write { file, offset: 0, data: &data, through: false },
            false => Request::Read { file, offset: 0, len: data.len() as u32 },
        })?;
        let call = disk.next_call()?;
        let ending = [Request::Close(file), Request::Disconnect, Request::LogOff].get(way).copied();
        let ending = ending.map(|request| client.send(request)).transpose()?;
        client.cancel(id)?;
        // smbd takes requests in order, so it has now seen the others.
        echo(&mut client)?;
        disk.hold(&[]);
        drop(call);

        let reply = client.receive()?;
        assert_eq!((reply.id, reply.status, reply.count()), (id, status::SUCCESS, data.len()));
        assert!(disk.contents()[..data.len()] == *if writes { &data } else { reply.data() });
        if let Some(id) = ending {
            assert_eq!(client.receive().map(|it| (it.id, it.status))?, (id, status::SUCCESS));
        }
    }
    Ok(())
}

/// The disk takes a write in pieces, so the later ones show what had become of smbd's buffer.
fn a_lost_connection_frees_no_buffer_that_is_in_use(setup: &Setup) -> Outcome {
    let disk = SlowDisk::mount()?;
    let server = Server::start(setup, disk.path(), "", "")?;
    let (old, new) = (pattern(SIZE, 0), pattern(SIZE, 1));
    for writes in [false, true] {
        let mut client = server.connect("ours")?;
        let file = client.open("file")?;
        disk.hold(&[Kind::Read, Kind::Write]);
        client.send(match writes {
            true => Request::Write { file, offset: 0, data: &new, through: false },
            false => Request::Read { file, offset: 0, len: SIZE as u32 },
        })?;
        let call = disk.next_call()?;
        drop(client);
        std::thread::sleep(A_WHILE);
        disk.hold(&[]);
        drop(call);
    }
    drop(server);
    let contents = disk.contents();
    let written = contents.iter().zip(&new).take_while(|(now, new)| now == new).count();
    assert!(written > 0 && contents[written..] == old[written..], "after {written} bytes");
    Ok(())
}

fn writes_at_once_stop_after_a_slow_one(setup: &Setup) -> Outcome {
    let disk = SlowDisk::mount()?;
    let server = Server::start(setup, disk.path(), "", "tevring:write at once = yes")?;
    let mut client = server.connect("ours")?;
    let file = client.open("file")?;
    let write = Request::Write { file, offset: 0, data: b"x", through: false };
    disk.hold(&[Kind::Write]);
    // Should smbd be kept from the processor for a whole pause, the next is twice as long.
    for _ in 0..8 {
        client.send(write)?;
        let call = disk.next_call()?;
        std::thread::sleep(Duration::from_millis(30));
        drop(call);
        assert_eq!(client.receive()?.status, status::SUCCESS);
    }
    let counts = server.counts(client)?;
    assert!(counts.at_once >= 1 && counts.handed_off > counts.at_once, "{counts:?}");
    Ok(())
}

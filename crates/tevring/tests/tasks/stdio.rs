//! Standard input, output and error, on every sort of file.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use futures_lite::future::poll_once;
use rustix::fs::{CWD, FlockOperation, Mode, OFlags, fcntl_getfl, fcntl_lock, mkfifoat};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use tempfile::{NamedTempFile, tempdir};
use tevring::io::{stderr, stdin, stdout};
use tevring::task::spawn;
use tevring_testkit::{Setup, in_child, skip, spawn_child};

use crate::families::{FAMILIES, exit_at_once};
use crate::support::impatience::Impatience;
use crate::support::{
    abandon, assert_fails_alike, assert_same_bytes, evict, fear_sigpipe, ms, numbered, pause, run,
};

tests! {
    on_every_setup: [
        dropped_reads_lose_no_byte,
        a_dropped_read_holds_nothing_up_and_takes_nothing,
        a_file_is_left_at_the_first_byte_that_was_not_read,
        a_full_output_does_not_block_the_loop,
        writes_to_a_file_keep_their_order_and_survive_the_exit,
        tasks_share_an_output,
        the_null_device_is_empty_and_takes_anything,
        errors_reach_the_caller,
        handles_release_no_lock,
        a_handle_follows_a_redirection,
    ],
}

#[derive(Clone, Copy, Debug)]
enum Sort {
    Pipe,
    Fifo,
    Socket,
    Terminal,
    /// One that cannot be opened anew, and so needs a thread.
    TerminalMaster,
}

const SORTS: [Sort; 5] =
    [Sort::Pipe, Sort::Fifo, Sort::Socket, Sort::Terminal, Sort::TerminalMaster];

impl Sort {
    /// The end for tevring, and the other one.
    fn ends(self, ours_reads: bool) -> (File, File) {
        let in_order =
            |reader: OwnedFd, writer| if ours_reads { (reader, writer) } else { (writer, reader) };
        let (ours, other) = match self {
            Self::Pipe => std::io::pipe().map(|it| in_order(it.0.into(), it.1.into())).unwrap(),
            Self::Socket => UnixStream::pair().map(|it| (it.0.into(), it.1.into())).unwrap(),
            Self::Fifo => {
                let folder = tempdir().unwrap();
                let path = folder.path().join("fifo");
                mkfifoat(CWD, &path, Mode::RWXU).unwrap();
                let _both = File::options().read(true).write(true).open(&path).unwrap();
                in_order(File::open(&path).unwrap().into(), File::create(&path).unwrap().into())
            }
            Self::Terminal | Self::TerminalMaster => {
                let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
                let master =
                    openpt(flags).unwrap_or_else(|why| skip(format_args!("no terminal: {why}")));
                unlockpt(&master).unwrap();
                let slave = ioctl_tiocgptpeer(&master, flags).unwrap();
                let mut settings = tcgetattr(&slave).unwrap();
                settings.make_raw();
                tcsetattr(&slave, OptionalActions::Now, &settings).unwrap();
                if matches!(self, Self::Terminal) { (slave, master) } else { (master, slave) }
            }
        };
        (ours.into(), other.into())
    }
}

#[track_caller]
fn assert_open_and_blocking(fd: impl AsFd) {
    assert!(!fcntl_getfl(fd).unwrap().contains(OFlags::NONBLOCK));
}

fn dropped_reads_lose_no_byte(setup: &Setup) {
    let bytes = numbered(12_000);
    for sort in SORTS {
        let (ours, mut other) = sort.ends(true);
        dup2_stdin(&ours).unwrap();
        let writer = spawn_child(|| {
            for piece in bytes.chunks(400) {
                std::thread::sleep(ms(1) / 4);
                other.write_all(piece).unwrap();
            }
        });
        let (mut impatience, mut got, mut kept) = (Impatience::new(3), Vec::new(), stdin());
        while got.len() < bytes.len() {
            // Handles and contexts come and go.
            run(&setup.context(), async {
                for _ in 0..40 {
                    let (buffer, mut fresh) = (&mut [0; 300], stdin());
                    let count = match impatience.rng.usize(..4) {
                        2 => impatience.attempt(kept.read(buffer)).await,
                        3 => impatience.attempt(fresh.read(buffer)).await,
                        family => {
                            impatience.attempt(FAMILIES[family].read(&mut fresh, buffer)).await
                        }
                    };
                    got.extend_from_slice(&buffer[..count.unwrap_or(Ok(0))?]);
                    assert_open_and_blocking(&ours);
                }
                Ok(())
            });
        }
        writer.join();
        assert_same_bytes(&got, &bytes);
    }
}

fn a_dropped_read_holds_nothing_up_and_takes_nothing(setup: &Setup) {
    for sort in SORTS {
        let ((ours, mut other), ctx, mut input) = (sort.ends(true), setup.context(), stdin());
        dup2_stdin(ours).unwrap();
        ctx.block_on(abandon(input.read(&mut [0; 9]))).unwrap();
        ctx.run().unwrap();
        ctx.block_on(abandon(FAMILIES[1].read(&mut input, &mut [0; 9]))).unwrap();
        other.write_all(b"x").unwrap();
        ctx.block_on(pause(ms(2))).unwrap();
        drop((input, ctx));
        let mut byte = [0];
        assert_eq!((rustix::io::read(stdin(), &mut byte), &byte), (Ok(1), b"x"), "{sort:?}");
        assert_open_and_blocking(stdin());
    }
}

fn a_file_is_left_at_the_first_byte_that_was_not_read(setup: &Setup) {
    let mut file = tempfile::tempfile_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (bytes, mut got) = (numbered(300_000), Vec::new());
    file.write_all(&bytes).and_then(|()| file.rewind()).unwrap();
    dup2_stdin(&file).unwrap();
    for family in FAMILIES {
        run(&setup.context(), async {
            let (mut impatience, buffer) = (Impatience::new(4), &mut [0; 5000]);
            for _ in 0..10 {
                evict(&file)?;
                let count = impatience.attempt(family.read(&mut stdin(), buffer)).await;
                got.extend_from_slice(&buffer[..count.unwrap_or(Ok(0))?]);
            }
            Ok(())
        });
        assert_eq!(file.stream_position().unwrap(), got.len() as u64);
    }
    setup.context().block_on(stdin().read_to_end(&mut got)).unwrap().unwrap();
    assert_same_bytes(&got, &bytes);
}

fn a_full_output_does_not_block_the_loop(setup: &Setup) {
    for sort in SORTS {
        let (ours, other) = sort.ends(false);
        let bytes = numbered(if matches!(sort, Sort::TerminalMaster) { 100_000 } else { 600_000 });
        in_child(|| {
            dup2_stdout(&ours).unwrap();
            run(&setup.context(), async {
                let sent = bytes.clone();
                let mut writing = spawn(async move {
                    let (first, second) = sent.split_at(sent.len() / 3);
                    stdout().write_all(first).await?;
                    FAMILIES[1].write_all(&mut stdout(), second).await
                });
                pause(ms(20)).await;
                assert!(poll_once(&mut writing).await.is_none(), "{sort:?} should be full");
                assert_open_and_blocking(&ours);
                let (mut reader, mut got) = (other.try_clone()?, vec![0; bytes.len()]);
                let reading = tevring::task::spawn_blocking(move || {
                    reader.read_exact(&mut got).map(|()| got)
                });
                writing.await??;
                assert_same_bytes(&reading.await??, &bytes);
                Ok(())
            });
            assert_open_and_blocking(stdout());
        });
    }
}

fn writes_to_a_file_keep_their_order_and_survive_the_exit(setup: &Setup) {
    for exits in [false, true] {
        let (named, bytes) = (NamedTempFile::new().unwrap(), numbered(60_000));
        in_child(|| {
            dup2_stdout(named.as_file()).and_then(|()| dup2_stderr(named.as_file())).unwrap();
            run(&setup.context(), async {
                for (number, piece) in bytes.chunks(1000).enumerate() {
                    match number % 5 {
                        0 => stdout().write_all(piece).await?,
                        1 | 2 => FAMILIES[number % 2].write_all(&mut stderr(), piece).await?,
                        _ => FAMILIES[number % 2].write_all(&mut stdout(), piece).await?,
                    }
                }
                if exits {
                    exit_at_once();
                }
                Ok(())
            });
        });
        assert_same_bytes(&std::fs::read(named.path()).unwrap(), &bytes);
    }
}

fn tasks_share_an_output(setup: &Setup) {
    let named = NamedTempFile::new().unwrap();
    in_child(|| {
        dup2_stdout(named.as_file()).unwrap();
        let ctx = setup.context();
        for task in 0..8 {
            drop(ctx.spawn(async move {
                for number in 0..10 {
                    FAMILIES[0].write_all(&mut stdout(), &[task, number]).await.unwrap();
                }
            }));
        }
        ctx.run().unwrap();
    });
    let bytes = std::fs::read(named.path()).unwrap();
    for task in 0..8 {
        assert!(bytes.chunks(2).filter(|it| it[0] == task).map(|it| it[1]).eq(0..10), "{bytes:?}");
    }
}

fn the_null_device_is_empty_and_takes_anything(setup: &Setup) {
    in_child(|| {
        let null = File::options().read(true).write(true).open("/dev/null").unwrap();
        dup2_stdin(&null).and_then(|()| dup2_stdout(&null)).unwrap();
        run(&setup.context(), async {
            assert_eq!(stdin().read(&mut [0]).await?, 0);
            for family in FAMILIES {
                assert_eq!(family.rest(&mut stdin()).await?, b"");
                family.write_all(&mut stdout(), &[0; 300_000]).await?;
                family.shutdown(&mut stdout()).await?;
            }
            Ok(stdout().write_all(b"still open").await?)
        });
    });
}

fn errors_reach_the_caller(setup: &Setup) {
    in_child(|| {
        fear_sigpipe();
        run(&setup.context(), async {
            for sort in [Sort::Pipe, Sort::Fifo, Sort::Socket] {
                dup2_stdout(sort.ends(false).0)?;
                assert_eq!(stdout().write(b"x").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
            }
            let mut full = File::create("/dev/full")?;
            dup2_stdout(&full).and_then(|()| dup2_stdin(&full))?;
            assert_fails_alike(stdin().read(&mut [0]).await, full.read(&mut [0]));
            assert_fails_alike(stdout().write(b"x").await, full.write(b"x"));
            // The handle that wrote has gone, so the next one is told.
            FAMILIES[1].write_all(&mut stdout(), b"x").await?;
            assert_fails_alike(stdout().flush().await, full.write(b"x"));
            Ok(stdout().flush().await?)
        });
    });
}

fn handles_release_no_lock(setup: &Setup) {
    let terminal = Sort::Terminal.ends(false);
    let files = [&tempfile::tempfile().unwrap(), &terminal.0];
    for (file, locks_first) in files.into_iter().flat_map(|file| [(file, false), (file, true)]) {
        in_child(|| {
            let lock = || fcntl_lock(file, FlockOperation::NonBlockingLockExclusive);
            dup2_stdout(file).unwrap();
            run(&setup.context(), async {
                let mut output = stdout();
                locks_first.then(lock).transpose()?;
                output.write_all(b"x").await?;
                (!locks_first).then(lock).transpose()?;
                Ok(FAMILIES[0].shutdown(&mut output).await?)
            });
            in_child(|| assert!(lock().is_err(), "the lock has been released"));
        });
    }
}

fn a_handle_follows_a_redirection(setup: &Setup) {
    in_child(|| {
        run(&setup.context(), async {
            let (mut output, named) = (stdout(), NamedTempFile::new()?);
            for sort in [Sort::Fifo, Sort::Socket, Sort::Pipe] {
                let (ours, other) = sort.ends(false);
                dup2_stdout(ours)?;
                output.write_all(b"first").await?;
                dup2_stdout(named.as_file())?;
                output.write_all(b"-").await?;
                assert_eq!(std::io::read_to_string(other)?, "first");
            }
            assert_eq!(std::fs::read(named.path())?, b"---");
            Ok(())
        });
    });
}

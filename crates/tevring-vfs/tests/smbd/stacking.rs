//! The module among others.

use tevring_smb_client::{Client, Request};
use tevring_testkit::Setup;

use crate::server::{Server, folder, pattern};
use crate::support::{Outcome, tests};

tests![
    streams_and_files_work_with_other_modules_above_it,
    a_module_below_it_is_not_bypassed,
    a_misspelt_option_is_named,
];

const RESOURCE_FORK: &str = "file:AFP_Resource";

/// Writes to a file and its streams, and reads each back.
fn use_all(client: &mut Client, names: &[&str]) -> Outcome {
    let files = names.iter().map(|name| client.open(name)).collect::<Result<Vec<_>, _>>()?;
    for (seed, &file) in files.iter().enumerate() {
        client.call(Request::Write {
            file,
            offset: 0,
            data: &pattern(900, seed),
            through: false,
        })?;
    }
    for (seed, &file) in files.iter().enumerate() {
        let reply = client.call(Request::Read { file, offset: 0, len: 4096 })?;
        assert_eq!(reply.data(), pattern(900, seed), "{}", names[seed]);
    }
    Ok(())
}

fn streams_and_files_work_with_other_modules_above_it(setup: &Setup) -> Outcome {
    // streams_depot keeps streams in files, and leaves their reads and writes to the next module.
    for above in ["acl_xattr fruit streams_xattr", "streams_depot"] {
        let folder = folder()?;
        let server =
            Server::start(setup, folder.path(), "", &format!("vfs objects = {above} tevring"))?;
        let mut client = server.connect("ours")?;
        use_all(&mut client, &["file", "file:stream", RESOURCE_FORK])?;
        assert_eq!(std::fs::read(folder.path().join("file"))?, pattern(900, 0));
        let counts = server.counts(client)?;
        assert_eq!(counts.at_once + counts.handed_off, 2, "only the file's own are the module's");
    }
    Ok(())
}

/// Such as those of Ceph and GlusterFS, whose descriptors are not real.
fn a_module_below_it_is_not_bypassed(setup: &Setup) -> Outcome {
    let folder = folder()?;
    let server = Server::start(setup, folder.path(), "", "vfs objects = tevring streams_xattr")?;
    let mut client = server.connect("ours")?;
    use_all(&mut client, &["file", "file:stream"])?;
    let counts = server.counts(client)?;
    assert!(counts.at_once + counts.handed_off == 0 && counts.passed_on >= 2, "{counts:?}");
    assert!(server.log()?.contains("put tevring last"));
    Ok(())
}

fn a_misspelt_option_is_named(setup: &Setup) -> Outcome {
    let folder = folder()?;
    let server = Server::start(setup, folder.path(), "", "tevring:write at once = perhaps")?;
    let mut client = server.connect("ours")?;
    let file = client.open("file")?;
    client.call(Request::Write { file, offset: 0, data: b"x", through: false })?;
    assert_eq!(server.counts(client)?.handed_off, 1);
    assert!(server.log()?.contains("perhaps"));
    Ok(())
}

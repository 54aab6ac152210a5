//! The built command, as a user runs it.

mod bench;
mod data;
mod help;
mod links;
mod retained;
mod seeing;
mod sites;
mod status;

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

/// A working directory that holds a fresh site named `site`.
struct Desk(TempDir);

struct Done {
    code: i32,
    out: String,
    err: String,
}

impl Desk {
    fn new() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.succeeds("init site");
        desk
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn run(&self, arguments: &str) -> Done {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bulkhead"));
        let done =
            command.args(arguments.split_whitespace()).current_dir(&self.0).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Done { code: done.status.code().unwrap(), out: text(done.stdout), err: text(done.stderr) }
    }

    #[track_caller]
    fn succeeds(&self, arguments: &str) -> Done {
        let done = self.run(arguments);
        assert_eq!(done.code, 0, "{}", done.err);
        done
    }

    #[track_caller]
    fn fails_with(&self, arguments: &str, cause: &str) {
        let done = self.run(arguments);
        assert_eq!((done.code, done.out.as_str()), (1, ""), "{}", done.err);
        assert!(done.err.contains(cause), "{}", done.err);
    }
}

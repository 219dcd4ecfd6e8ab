//! A process to be mistreated: signalled, frozen, or denied disk space.

use std::{
    ffi::OsStr,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
};

pub use rustix::process::Signal;
use rustix::process::{Pid, Resource, Rlimit, getrlimit, kill_process, prlimit};
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
};

/// Killed when it is dropped, or when the thread that started it ends.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Runs `program` in the directory of `log`, to which its standard error goes.
    pub fn spawn(program: impl AsRef<OsStr>, arguments: &[&str], log: &Path) -> Self {
        // With SIGXFSZ ignored, a write past the size limit fails as it would on a full disk.
        let script = "trap '' XFSZ; exec setpriv --pdeathsig KILL \"$@\"";
        let mut command = Command::new("bash");
        command.args(["-c", script, "bash"]).arg(program).args(arguments).current_dir(log.parent().unwrap());
        command.env_clear().env("PATH", crate::setting("PATH")).kill_on_drop(true);
        // Through a pipe, which that limit doesn't apply to.
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut pipe, mut file) = (child.stderr.take().unwrap(), File::create(log).unwrap());
        tokio::spawn(async move {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
                file.write_all(&buffer[..length]).unwrap();
            }
        });
        Self { child, log: log.into() }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).unwrap()).into()
    }

    /// None once it has been waited for, when the number may be another's.
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.child.id()? as i32)
    }

    pub fn signal(&self, signal: Signal) {
        let _ = self.pid().map(|pid| kill_process(pid, signal));
    }

    /// While its disk is full, every write of this process to a file fails.
    pub fn set_disk_full(&self, full: bool) {
        let usual = getrlimit(Resource::Fsize);
        let limit = if full { Rlimit { current: Some(0), ..usual } } else { usual };
        if let Some(pid) = self.pid() {
            prlimit(Some(pid), Resource::Fsize, limit).unwrap();
        }
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }
}

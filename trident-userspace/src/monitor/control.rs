//! The folder through which `pause` and `resume` reach every collector.
//!
//! A pause is a file, so it outlasts any collector, and overlapping pauses need no lock. Each
//! collector listens on a socket in the folder. A connection makes it look at the files again, and
//! it answers once it has closed or opened its counters accordingly.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::Uid;
use tokio::net::UnixListener;
use trident_files::destination::{Destination, Missing};
use trident_store::recording::remove_if_there;

const PAUSE: &str = "pause-";
const SOCKET: &str = "collector-";
pub const DONE: &str = "done";
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Folder(PathBuf);

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(Uid::effective().is_root(), "only root may pause or resume; use sudo");
        let destination = Destination::of_folder(path, Missing::Make(0o700));
        let destination = destination.with_context(|| format!("cannot make {}", path.display()))?;
        let found = File::from(destination.folder.try_clone()?).metadata()?;
        ensure!(
            found.uid() == 0 && found.mode() & 0o022 == 0 && !destination.is_exposed(),
            "others than root may write to {} or above it; give --control-dir a folder of root's alone",
            path.display()
        );
        Ok(Self(path.to_owned()))
    }

    /// The keys of the pauses that hold.
    pub fn keys(&self) -> io::Result<Vec<String>> {
        self.names(PAUSE)
    }

    pub fn hold(&self, key: &str) -> io::Result<()> {
        File::create(self.0.join(format!("{PAUSE}{key}"))).map(drop)
    }

    pub fn release(&self, key: &str) -> io::Result<()> {
        remove_if_there(&self.0.join(format!("{PAUSE}{key}")))
    }

    /// Waits until every collector has followed the pauses, and returns how many there are.
    pub fn tell_collectors(&self) -> Result<usize> {
        let answers: Vec<_> = (self.names(SOCKET)?.iter())
            .map(|name| {
                let pid = name.split('-').next().unwrap_or_default();
                self.tell(name).with_context(|| format!("the collector with pid {pid}"))
            })
            .collect();
        answers.into_iter().map(|answered| answered.map(usize::from)).sum()
    }

    /// Returns false if that collector is gone.
    fn tell(&self, name: &str) -> Result<bool> {
        let path = self.0.join(format!("{SOCKET}{name}"));
        let mut answer = String::new();
        let asked = UnixStream::connect(&path).and_then(|mut stream| {
            stream.set_read_timeout(Some(ANSWER_TIMEOUT))?;
            stream.read_to_string(&mut answer)
        });
        match asked.map_err(|error| (error.kind(), error)) {
            Ok(0) | Err((ErrorKind::NotFound | ErrorKind::ConnectionReset, _)) => Ok(false),
            Ok(_) if answer == DONE => Ok(true),
            Ok(_) => Err(anyhow!(answer)),
            Err((ErrorKind::ConnectionRefused, _)) => {
                // It was killed. Another client may be clearing up after it too.
                let _ = fs::remove_file(path);
                Ok(false)
            }
            Err((ErrorKind::WouldBlock, _)) => Err(anyhow!(
                "no answer in {ANSWER_TIMEOUT:?}; if it is stopped, it follows when it wakes"
            )),
            Err((_, error)) => Err(error.into()),
        }
    }

    fn names(&self, prefix: &str) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let name = entry?.file_name();
            names.extend(name.to_str().and_then(|name| name.strip_prefix(prefix)).map(Into::into));
        }
        names.sort();
        Ok(names)
    }
}

/// A collector's socket.
pub struct Control {
    pub folder: Folder,
    socket: PathBuf,
    listener: UnixListener,
}

impl Control {
    pub fn listen(path: &Path) -> Result<Self> {
        let folder = Folder::open(path)?;
        // Collectors in containers can have the same pid.
        let name = format!("{}-{:x}", std::process::id(), sys::monotonic().as_nanos());
        let (early, socket) = (path.join(&name), path.join(format!("{SOCKET}{name}")));
        let bind = || -> io::Result<_> {
            // Bind under another name first: until the socket listens, a client would take it for
            // a dead collector's and remove it.
            let listener = UnixListener::bind(&early)?;
            fs::set_permissions(&early, Permissions::from_mode(0o600))?;
            fs::rename(&early, &socket).map(|()| listener)
        };
        let listener = bind().with_context(|| format!("cannot listen in {}", path.display()))?;
        Ok(Self { folder, socket, listener })
    }

    /// The next `pause` or `resume` command. It waits to be sent [`DONE`], or what went wrong.
    pub async fn next(control: Option<&Self>) -> UnixStream {
        let Some(control) = control else { return std::future::pending().await };
        loop {
            match control.listener.accept().await.and_then(|(stream, _)| stream.into_std()) {
                Ok(stream) => return stream,
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        // If it stays, the next client removes it.
        let _ = fs::remove_file(&self.socket);
    }
}

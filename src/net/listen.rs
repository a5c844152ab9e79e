//! Opens a port, or the Unix socket of local clients.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use mio::event::Source;
use mio::net::{TcpListener, UnixListener, UnixStream};
use nix::sys::socket::{getsockopt, sockopt};
use socket2::{Domain, SockAddr, Socket, Type};

use super::{Peer, Transport};
use crate::error::{Error, explain};

/// Its owner and its group may connect.
const SOCKET_MODE: u32 = 0o660;

pub(crate) enum Listener {
    Tcp(TcpListener),
    Local(UnixListener, #[expect(dead_code)] SocketFile),
}

/// Removes the file, unless another server has put its own there.
pub(crate) struct SocketFile {
    path: PathBuf,
    inode: u64,
}

/// `setting` is the key that gave the address.
pub(crate) fn listen(address: SocketAddr, setting: &str) -> Result<TcpListener, Error> {
    let open = || -> io::Result<TcpListener> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())?;
        // The kernel cuts this down to net.core.somaxconn.
        socket.listen(i32::MAX)?;
        Ok(TcpListener::from_std(socket.into()))
    };
    open().map_err(|error| {
        let cure = format!("set {setting} to a free port on one of this host's addresses");
        explain(error, &format!("cannot listen on {address}"), &cure)
    })
}

/// It replaces the socket that a killed server has left, and no other file.
pub(crate) fn listen_locally(path: &Path) -> Result<Listener, Error> {
    let open = || -> io::Result<Listener> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
        if is_abandoned_socket(path) {
            fs::remove_file(path)?;
        }
        socket.bind(&SockAddr::unix(path)?)?;
        let file =
            SocketFile { path: std::path::absolute(path)?, inode: fs::metadata(path)?.ino() };
        // Nobody can connect before it listens.
        fs::set_permissions(path, Permissions::from_mode(SOCKET_MODE))?;
        socket.listen(i32::MAX)?;
        Ok(Listener::Local(UnixListener::from_std(socket.into()), file))
    };
    open().map_err(|error| {
        let cure = match error.kind() {
            ErrorKind::AddrInUse => {
                "stop the server that has it, or set local_listen to a new file"
            }
            _ => "set local_listen to a short path in a directory that this user may write to",
        };
        explain(error, &format!("cannot listen on {}", path.display()), cure)
    })
}

fn is_abandoned_socket(path: &Path) -> bool {
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path).is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused)
}

impl Listener {
    pub(super) fn source(&mut self) -> &mut dyn Source {
        match self {
            Self::Tcp(listener) => listener,
            Self::Local(listener, _) => listener,
        }
    }

    pub(super) fn accept(&self) -> io::Result<(Transport, Peer)> {
        match self {
            Self::Tcp(listener) => {
                listener.accept().map(|(stream, peer)| (Transport::new(stream), Peer::Tcp(peer)))
            }
            Self::Local(listener, _) => {
                let (stream, _) = listener.accept()?;
                let pid = getsockopt(&stream, sockopt::PeerCredentials)?.pid();
                Ok((Transport::local(stream.into()), Peer::Local { pid }))
            }
        }
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            _ = fs::remove_file(&self.path);
        }
    }
}

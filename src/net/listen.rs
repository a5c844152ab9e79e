//! Opens a port.

use std::io;
use std::net::SocketAddr;

use mio::net::TcpListener;
use socket2::{Domain, Socket, Type};

use crate::error::{Error, explain};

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

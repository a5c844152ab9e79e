//! A relay that keeps what crosses a link.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

type Tape = Arc<Mutex<Vec<u8>>>;

/// It carries one connection.
pub struct Wire {
    pub address: SocketAddr,
    downward: Tape,
    upward: Tape,
}

impl Wire {
    pub fn to(below: SocketAddr) -> Self {
        Self::slow(below, Duration::ZERO)
    }

    /// What goes up takes that much longer.
    pub fn slow(below: SocketAddr, delay: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let this = Self { address, downward: Tape::default(), upward: Tape::default() };
        let (downward, upward) = (Arc::clone(&this.downward), Arc::clone(&this.upward));
        thread::spawn(move || {
            let (above, below) = (listener.accept().unwrap().0, TcpStream::connect(below).unwrap());
            thread::scope(|scope| {
                scope.spawn(|| copy(&above, &below, &downward, Duration::ZERO));
                copy(&below, &above, &upward, delay);
            });
        });
        this
    }

    /// What has been sent to the sub-broker since the last call.
    pub fn take_downward(&self) -> String {
        take(&self.downward)
    }

    /// What the sub-broker has sent since the last call.
    pub fn take_upward(&self) -> String {
        take(&self.upward)
    }
}

/// Pings come when they like.
fn take(tape: &Tape) -> String {
    let text = String::from_utf8(std::mem::take(&mut tape.lock().unwrap())).unwrap();
    text.replace("PING\r\n", "").replace("PONG\r\n", "")
}

fn copy(mut from: &TcpStream, mut to: &TcpStream, tape: &Tape, delay: Duration) {
    let mut buffer = [0; 16 << 10];
    _ = to.set_nodelay(true);
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        tape.lock().unwrap().extend(&buffer[..count]);
        thread::sleep(delay);
        _ = to.write_all(&buffer[..count]);
    }
    _ = to.shutdown(Shutdown::Both);
}

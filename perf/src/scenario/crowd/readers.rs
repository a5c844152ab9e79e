//! The neighbours that read. They discard what they get, since only the server's work matters.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use labelcast_perf::placement::idle_this_thread;
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token};

use super::neighbours::Reading;

const READ_BYTES: usize = 256 << 10;
const PAUSE: Duration = Duration::from_millis(10);

/// Reads until `stop`, and returns how many bytes. It uses only the time that the source and the
/// healthy client leave on their core.
pub fn read(sockets: &mut [TcpStream], reading: Reading, stop: &AtomicBool) -> io::Result<u64> {
    idle_this_thread()?;
    match reading {
        Reading::Never | Reading::Resuming => Ok(0),
        Reading::BytesPerSecond(rate) => Ok(read_slowly(&sockets[0], rate, stop)),
        Reading::Everything => read_everything(sockets, stop),
    }
}

fn read_slowly(mut socket: &TcpStream, bytes_per_second: u32, stop: &AtomicBool) -> u64 {
    let (mut buffer, mut total, started) = (vec![0; READ_BYTES], 0, Instant::now());
    while !stop.load(Relaxed) {
        thread::sleep(PAUSE);
        let due = (started.elapsed().as_secs_f64() * f64::from(bytes_per_second)) as usize;
        total += socket.read(&mut buffer[..READ_BYTES.min(due - total)]).unwrap_or(0);
    }
    total as u64
}

fn read_everything(sockets: &mut [TcpStream], stop: &AtomicBool) -> io::Result<u64> {
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1024));
    for (number, socket) in sockets.iter_mut().enumerate() {
        poll.registry().register(socket, Token(number), Interest::READABLE)?;
    }
    let (mut buffer, mut total) = (vec![0; READ_BYTES], 0);
    while !stop.load(Relaxed) {
        poll.poll(&mut events, Some(PAUSE))?;
        for Token(number) in events.iter().map(|event| event.token()) {
            // No error matters, since the server is free to close a neighbour.
            while !stop.load(Relaxed)
                && let Ok(bytes @ 1..) = sockets[number].read(&mut buffer)
            {
                total += bytes as u64;
            }
        }
    }
    Ok(total)
}

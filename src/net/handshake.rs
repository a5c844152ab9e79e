//! Reads and writes the first lines of a connection, whose peer is not yet trusted with a buffer.

use std::io::{self, ErrorKind, Write};

use super::Transport;

/// How far reading has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Progress {
    /// A line has ended, or is too long. More may have come with it.
    Line,
    /// The poll will report more input.
    Waiting,
    /// It has had its turn, and may have more input.
    Interrupted,
}

impl Transport {
    /// Appends to `input` until another line ends, or `input` has `bytes_max`. Fails with
    /// `UnexpectedEof` if the peer has closed the connection, and `InvalidData` if TLS has failed.
    pub(crate) fn read_line(
        &mut self,
        input: &mut Vec<u8>,
        bytes_max: usize,
    ) -> io::Result<Progress> {
        let mut chunk = [0; 4096];
        loop {
            let fresh = match self.read(&mut chunk) {
                Ok(received) if received.bytes == 0 => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(received) => &chunk[..received.bytes],
                Err(error) => {
                    return match error.kind() {
                        ErrorKind::WouldBlock => Ok(Progress::Waiting),
                        ErrorKind::Interrupted => Ok(Progress::Interrupted),
                        _ => Err(error),
                    };
                }
            };
            input.extend_from_slice(fresh);
            if fresh.contains(&b'\n') || input.len() >= bytes_max {
                return Ok(Progress::Line);
            }
        }
    }

    /// The socket has sent nearly nothing yet, and so has room for a few lines.
    pub(crate) fn write_lines(&mut self, lines: &[u8]) -> io::Result<()> {
        self.write_all(lines)?;
        self.flush()
    }
}

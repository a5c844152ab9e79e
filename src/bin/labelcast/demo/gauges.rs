//! What the engine's monitor says about clients that lag.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result};

pub struct Gauges {
    pub buffered_bytes: u64,
    pub deliveries_lost: u64,
}

impl Gauges {
    pub fn read(monitor: SocketAddr) -> Result<Self> {
        let mut stream = TcpStream::connect(monitor)?;
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n")?;
        let response = io::read_to_string(stream)?;
        let value = |name: &str| {
            let mut values = response.lines().filter_map(|line| line.strip_prefix(name));
            values.find_map(|value| value.trim().parse().ok()).with_context(|| format!("no {name}"))
        };
        Ok(Self {
            buffered_bytes: value("labelcast_buffered_bytes")?,
            deliveries_lost: value("labelcast_deliveries_lost_total")?,
        })
    }
}

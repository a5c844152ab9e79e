//! The flag that says how to reach a server's monitor.

use labelcast::tooling::monitor::MonitorUrl;

use crate::exit::BadUsage;

#[derive(clap::Args)]
pub struct MonitorFlag {
    /// The address that the server was given as --monitor
    #[arg(long, value_name = "URL", default_value = "127.0.0.1:8222")]
    // Parsed later, since clap's error would repeat a password in the URL.
    monitor: String,
}

impl MonitorFlag {
    pub fn url(&self) -> Result<MonitorUrl, BadUsage> {
        self.monitor.parse().map_err(|cause| BadUsage(format!("--monitor: {cause}")))
    }
}

//! `labelcast inspect`: describes a capture, and tries a feed's URL on it.

mod analysis;
mod labels;
mod report;
mod tables;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail};
use labelcast::Feed;
use labelcast::tooling::capture::{self, Groups};
use labelcast::tooling::escape::printable_json;

use self::analysis::FeedAnalysis;
use self::report::Report;
use crate::exit::{BadUsage, OutputFailed};

/// List a capture's groups and propose their URLs or, under a feed's URL, list its gaps and labels
///
/// It reads pcap and pcapng, gzipped or not, and sends nothing. The feed is decoded as the server
/// would decode it, so a template can be tried without a network.
#[derive(clap::Args)]
pub struct Args {
    /// The capture, or - for standard input
    file: PathBuf,
    /// Decode this feed, such as 'iextp://224.67.0.199:16642?label=iex.{ascii:0:1}'
    ///
    /// Its address, and any b, directory, source and b_source, choose the datagrams.
    #[arg(long, value_name = "URL")]
    feed: Option<Feed>,
    /// How many labels to list, and how many rows a table may have; 0 is all
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    /// Print one JSON object in place of tables
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let analysis = args.feed.as_ref().map(FeedAnalysis::new).transpose();
    let mut analysis = analysis.map_err(|error| BadUsage(error.to_string()))?;
    let mut groups = Groups::default();
    let summary =
        capture::read(&args.file, &capture::progress_bar(&args.file, "reading"), |datagram| {
            groups.add(&datagram);
            if let Some(analysis) = &mut analysis {
                analysis.add(&datagram);
            }
            Ok(())
        })?;

    let top = if args.top == 0 { usize::MAX } else { args.top };
    let report = Report::new(&summary, &groups, analysis.map(|analysis| analysis.finish(top)));
    let text = match args.json {
        true => printable_json(&serde_json::to_string(&report)?) + "\n",
        false => tables::draw(&report, top),
    };
    io::stdout().write_all(text.as_bytes()).map_err(OutputFailed)?;

    summary.conclude()?;
    if let Some(feed) = report.feed.filter(|feed| feed.datagrams == 0) {
        bail!("no datagram matches the feed {:?}; {}", feed.url, groups.present());
    }
    Ok(())
}

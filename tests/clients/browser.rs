//! The price board of `examples/board`, in a real Chromium and on the real IEX capture.
//!
//! With `BOARD_PICTURE=FILE`, the board is photographed after the server's restart.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use crate::common::iex::{self, Datagram};
use crate::common::{
    Group, Process, Server, capture, crate_root, holds_in_time, report_shortfall, tool, wait_until,
    with_network,
};
use crate::install::install;

const SYMBOLS: [&str; 6] = ["AAPL", "AMZN", "FB", "QCOM", "ELLO", "BRK.A"];
/// The smallest usual socket buffer holds this many.
const BURST_DATAGRAMS: usize = 24;

struct Browser {
    process: Process,
    input: Option<PipeWriter>,
    output: BufReader<PipeReader>,
}

impl Browser {
    fn start(chromium: &Path) -> Self {
        let home = crate_root().join("target/clients/board");
        for file in
            ["examples/board/board.js", "examples/board/index.html", "tests/clients/browser.js"]
        {
            fs::copy(crate_root().join(file), home.join(Path::new(file).file_name().unwrap()))
                .unwrap();
        }
        let ((stdin, input), (output, stdout)) = (io::pipe().unwrap(), io::pipe().unwrap());
        let mut node = Command::new("node");
        node.arg("browser.js").arg(chromium).current_dir(home).stdin(stdin).stdout(stdout);
        Self {
            process: Process::spawn(&mut node),
            input: Some(input),
            output: BufReader::new(output),
        }
    }

    fn ask(&mut self, line: &str) -> Value {
        writeln!(self.input.as_mut().unwrap(), "{line}").unwrap();
        let page: Value =
            (&mut self.output).lines().next().expect("a page").unwrap().parse().unwrap();
        assert_eq!(page["errors"], json!([]));
        page
    }

    #[track_caller]
    fn wait_for(&mut self, key: &str, expected: Value) {
        if !holds_in_time(|| self.ask("")[key] == expected) {
            assert_eq!(self.ask("")[key], expected);
        }
    }

    #[track_caller]
    fn wait_for_loss(&mut self, text: &str) {
        wait_until(text, || {
            self.ask("")["losses"][0].as_str().is_some_and(|it| it.ends_with(text))
        });
    }
}

/// At the end of its input, the script closes Chromium.
impl Drop for Browser {
    fn drop(&mut self) {
        self.input = None;
        self.process.wait();
    }
}

/// What the board should show: the newest prices by label, and whether each is in doubt.
#[derive(Default)]
struct Model(HashMap<String, (Vec<i64>, bool)>);

impl Model {
    fn play(&mut self, datagrams: &[Datagram], group: &Group, server: &Server) {
        for burst in datagrams.chunks(BURST_DATAGRAMS) {
            let before = server.metric("feed_datagrams_total");
            burst.iter().for_each(|datagram| group.send(datagram));
            server.wait_for_metric("feed_datagrams_total", before + burst.len() as u64);
        }
        for (_, label, message) in datagrams.iter().flat_map(Datagram::messages) {
            let offsets: &[usize] = match message[0] {
                b'Q' => &[22, 30],
                b'T' => &[22],
                _ => continue,
            };
            let price = |&at: &usize| i64::from_le_bytes(message[at..at + 8].try_into().unwrap());
            self.0.insert(label, (offsets.iter().map(price).collect(), false));
        }
    }

    fn doubt(&mut self) {
        self.0.values_mut().for_each(|(_, is_doubted)| *is_doubted = true);
    }

    fn rows(&self) -> Value {
        let row = |symbol: &str| {
            let cell = |(kind, index): (char, usize)| match self
                .0
                .get(&format!("iex.{kind}.{}", symbol.replace('.', "%2E")))
            {
                Some((prices, is_doubted)) if prices[index] != 0 => {
                    format!(
                        "{}{:.2}",
                        if *is_doubted { "~" } else { "" },
                        prices[index] as f64 / 1e4
                    )
                }
                _ => "–".to_owned(),
            };
            format!("{symbol} {}", [('Q', 0), ('Q', 1), ('T', 0)].map(cell).join(" "))
        };
        SYMBOLS.map(row).into()
    }
}

#[test]
fn the_board_shows_prices_staleness_and_loss_through_a_restart() {
    let (Some(path), Some(chromium)) = (capture("iex-tops.pcap.gz"), tool("chromium")) else {
        return;
    };
    if let Err(cause) = install("board") {
        return report_shortfall(&format!("skipped, since {cause}"));
    }
    let datagrams = iex::read(&path);
    with_network(|network| {
        let group = network.group();
        let feed =
            format!("--feed={}", group.url("iextp", "name=iex&label=iex.{ascii:0:1}.{ascii:10:8}"));
        let serve = |address: &str| {
            Server::start(&[
                &feed,
                "--last-values=iex.[QT].*",
                &format!("--websocket-listen={address}"),
            ])
        };
        let mut server = serve("127.0.0.1:0");
        let address = server.websocket_address();
        let page = |host, stale| {
            format!(
                "http://{host}:PORT/?server=ws://{address}&symbols={}&stale={stale}",
                SYMBOLS.join(",")
            )
        };
        let (mut browser, mut model) = (Browser::start(&chromium), Model::default());

        browser.ask(&page("foreign.test", 600.0));
        server.process.logged_after("its page is from \"http://foreign.test:");
        assert_eq!(server.metric("connections_accepted_total"), 0);

        // A page that opens late has the last values, which their age alone can make stale.
        model.play(&datagrams[..3000], &group, &server);
        browser.ask(&page("127.0.0.1", 600.0));
        browser.wait_for("rows", model.rows());
        let fresh = model.rows();
        model.doubt();
        assert_ne!(model.rows(), fresh);
        browser.ask(&page("127.0.0.1", 0.001));
        browser.wait_for("rows", model.rows());
        browser.ask(&page("127.0.0.1", 600.0));
        browser.wait_for("rows", fresh);
        browser.wait_for("status", "live".into());

        let missing: u16 = datagrams[3000..3010].iter().map(Datagram::count).sum();
        model.play(&datagrams[3010..3011], &group, &server);
        browser.wait_for_loss(&format!("gap in the feed iex, messages lost: {missing}"));
        model.play(&datagrams[3011..5000], &group, &server);
        browser.wait_for("rows", model.rows());

        server.stop(libc::SIGKILL);
        model.doubt();
        browser.wait_for("status", "reconnecting".into());
        browser.wait_for_loss("the connection was lost");
        browser.wait_for("rows", model.rows());

        let server = serve(&address.to_string());
        browser.wait_for("status", "live".into());
        let doubted = model.rows();
        model.play(&datagrams[5000..5100], &group, &server);
        assert_ne!(model.rows(), doubted);
        browser.wait_for("rows", model.rows());
        browser.ask(&env::var("BOARD_PICTURE").unwrap_or_default());
        model.play(&datagrams[5100..], &group, &server);
        browser.wait_for("rows", model.rows());
    });
}

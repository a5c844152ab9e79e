//! A stream's info. A page of its subjects, or the list of its gaps, takes many turns to gather.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::messages::filter;
use super::{Answer, Request, TOO_LONG, encode_response};
use crate::router::{Message, Rules};
use crate::stream::Host;
use crate::stream::consumer::Turn;
use crate::stream::error::{Error, Result};
use crate::stream::pending_replies::ReplyFormat;
use crate::stream::recording::Stream;
use crate::stream::service::Streams;
use crate::stream::store::{self, Cursor, Filter};

const SUBJECTS_PER_PAGE: usize = 100_000;
const GAPS_MAX: u64 = 1_000_000;
/// The subjects or messages looked at in one turn.
const STEP: usize = 2048;
/// For each stream.
const WAITING_MAX: usize = 1024;

pub(in crate::stream) struct InfoScan {
    reply: Box<[u8]>,
    page: Option<Page>,
    gaps: Option<Gaps>,
}

struct Page {
    filter: Filter,
    /// What the requester may see.
    rules: Option<Arc<Rules>>,
    offset: usize,
    /// The last subject looked at.
    after: Option<Box<[u8]>>,
    is_done: bool,
    total: usize,
    /// The members of `subjects` so far, each followed by a comma.
    json: Vec<u8>,
}

struct Gaps {
    cursor: Cursor,
    /// The sequence after the last that was accounted for.
    expected: u64,
    last_seq: u64,
    found: Vec<u64>,
}

pub(super) fn info(all: &mut Streams, request: &mut Request<'_>) -> Result<Answer> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Body {
        subjects_filter: String,
        offset: usize,
        deleted_details: bool,
    }

    let Body { subjects_filter, offset, deleted_details } = request.read_body()?;
    let stream = all.stream(request.stream)?;
    let wants_gaps = deleted_details && stream.deleted() > 0;
    if subjects_filter.is_empty() && !wants_gaps {
        let mut info = stream.info(request.now);
        ["total", "offset", "limit"].into_iter().for_each(|key| info[key] = 0.into());
        return Ok(Answer::Now(info));
    }
    if wants_gaps && stream.deleted() > GAPS_MAX {
        let text = format!("over {GAPS_MAX} messages are deleted; leave out deleted_details");
        return Err(Error::bad_request(text));
    }
    if stream.info_scans.len() >= WAITING_MAX {
        return Err(Error::fixed(503, 10023, "too many requests wait for subjects; ask again"));
    }
    let (filter, json) = (filter(&subjects_filter)?, Vec::new());
    let rules = match request.host.permissions(request.requester) {
        None if !subjects_filter.is_empty() => {
            return Err(Error::forbidden(
                "the stream's server cannot tell which subjects this user may see; \
                 give it the same user, with the same permissions",
            ));
        }
        permissions => permissions.and_then(|permissions| permissions.subscribe),
    };
    let page = Page { filter, rules, offset, after: None, is_done: false, total: 0, json };
    let store::Totals { first_seq, last_seq, .. } = stream.log.totals();
    let cursor = Cursor::at(first_seq);
    stream.info_scans.push_back(InfoScan {
        reply: request.reply.into(),
        page: (!subjects_filter.is_empty()).then_some(page),
        gaps: wants_gaps.then_some(Gaps { cursor, expected: first_seq, last_seq, found: vec![] }),
    });
    Ok(Answer::Handled)
}

impl Page {
    /// Returns whether it is done.
    fn advance(&mut self, log: &store::Stream, host: &mut dyn Host) -> bool {
        if !self.is_done {
            let wanted = self.offset..self.offset.saturating_add(SUBJECTS_PER_PAGE);
            self.after = log.subjects(&self.filter, self.after.as_deref(), STEP, |name, count| {
                if self.rules.as_ref().is_some_and(|rules| !host.permits(rules, name)) {
                    return;
                }
                if wanted.contains(&self.total) {
                    _ = serde_json::to_writer(&mut self.json, &String::from_utf8_lossy(name));
                    let mut digits = itoa::Buffer::new();
                    for part in [":", digits.format(count), ","] {
                        self.json.extend_from_slice(part.as_bytes());
                    }
                }
                self.total += 1;
            });
            self.is_done = self.after.is_none();
        }
        self.is_done
    }
}

impl Gaps {
    /// Returns whether it is done.
    fn advance(&mut self, log: &mut store::Stream) -> Result<bool> {
        let all = Filter::default();
        for _ in 0..STEP {
            let seq = log.read(&mut self.cursor, &all, self.last_seq)?.map(|message| message.seq);
            let is_done = seq.is_none() && self.cursor.next_seq() > self.last_seq;
            let Some(seq) = seq.or(is_done.then_some(self.last_seq + 1)) else { break };
            // What has gone from the front since the scan began is no gap.
            self.found.extend(self.expected.max(log.totals().first_seq)..seq);
            self.expected = seq + 1;
            if is_done {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl InfoScan {
    fn advance(&mut self, log: &mut store::Stream, turn: &mut Turn<'_>) -> Result<bool> {
        if let Some(page) = &mut self.page {
            let is_done = page.advance(log, turn.host);
            if page.json.len() > turn.max_answer_bytes {
                return Err(TOO_LONG);
            } else if !is_done {
                return Ok(false);
            }
        }
        self.gaps.as_mut().map_or(Ok(true), |gaps| gaps.advance(log))
    }

    fn answer(&self, mut info: serde_json::Value) -> Vec<u8> {
        let page = self.page.as_ref().filter(|page| page.total > 0);
        let paging = page.map_or([0; 3], |page| [page.total, page.offset, SUBJECTS_PER_PAGE]);
        for (key, value) in ["total", "offset", "limit"].into_iter().zip(paging) {
            info[key] = value.into();
        }
        if let Some(gaps) = &self.gaps {
            info["state"]["deleted"] = json!(gaps.found);
        }
        let Some([members @ .., _comma]) = page.map(|page| &page.json[..]) else {
            return encode_response("stream_info", info);
        };
        // The subjects are text already, so they are spliced in.
        let state = info.as_object_mut().and_then(|info| info.remove("state")).unwrap_or_default();
        let (state, rest) = (state.to_string(), encode_response("stream_info", info));
        let head = br#"{"state":{"subjects":{"#;
        [head, members, b"},", &state.as_bytes()[1..], b",", &rest[1..]].concat()
    }
}

impl Stream {
    /// Takes the oldest scan one step on.
    pub(in crate::stream) fn run_info_scan(&mut self, turn: &mut Turn<'_>) {
        let Some(mut info_scan) = self.info_scans.pop_front() else { return };
        let body = match info_scan.advance(&mut self.log, turn) {
            Ok(false) => return self.info_scans.push_front(info_scan),
            Ok(true) => info_scan.answer(self.info(turn.now)),
            Err(error) => encode_response("stream_info", json!({"error": error})),
        };
        match body.len() > turn.max_answer_bytes {
            true => ReplyFormat::Json.send_error(&info_scan.reply, &TOO_LONG, turn.host),
            // It may list subjects that others at the inbox may not see.
            false => turn.host.send_privately(&Message::plain(&info_scan.reply, &body)),
        }
    }

    pub(in crate::stream) fn fail_info_scans(&mut self, error: &Error, host: &mut dyn Host) {
        self.info_scans
            .drain(..)
            .for_each(|info_scan| ReplyFormat::Json.send_error(&info_scan.reply, error, host));
    }
}

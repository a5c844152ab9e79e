//! Tagged subscriptions: the requests that clients publish to `$LC.<action>.<tag>`.

use super::Refusal;
use super::change::answer;
use super::replies::Replies;
use crate::label::{Pattern, PatternLimits};
use crate::ring::Slot;
use crate::router::{
    CONTROL_PREFIX, Edit, Message, Order, Registry, SubscribeError, SubscribeOptions, quoted,
};

const MALFORMED: u16 = 400;
const NOT_PERMITTED: u16 = 403;
const NO_SUCH_QUEUE: u16 = 404;
const OVER_LIMIT: u16 = 413;

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Add,
    Remove,
    Set,
    List,
    Clear,
}

const ACTIONS: [(&str, &str, Action); 5] = [
    ("add", "0", Action::Add),
    ("remove", "1", Action::Remove),
    ("set", "3", Action::Set),
    ("list", "5", Action::List),
    ("clear", "9", Action::Clear),
];

/// A request as it arrived. It may be long, so the control thread reads it and the worker does not.
#[derive(Debug)]
pub(crate) struct Request {
    subject: Box<[u8]>,
    reply: Box<[u8]>,
    queue: Box<[u8]>,
    headers: Box<[u8]>,
    body: Box<[u8]>,
    takes_headers: bool,
}

enum Answer {
    Empty,
    List(String),
    /// Its worker answers it, having looked in the history.
    Later,
}

/// The text goes into a header, so it is one line of printable ASCII.
struct Failure {
    code: u16,
    text: String,
}

impl Request {
    pub(super) fn new(message: &Message<'_>, takes_headers: bool) -> Self {
        let queue = message.fields("Response-Queue").next().unwrap_or(message.reply);
        Self {
            subject: message.label.into(),
            reply: message.reply.into(),
            queue: queue.into(),
            headers: message.headers.into(),
            body: message.payload.into(),
            takes_headers,
        }
    }

    pub(super) fn may_ask_for_screen(&self) -> bool {
        SubscribeOptions::may_ask_for_screen(&self.headers)
    }

    /// Its subject, its response queue and its body.
    pub(crate) fn parts(&self) -> [&[u8]; 3] {
        [&self.subject, &self.queue, &self.body]
    }

    /// Carries the request out and answers it.
    pub(super) fn serve(
        &self,
        registry: &mut Registry,
        slot: Slot,
        replies: &mut Replies,
    ) -> Result<(), Refusal> {
        let outcome = self.execute(registry, slot);
        let refusal = outcome.as_ref().err().map(|it| Refusal::of_request(&it.text));
        let earlier = replies.orders.len();
        replies.orders.extend(registry.take_orders());
        if let [.., Order::Values(ask)] = &mut replies.orders[earlier..] {
            // The outbox answers, once it has given the values.
            let sid = (!self.reply.is_empty()).then(|| registry.claim_answer(slot, &self.reply));
            ask.answer = sid.flatten().map(|sid| [self.reply.clone(), sid]);
            return Ok(());
        }
        let (headers, body) = match outcome {
            Ok(Answer::Later) => return Ok(()),
            Ok(Answer::Empty) if self.reply.is_empty() => return Ok(()),
            Ok(Answer::Empty) => Default::default(),
            Ok(Answer::List(list)) => (String::new(), list),
            Err(Failure { code, text }) if self.takes_headers => {
                let fields =
                    format!("Nats-Service-Error: {text}\r\nNats-Service-Error-Code: {code}");
                (format!("NATS/1.0\r\n{fields}\r\n\r\n"), String::new())
            }
            // Without headers, an empty body would pass for success.
            Err(Failure { code, text }) => (String::new(), format!("error {code}: {text}")),
        };
        let subject = if self.reply.is_empty() { &self.queue } else { &self.reply };
        // A header may name a queue that could not be written as a subject.
        if !subject.iter().any(u8::is_ascii_whitespace) {
            let message = Message::plain(subject, body.as_bytes()).with_headers(headers.as_bytes());
            answer(registry, slot, &message, replies);
        }
        refusal.map_or(Ok(()), Err)
    }

    fn execute(&self, registry: &mut Registry, slot: Slot) -> Result<Answer, Failure> {
        let mut parts = self.subject[CONTROL_PREFIX.len()..].splitn(2, |&byte| byte == b'.');
        let (name, action) = parse_action(parts.next().unwrap_or_default())?;
        let tag = parts.next().unwrap_or_default();
        let dot = if tag.is_empty() { "" } else { "." };
        let subject = [CONTROL_PREFIX, name.as_bytes(), dot.as_bytes(), tag].concat();
        if !registry.may_publish(slot, &subject) {
            let text =
                format!("this user may not publish to {}; have that allowed", quoted(&subject));
            return Err(Failure { code: NOT_PERMITTED, text });
        }
        let sid = registry.response_queue(slot, &self.queue).ok_or_else(|| Failure {
            code: NO_SUCH_QUEUE,
            text: format!(
                "this connection has no literal subscription to {} outside a queue group; \
                 subscribe first, and name that subject in the header Response-Queue",
                quoted(&self.queue)
            ),
        })?;
        let options = SubscribeOptions::parse(&self.headers)
            .map_err(|text| Failure { code: MALFORMED, text })?;
        if options != SubscribeOptions::new() && !matches!(action, Action::Add | Action::Set) {
            let text = format!("{name} takes no LC- header; send it with add or set");
            return Err(Failure { code: MALFORMED, text });
        }
        let limits = registry.limits().pattern;
        let mut permitted =
            || parse_patterns(&self.body, limits, |pattern| registry.may_use(slot, pattern));
        let edit = match action {
            Action::List => return Ok(Answer::List(registry.list(slot, &sid, tag).join("\n"))),
            Action::Add => Edit::Add(permitted()?),
            Action::Remove => Edit::Remove(parse_patterns(&self.body, limits, |_| true)?),
            Action::Set => Edit::Set(permitted()?),
            Action::Clear => Edit::Set(Vec::new()),
        };
        if options.positions == Some(true) {
            registry.check_room_for_positions(slot, &sid).map_err(|it| Failure::of(&it, ""))?;
        }
        let named = (!options.after.is_empty()).then(|| edit.patterns().to_vec());
        registry
            .edit_with(slot, &sid, tag, edit, &options)
            .map_err(|refusal| Failure::of(&refusal, ""))?;
        options.positions.into_iter().for_each(|is_on| registry.set_positions(slot, &sid, is_on));
        let Some(named) = named else { return Ok(Answer::Empty) };
        let answer = registry.claim_answer(slot, &self.reply).map(|sid| (self.reply.clone(), sid));
        registry.resume(slot, &sid, (tag, &named), options.after, answer);
        Ok(Answer::Later)
    }
}

impl Failure {
    fn of(refusal: &SubscribeError, place: &str) -> Self {
        let code = match refusal {
            SubscribeError::NotPermitted => NOT_PERMITTED,
            _ if refusal.is_over_limit() => OVER_LIMIT,
            _ => MALFORMED,
        };
        Self { code, text: format!("{place}{refusal}") }
    }
}

fn parse_action(text: &[u8]) -> Result<(&'static str, Action), Failure> {
    let is_named = |name: &str| text.eq_ignore_ascii_case(name.as_bytes());
    let found = ACTIONS.iter().find(|(name, number, _)| is_named(name) || is_named(number));
    found.map(|&(name, _, action)| (name, action)).ok_or_else(|| Failure {
        code: MALFORMED,
        text: format!(
            "unknown action {}; use add (0), remove (1), set (3), list (5) or clear (9)",
            quoted(text)
        ),
    })
}

fn parse_patterns(
    body: &[u8],
    limits: PatternLimits,
    mut is_permitted: impl FnMut(&Pattern) -> bool,
) -> Result<Vec<Pattern>, Failure> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let lines = body.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).zip(1..);
    let parse = |(line, number): (&[u8], u32)| {
        let text = str::from_utf8(line).map_err(|_| Failure {
            code: MALFORMED,
            text: format!("line {number}: the pattern is not UTF-8; send the body as UTF-8"),
        })?;
        Pattern::parse_within(text, limits)
            .map_err(SubscribeError::from)
            .and_then(|pattern| {
                is_permitted(&pattern).then_some(pattern).ok_or(SubscribeError::NotPermitted)
            })
            .map_err(|refusal| Failure::of(&refusal, &format!("line {number}: ")))
    };
    lines.filter(|(line, _)| !line.is_empty()).map(parse).collect()
}

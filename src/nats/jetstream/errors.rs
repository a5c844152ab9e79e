//! The errors that are sent on a stream's behalf.

use super::{ACK_PREFIX, shown};
use crate::router::{Message, Requester};

/// The answer to a publish for which a stream's recorder had no room.
pub(crate) const NOT_RECORDED: &[u8] = br#"{"error":{"code":503,"err_code":10077,"description":"the store is behind, and did not record the message; publish it again"},"seq":0}"#;

/// Whether a message's sender would understand [`NOT_RECORDED`]. It would pass for the receipt of
/// an acknowledgement, or for the message that a pull or a direct get wants, so those time out.
pub(crate) fn takes_refusal(message: &Message<'_>) -> bool {
    const WITHOUT_JSON: [&[u8]; 3] =
        [ACK_PREFIX, b"$JS.API.CONSUMER.MSG.NEXT.", b"$JS.API.DIRECT.GET."];
    !Requester::split(message.reply).0.is_empty()
        && shown(message).is_none()
        && !WITHOUT_JSON.iter().any(|prefix| message.label.starts_with(prefix))
}

/// An error that takes the place of an answer: as JSON, and as a direct get's status.
pub(super) struct ApiError(&'static str, &'static str);

macro_rules! api_error {
    ($code:literal, $err_code:literal, $text:literal) => {
        ApiError(
            concat!(
                r#"{"error":{"code":"#,
                $code,
                r#","err_code":"#,
                $err_code,
                r#","description":""#,
                $text,
                r#""},"seq":0}"#
            ),
            concat!("NATS/1.0 ", $code, " ", $text, "\r\n\r\n"),
        )
    };
}

impl ApiError {
    pub(super) const DENIED: Self =
        api_error!(403, 10003, "this user may not subscribe to the message's subject");
    pub(super) const TOO_LARGE: Self = api_error!(
        500,
        10023,
        "the answer is too large for a link; ask for less, or ask the stream's own server"
    );
    pub(super) const LINK_BEHIND: Self =
        api_error!(503, 10008, "a link is too far behind to carry the answer; ask again");

    pub(super) fn in_place_of<'a>(&self, answer: &Message<'a>) -> Message<'a> {
        match answer.headers {
            b"" => Message::plain(answer.label, self.0.as_bytes()),
            _ => Message::plain(answer.label, b"").with_headers(self.1.as_bytes()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_well_formed() {
        let json = ApiError::DENIED.in_place_of(&Message::new("a", b"{}"));
        let json: serde_json::Value = serde_json::from_slice(json.payload).unwrap();
        assert_eq!(json["error"]["err_code"], 10003);
        let direct = Message::new("a", b"secret").with_headers(b"NATS/1.0\r\n\r\n");
        let status = ApiError::DENIED.in_place_of(&direct);
        assert!(status.headers.starts_with(b"NATS/1.0 403 this") && status.payload.is_empty());
    }
}

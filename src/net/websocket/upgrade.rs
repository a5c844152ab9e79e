//! The HTTP exchange with which a WebSocket begins, at both ends and without sockets.

use tungstenite::client::IntoClientRequest;
use tungstenite::handshake::machine::TryParse;
use tungstenite::handshake::{client, derive_accept_key, server};
use tungstenite::http::StatusCode;

/// A browser sends the host's cookies, whatever the port.
pub(crate) const HEAD_BYTES_MAX: usize = 32 << 10;

/// A request that may be granted.
pub(crate) struct Upgrade {
    /// That of the page, if a browser asks.
    pub(crate) origin: Option<String>,
    pub(crate) response: Vec<u8>,
}

/// `None` until the request is all there. An error says what is wrong with it.
pub(crate) fn read_request(input: &[u8]) -> Result<Option<Upgrade>, String> {
    let fault = |error: tungstenite::Error| error.to_string();
    let request = match server::Request::try_parse(input).map_err(fault)? {
        None if input.len() < HEAD_BYTES_MAX => return Ok(None),
        None => return Err("its request is over 32 KiB".to_owned()),
        Some((bytes, _)) if bytes < input.len() => {
            return Err("it sent more before it had the answer".to_owned());
        }
        Some((_, request)) => request,
    };
    let mut response = Vec::new();
    let granted = server::create_response(&request).map_err(fault)?;
    server::write_response(&mut response, &granted).map_err(fault)?;
    let origin = request.headers().get("Origin");
    let origin = origin.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    Ok(Some(Upgrade { origin, response }))
}

/// A whole response. `text` must not quote the request.
pub(crate) fn refusal(status: &str, text: &str) -> Vec<u8> {
    let length = text.len() + 1;
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {length}\r\n\
         Sec-WebSocket-Version: 13\r\nConnection: close\r\n\r\n{text}\n"
    );
    response.into_bytes()
}

/// What the end that dials sends, and the key that the response must answer.
pub(crate) fn request(url: &str) -> Result<(Vec<u8>, String), String> {
    url.into_client_request().and_then(client::generate_request).map_err(|it| it.to_string())
}

/// Checks a whole response. An error says what came instead.
pub(crate) fn check_response(head: &[u8], key: &str) -> Result<(), String> {
    let Ok(Some((_, response))) = client::Response::try_parse(head) else {
        return Err("the answer is not HTTP".to_owned());
    };
    let proof = response.headers().get("Sec-WebSocket-Accept");
    match response.status() {
        StatusCode::SWITCHING_PROTOCOLS
            if proof.is_some_and(|it| *it == derive_accept_key(key.as_bytes())) =>
        {
            Ok(())
        }
        StatusCode::SWITCHING_PROTOCOLS => Err("the answer has a wrong key".to_owned()),
        status => Err(format!("the status is {status}")),
    }
}

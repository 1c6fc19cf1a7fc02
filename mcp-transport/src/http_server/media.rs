//! What a request's body is, and what its sender can read.

use http::header::{ACCEPT, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use mediatype::names::{_STAR, APPLICATION, CHARSET, EVENT_STREAM, JSON, Q, TEXT};
use mediatype::{MediaType, MediaTypeList, Name, ReadParams};

use super::response::Refusal;

/// The forms of reply that a client accepts.
#[derive(Clone, Copy)]
pub(super) struct Accepts {
    pub(super) json: bool,
    pub(super) events: bool,
}

impl Accepts {
    /// See [RFC 9110](https://www.rfc-editor.org/rfc/rfc9110#name-accept).
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let lists = headers.get_all(ACCEPT).iter().filter(|list| !list.is_empty());
        let mut lists = lists.peekable();
        // What the specification has every client send needs no parsing.
        if lists.peek().is_none_or(|&list| list == "application/json, text/event-stream") {
            return Self { json: true, events: true };
        }
        let ranges = lists.filter_map(|list| list.to_str().ok()).flat_map(MediaTypeList::new);
        let ranges: Vec<_> = ranges.flatten().collect();
        Self {
            json: accepts(&ranges, APPLICATION, JSON),
            events: accepts(&ranges, TEXT, EVENT_STREAM),
        }
    }
}

/// The most specific range that covers the type decides.
fn accepts(ranges: &[MediaType<'_>], kind: Name<'_>, subtype: Name<'_>) -> bool {
    let range =
        |(kind, subtype)| ranges.iter().find(|range| range.ty == kind && range.subty == subtype);
    let weight = |range: &MediaType<'_>| range.get_param(Q)?.as_str().parse::<f32>().ok();
    let decisive = [(kind, subtype), (kind, _STAR), (_STAR, _STAR)].into_iter().find_map(range);
    decisive.is_some_and(|range| weight(range) != Some(0.0))
}

pub(super) fn not_acceptable(wanted: &str) -> Refusal {
    Refusal::new(StatusCode::NOT_ACCEPTABLE, format!("The Accept header must allow {wanted}"))
}

pub(super) fn check_accepts_events(headers: &HeaderMap) -> Result<(), Refusal> {
    Accepts::of(headers).events.then_some(()).ok_or_else(|| not_acceptable("text/event-stream"))
}

pub(super) fn check_is_json(headers: &HeaderMap) -> Result<(), Refusal> {
    let is_json = |kind: MediaType<'_>| {
        let is_utf8 = |name: &str| {
            ["utf-8", "utf8", "us-ascii"].iter().any(|utf8| name.eq_ignore_ascii_case(utf8))
        };
        (kind.ty, kind.subty) == (APPLICATION, JSON)
            && kind.get_param(CHARSET).is_none_or(|charset| is_utf8(&charset.unquoted_str()))
    };
    match headers.get(CONTENT_TYPE) {
        Some(kind) if kind == "application/json" => Ok(()),
        Some(kind) if kind.to_str().is_ok_and(|kind| MediaType::parse(kind).is_ok_and(is_json)) => {
            Ok(())
        }
        _ => Err(Refusal::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "The Content-Type must be application/json, in UTF-8",
        )),
    }
}

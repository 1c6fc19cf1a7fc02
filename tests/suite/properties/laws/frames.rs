use serde::de::IgnoredAny;
use serde_json::{Map, Value};
use tandem_mcp_core::json::without_byte_order_mark;
use tandem_mcp_core::rpc::{BadFrame, Frame, Message};
use tandem_mcp_core::{RawObject, RequestId, RpcError};

/// A frame holds what serde_json reads from the same bytes, and a bad one can be answered.
pub(crate) fn agrees_with_serde_json(bytes: &[u8]) {
    let decoded = decode(bytes);
    let json = without_byte_order_mark(bytes).trim_ascii();
    let is_json =
        str::from_utf8(json).is_ok_and(|json| serde_json::from_str::<IgnoredAny>(json).is_ok());
    // No tree holds a lone surrogate, or a number such as 1e999.
    let tree: Option<Value> = serde_json::from_slice(json).ok();
    match &decoded {
        Ok(_) => assert!(is_json, "{decoded:?}"),
        Err(bad) => assert!(bad.error.code != RpcError::PARSE_ERROR || tree.is_none(), "{bad:?}"),
    }
    compare(&decoded, tree.as_ref());
}

/// The two ends of an oversized request show its own id or none, wherever they are cut.
pub(crate) fn ends_show_no_other_id(bytes: &[u8]) {
    let Ok(Frame::Request(request)) = decode(bytes) else { return };
    for kept in 0..bytes.len().min(256) {
        let bad = BadFrame::too_large(&bytes[..kept], &bytes[bytes.len() - kept..], 0);
        assert!(bad.id.as_ref().is_none_or(|id| *id == request.id), "{kept} bytes: {bad:?}");
    }
}

fn decode(bytes: &[u8]) -> Result<Frame, BadFrame> {
    Frame::decode(bytes.to_vec().into(), 127)
}

fn compare(decoded: &Result<Frame, BadFrame>, tree: Option<&Value>) {
    match (decoded, tree) {
        (Err(bad), _) => {
            if let Some(answer) = bad.answer() {
                assert_eq!(id_of(&answer), bad.id);
            }
            if let (Some(id), Some(tree)) = (&bad.id, tree) {
                assert_eq!(id_tree(Some(id)), tree["id"]);
            }
        }
        (Ok(Frame::Batch(frames)), Some(tree)) => {
            assert_eq!(Some(frames.len()), tree.as_array().map(Vec::len));
            frames.iter().enumerate().for_each(|(at, frame)| compare(frame, Some(&tree[at])));
        }
        (Ok(Frame::Request(request)), Some(tree)) => {
            assert_eq!(tree["method"], request.method.as_str());
            assert_eq!(tree["id"], id_tree(Some(&request.id)));
            assert_eq!(id_of(&Message::result(&request.id, |_| {})).as_ref(), Some(&request.id));
            same_members(&request.params, &tree["params"]);
            same_members(&request.meta, &tree["params"]["_meta"]);
        }
        (Ok(Frame::Notification(notification)), Some(tree)) => {
            assert_eq!(tree["method"], notification.method.as_str());
            assert!(tree["id"].is_null());
            same_members(&notification.params, &tree["params"]);
        }
        (Ok(Frame::Response(response)), Some(tree)) => {
            assert_eq!(tree["id"], id_tree(response.id.as_ref()));
            match &response.outcome {
                Ok(result) => same_members(result, &tree["result"]),
                Err(error) => assert_eq!(tree["error"]["code"].as_f64(), Some(error.code as f64)),
            }
        }
        (Ok(_), None) => {}
    }
}

fn same_members(object: &RawObject, tree: &Value) {
    let members = if tree.is_null() { &Map::new() } else { tree.as_object().unwrap() };
    assert_eq!(&object.decode::<Map<_, _>>().unwrap(), members);
    assert_eq!(&object.to_json().decode::<Map<_, _>>().unwrap(), members);
    for (key, value) in members {
        assert_eq!(&object.field::<Value>(key).unwrap().unwrap_or_default(), value);
        assert_eq!(object.text(key).as_deref(), value.as_str());
    }
}

fn id_tree(id: Option<&RequestId>) -> Value {
    serde_json::to_value(id).unwrap()
}

fn id_of(response: &Message) -> Option<RequestId> {
    match decode(response) {
        Ok(Frame::Response(response)) => response.id,
        other => panic!("we wrote {other:?}"),
    }
}

//! What is sent arrives, on each revision.

use proptest::collection::vec;
use proptest::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tandem_mcp::Target;
use tandem_mcp::prelude::*;

use super::inputs::{text, value};
use super::laws::types;
use super::seeded;

proptest! {
    #![proptest_config(seeded(32))]

    #[test]
    fn protocol_types_read_what_they_write(blocks in vec(block(), 1..3), text in text(), value in value()) {
        let message = json!({"role": "user", "content": blocks[0]});
        for object in [
            json!({"content": blocks, "structuredContent": value, "role": text, "novel": value}),
            json!({"messages": [message], "maxTokens": 5.0, "_meta": {text.clone(): value}}),
            json!({"contents": [{"uri": text, "text": text, "novel": value}], "ttlMs": 5}),
            json!({"name": text, "title": text, "uri": text, "outputSchema": value}),
        ] {
            types::round_trip(&object.to_string());
        }
    }

    /// The pipes are so narrow that both ends read their lines in pieces.
    #[test]
    fn a_call_brings_back_what_it_took(text in text(), value in value(), width in 1..64_usize) {
        for &revision in Revision::ALL {
            let arguments = json!({"text": text, "value": value});
            let result = call(revision, width, arguments.clone());
            assert_eq!(result.parse::<Value>().unwrap(), arguments, "on {revision}");
        }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct Echo {
    text: String,
    value: Value,
}

#[tokio::main(flavor = "current_thread")]
async fn call(revision: Revision, width: usize, arguments: Value) -> CallToolResult {
    let echo = |Args(all): Args<Echo>| async { Json(all) };
    let echo = Tool::new("echo").handler(echo);
    let server = Server::builder("echo", "1").with(echo).build().unwrap();
    let ((input, server_output), (server_input, output)) =
        (tokio::io::duplex(width), tokio::io::duplex(width));
    tokio::spawn(async move { server.serve_streams(server_input, server_output).await });
    let client = Client::builder("test", "1").revisions([revision]);
    let client = client.connect(Target::streams(input, output)).await.unwrap();
    client.call_tool("echo", arguments).await.unwrap()
}

fn block() -> impl Strategy<Value = Value> {
    (text(), value(), 0..6_usize).prop_map(|(text, value, kind)| {
        let mut block = match kind {
            0 => json!({"type": "text", "text": text.repeat(300)}),
            1 => json!({"type": "image", "data": text, "mimeType": text}),
            2 => json!({"type": "audio", "data": text, "mimeType": text}),
            3 => json!({"type": "resource_link", "uri": text, "name": text}),
            4 => json!({"type": "resource", "resource": {"uri": text, "blob": text}}),
            _ => json!({"type": text}),
        };
        block["novel"] = value;
        block
    })
}

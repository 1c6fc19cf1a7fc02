use serde_json::Value;
use tandem_mcp::{Limits, Server};

use super::serving::replies;

/// What stands on a line.
#[derive(Clone, Debug)]
pub(crate) enum Line {
    Ping { padding: u16, id_last: bool, ends_in_cr: bool },
    Noise { bytes: Vec<u8>, spaces: u16 },
}

/// Each ping is answered once, or refused if it is too long, and where reads end changes nothing.
pub(crate) fn splits_change_nothing(lines: &[Line], limit: u16, sizes: &[u16]) {
    const FIRST_ID: usize = 123_456_000;
    let limit = usize::from(limit) + 256;
    let (mut input, mut pings) = (Vec::new(), Vec::new());
    for (id, line) in (FIRST_ID..).zip(lines) {
        input.push(match line {
            &Line::Ping { padding, id_last, ends_in_cr } => {
                let padding = "x".repeat(padding.into());
                let rest =
                    format!(r#""jsonrpc":"2.0","method":"ping","params":{{"p":"{padding}"}}"#);
                let ping = match id_last {
                    true => format!(r#"{{{rest},"id":{id}}}"#),
                    false => format!(r#"{{"id":{id},{rest}}}"#),
                };
                pings.push((id, ping.len() <= limit));
                (ping + if ends_in_cr { "\r" } else { "" }).into_bytes()
            }
            Line::Noise { bytes, spaces } => {
                // Without these it is neither a request nor under the id of one.
                let noise = bytes.iter().copied().filter(|byte| !b"j6".contains(byte));
                noise.chain(std::iter::repeat_n(b' ', usize::from(*spaces))).collect()
            }
        });
    }
    let input = input.join(&b'\n');

    let limits = Limits::default().message_size(limit);
    let server = Server::builder("lines", "1").limits(limits).build().unwrap();
    let [whole, split] = [&[], sizes].map(|sizes| {
        let mut replies = replies(&server, &input, sizes);
        replies.sort_by_cached_key(Value::to_string);
        replies
    });
    assert_eq!(whole, split);
    for (id, fits) in pings {
        let answers = split.iter().filter(|reply| reply["id"] == id);
        let served: Vec<_> = answers.map(|reply| reply.get("result").is_some()).collect();
        assert_eq!(served, [fits], "ping {id} among {split:?}");
    }
}

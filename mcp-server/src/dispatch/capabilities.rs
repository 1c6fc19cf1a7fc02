//! Decoding the capabilities that a client declares.
//!
//! Sessions and requests keep them as text, which takes far less memory. They are decoded for each
//! question and each forwarded call, and mostly from the same text as the time before.

use std::cell::RefCell;

use tandem_mcp_core::RawJson;
use tandem_mcp_core::protocol::ClientCapabilities;

/// A longer text is not remembered, since no budget is charged for it.
const MAX_REMEMBERED: usize = 1024;

thread_local! {
    static LATEST: RefCell<(RawJson, ClientCapabilities)> = RefCell::default();
}

/// Decodes `declared`. Capabilities that cannot be read count as none.
pub(crate) fn decode(declared: &RawJson) -> ClientCapabilities {
    let decode = || declared.decode().unwrap_or_default();
    if declared.get().len() > MAX_REMEMBERED {
        return decode();
    }
    let recall = |latest: &RefCell<(RawJson, ClientCapabilities)>| {
        let mut latest = latest.borrow_mut();
        if latest.0 != *declared {
            *latest = (declared.detached(), decode());
        }
        latest.1.clone()
    };
    // A destructor may ask while its thread ends.
    LATEST.try_with(recall).unwrap_or_else(|_| decode())
}

#![no_main]

use serde_json::json;
use tandem_mcp::host::Config;

libfuzzer_sys::fuzz_target!(|text: &str| {
    // As a file, and as a value with variables: each is read, or refused with a reason.
    if let Err(error) = Config::parse(text) {
        assert!(!error.to_string().is_empty());
    }
    address(text);

    let expected = (!text.contains('\0')).then(|| format!("http://host/{text}/"));
    assert_eq!(address(&text.replace("${", "$${")), expected);
    if !text.contains('}') && !text.contains("${") {
        assert_eq!(address(&format!("${{input:unset:-{text}}}")), expected);
    }
});

fn address(path: &str) -> Option<String> {
    let config =
        Config::parse(&json!({"url": format!("http://host/{path}/")}).to_string()).unwrap();
    let (_, server) = config.servers().next().unwrap();
    server.ok()?.address().map(str::to_owned)
}

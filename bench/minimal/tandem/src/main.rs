use tandem_mcp::prelude::*;

/// Adds two numbers.
#[tool(read_only)]
fn add(a: i64, b: i64) -> i64 {
    a + b
}

#[tokio::main]
async fn main() -> Result<(), tandem_mcp::Error> {
    Server::builder("calc", "1.0.0").with(handlers![add]).build()?.serve_stdio().await
}

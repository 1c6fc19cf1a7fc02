//! A peer client and a peer server on rmcp. `interop/README.md` has their contract.

// rmcp marks sampling as deprecated, and sampling is one of the things to check.
#![allow(deprecated)]

mod client;
mod extensions;
mod server;

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["client", plan] => client::follow(serde_json::from_str(plan)?).await,
        ["server", "stdio"] => server::serve_stdio().await,
        ["server", "http", port] => {
            server::serve_http(server::Fixtures, port.parse()?, false).await
        }
        ["server", "stateless", port] => {
            server::serve_http(server::Fixtures, port.parse()?, true).await
        }
        ["extensions-client", url] => extensions::report(url).await,
        ["extensions-server", port, skills] => {
            server::serve_http(extensions::Extended::new(skills)?, port.parse()?, false).await
        }
        _ => anyhow::bail!(
            "usage: client PLAN | server stdio | server (http | stateless) PORT | \
             extensions-client URL | extensions-server PORT SKILLS"
        ),
    }
}

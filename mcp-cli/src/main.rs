//! `tandem`: Model Context Protocol servers from a terminal.

mod arguments;
mod check;
mod form;
mod list;
mod login;
mod pin;
mod request;
mod schema;
mod serve;
mod servers;
mod terminal;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::servers::Servers;
use crate::terminal::Output;

/// Lists, calls, pins, checks and relays Model Context Protocol servers.
///
/// Name the servers with --config FILE, with --url URL, or with a command after `--`.
#[derive(Parser)]
#[command(name = "tandem", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    servers: Servers,
    #[command(flatten)]
    output: Output,
}

const EXAMPLES: &str = "Examples:
  tandem list --config mcp.json
  tandem call add a=2 b=3 --url http://127.0.0.1:8000/mcp
  tandem check -- npx -y @modelcontextprotocol/server-everything";

#[derive(Subcommand)]
enum Command {
    /// Lists the tools, prompts and resources
    List,
    /// Calls a tool
    Call(request::Named),
    /// Reads a resource
    Read {
        /// The resource's URI
        uri: String,
    },
    /// Gets a prompt
    Prompt(request::Named),
    /// Writes the lock file of all that the servers offer
    Pin(pin::Options),
    /// Reports each server's revisions, capabilities, and schemas that hosts reject
    Check(check::Options),
    /// Puts the servers behind one endpoint: stdio, or HTTP
    Serve(serve::Options),
    /// Logs in to an HTTP server, and keeps the tokens for the other commands
    Login(login::Options),
    /// Removes and revokes a server's tokens
    Logout,
}

/// It returns rather than exits, since dropping the runtime ends any child that is left.
#[tokio::main]
async fn main() -> ExitCode {
    let mut words = std::env::args_os();
    let own: Vec<_> = words.by_ref().take_while(|word| word != "--").collect();
    let Cli { command, mut servers, output } = Cli::parse_from(own);
    servers.command = words.collect();

    let code = tokio::select! {
        biased;
        signal = interruption() => ExitCode::from(128 + signal),
        outcome = run(command, &servers, output) => match outcome {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                terminal::note(format_args!("tandem: {error}"));
                ExitCode::FAILURE
            }
        },
    };
    terminal::clear_progress();
    servers.close().await;
    code
}

async fn run(command: Command, servers: &Servers, output: Output) -> anyhow::Result<()> {
    match command {
        Command::List => list::run(servers, output).await,
        Command::Call(tool) => request::call(tool, servers, output).await,
        Command::Read { uri } => request::read(uri, servers, output).await,
        Command::Prompt(prompt) => request::prompt(prompt, servers, output).await,
        Command::Pin(options) => pin::run(options, servers, output).await,
        Command::Check(options) => check::run(options, servers, output).await,
        Command::Serve(options) => serve::run(options, servers).await,
        Command::Login(options) => login::login(options, servers).await,
        Command::Logout => login::logout(servers).await,
    }
}

/// The number of the signal that ends the program. Children have process groups of their own, so
/// a terminal's signals do not reach them.
#[cfg(unix)]
async fn interruption() -> u8 {
    use tokio::signal::unix::{SignalKind, signal};

    let on = async |kind: SignalKind| match signal(kind) {
        Ok(mut signals) => signals.recv().await,
        Err(_) => None,
    };
    tokio::select! {
        Some(()) = on(SignalKind::hangup()) => 1,
        Some(()) = on(SignalKind::interrupt()) => 2,
        Some(()) = on(SignalKind::terminate()) => 15,
        else => std::future::pending().await,
    }
}

#[cfg(not(unix))]
async fn interruption() -> u8 {
    match tokio::signal::ctrl_c().await {
        Ok(()) => 2,
        Err(_) => std::future::pending().await,
    }
}

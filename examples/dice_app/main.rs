//! An MCP App: a die that the model rolls, and that the user can roll again in a view.
//!
//! Build it with `cargo build --example dice_app --features apps`, and add the program to a host
//! as a stdio server. A host that shows no views gets the roll as text.

use std::hash::{BuildHasher, RandomState};

use tandem_mcp::apps::{Apps, Ui, View};
use tandem_mcp::prelude::*;

const DIE: &str = "ui://dice/die";

#[derive(serde::Serialize, JsonSchema)]
struct Roll {
    sides: u64,
    value: u64,
}

/// Rolls a die.
#[tool(read_only, ui = DIE)]
fn roll(#[arg(default = 6, range = 2..=100)] sides: u64) -> Json<Roll> {
    Json(Roll { sides, value: RandomState::new().hash_one(()) % sides + 1 })
}

/// Rolls the die in the view again.
#[tool(read_only, ui = Ui::new().app_only())]
fn roll_again(#[arg(range = 2..=100)] sides: u64) -> Json<Roll> {
    roll(sides)
}

#[tokio::main]
async fn main() -> Result<(), tandem_mcp::Error> {
    let server = Server::builder("dice", "1.0.0")
        .extension(Apps)
        .with(View::new(DIE, "Die", include_str!("die.html")).prefers_border(true))
        .with(handlers![roll, roll_again]);
    server.build()?.serve_stdio().await
}

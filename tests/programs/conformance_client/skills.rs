//! The conformance client's part in the scenarios of Skills.

use anyhow::{Result, ensure};
use tandem_mcp::skills::SkillClient;
use tandem_mcp::{Client, ErrorKind};

/// Lists the skills. Where the scenario is about verifying, it uses all of each one that loads.
pub(crate) async fn play(scenario: &str, client: &Client) -> Result<()> {
    let skills = SkillClient::new(client)?;
    let entries = skills.list().await?;
    for entry in entries.iter().filter(|_| scenario.contains("-verify-")) {
        match skills.load(entry).await {
            Ok(skill) => {
                for file in entry.files() {
                    skill.read(&file.uri).await?;
                }
            }
            Err(error) => ensure!(error.kind() == ErrorKind::UnexpectedResult, error),
        }
    }
    Ok(())
}

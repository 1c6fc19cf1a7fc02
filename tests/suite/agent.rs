//! The `agent` example as a host of the `boards` example.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::support::{Like, program, soon};

#[tokio::test]
async fn each_user_has_the_board_of_their_company_and_their_own_rights() {
    let (mut boards, mut agent) =
        (Command::from(program("boards")), Command::from(program("agent")));
    let mut boards =
        boards.arg("127.0.0.1:0").stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut announced = BufReader::new(boards.stdout.take().unwrap()).lines();
    let url = soon(announced.next_line()).await.unwrap().unwrap();

    let entry = |user: &'static str| {
        (user, json!({"url": url, "headers": {"Authorization": format!("Bearer {user}-key")}}))
    };
    let config = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &config,
        Value::from_iter(["ada", "bob", "eve", "nobody"].map(entry)).to_string(),
    )
    .unwrap();
    agent.arg(config.path()).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut agent = agent.kill_on_drop(true).spawn().unwrap();
    let typed = r#"ada__post {"text": "Hi"}
y
eve__post {"text": "Oops"}
n
bob__post {"text": "Me too"}
bob__notes
eve__notes {"company": "acme"}
eve__notes {
"#;
    agent.stdin.take().unwrap().write_all(typed.as_bytes()).await.unwrap();
    let output = soon(agent.wait_with_output()).await.unwrap();

    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains(r#"without server "nobody""#), "{said}");
    let told = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let (tools, results): (Vec<_>, Vec<_>) =
        told.map(Result::unwrap).partition(|line| line["name"].is_string());
    let mut names: Vec<_> = tools.iter().filter_map(|tool| tool["name"].as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, ["ada__notes", "ada__post", "bob__notes", "eve__notes", "eve__post"]);
    let result = |is_error, text| json!({"is_error": is_error, "content": [text]});
    Value::from(results).like(json!([
        result(false, "Posted"),
        result(true, "~not approved"),
        result(true, "~no server offers"),
        result(false, r#"["ada: Hi"]"#),
        result(false, "[]"),
        result(true, "~no JSON"),
    ]));
}

//! Tests of reading a typed value from what a model has written.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::ReplySchema;

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
struct Review {
    text: Option<String>,
    #[schemars(range(min = 1, max = 5))]
    stars: u8,
}

#[derive(Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Mood {
    Glad,
    Sad,
}

fn read<T: JsonSchema + DeserializeOwned + 'static>(reply: &str) -> Result<T, String> {
    ReplySchema::of::<T>().unwrap().read(reply)
}

#[test]
fn json_is_found_among_whatever_a_model_writes_around_it() {
    let schema = ReplySchema::of::<Review>().unwrap();
    for reply in [
        r#"{"stars": 4}"#,
        r#"{"stars": "4"}"#,
        "\u{feff}{\"stars\": 4}",
        "```json\n{\"stars\": 4}\n```",
        "```\n{\"stars\": 4}",
        "```JSON {\"stars\": 4}``` Enjoy!",
        "Here's my review [1]: {\"stars\": 4}. I used {braces} and \"quotes\".",
        "Sad :-[ but {\"stars\": 4}",
        "Like {\"stars\": 1}, so:\n```json\n{\"stars\": 4}\n```",
        "```rust\nfn main() {}\n```\n{\"stars\": 4}",
        "<think>Is it {\"stars\": 2}?</think>\n{\"stars\": 4}",
        "{\n  // the verdict\n  \"stars\": 4, /* of five */\n}",
        "{\"stars\": 4}\n{ \"stars\": 4.0 }",
        &format!("For {} I say {{\"stars\": 4}}", schema.shown()),
    ] {
        assert_eq!(read(reply), Ok(Review { text: None, stars: 4 }), "{reply}");
    }
}

#[test]
fn the_contents_of_strings_are_left_alone() {
    let reply = "```json\n{\"text\": \"a ``` \\\" // b,}\nc\", \"stars\": 4}\n```";
    assert_eq!(read::<Review>(reply).unwrap().text.unwrap(), "a ``` \" // b,}\nc");
}

#[test]
fn a_refusal_says_what_is_wrong() {
    for (reply, problem) in [
        ("", "no JSON"),
        ("I would rather not.", "no JSON"),
        ("See [1]: {\"stars\": 9}", "at most 5"),
        (r#"{"text": "Good"}"#, "`stars` is missing"),
        ("{'stars': 4}", "not valid"),
        (r#"{"stars": 4} or {"stars": 5}"#, "several"),
        (r#"["Good", 4]"#, "not an array"),
    ] {
        let refusal = read::<Review>(reply).unwrap_err();
        assert!(refusal.contains(problem), "{reply}: {refusal}");
    }
}

#[test]
fn no_value_is_taken_from_inside_broken_json() {
    for reply in [r#"{"draft": {"stars": 4}, "fin"#, r#"{draft: {"stars": 4}}"#] {
        assert!(read::<Review>(reply).unwrap_err().contains("not valid"), "{reply}");
    }
}

#[test]
fn a_single_value_needs_no_quotes() {
    for reply in ["\"glad\"", "glad", "**Glad**.", "```json\n\"glad\"\n```", r#"{"value": "glad"}"#]
    {
        assert_eq!(read(reply), Ok(Mood::Glad), "{reply}");
    }
    assert_eq!(read("`42`"), Ok(42));
    assert_eq!(read("True."), Ok(true));
    assert_eq!(read("It is [1] of {}."), Ok("It is [1] of {}.".to_owned()));
    assert_eq!(read("Both: [\"glad\", \"sad\",]"), Ok(vec![Mood::Glad, Mood::Sad]));
    assert!(read::<Mood>("Not glad").unwrap_err().contains(r#""glad", "sad""#));
}

#[test]
fn the_model_is_shown_the_type_itself() {
    let shown = |schema: Result<Arc<ReplySchema>, String>| schema.unwrap().shown().get().to_owned();
    assert_eq!(shown(ReplySchema::of::<Mood>()), r#"{"type":"string","enum":["glad","sad"]}"#);
    assert!(shown(ReplySchema::of::<Review>()).contains(r#""properties":{"text":"#));
}

#[test]
fn a_flood_of_brackets_is_refused() {
    read::<Review>(&"[".repeat(20_000)).unwrap_err();
    read::<Review>(&format!("{}{}", "[".repeat(20_000), "]".repeat(20_000))).unwrap_err();
}

#[test]
fn a_long_text_is_not_read_again_for_each_of_its_brackets() {
    let reply = |words: usize| format!("Sad :-[ {}but {{\"stars\": 4}}", "so ".repeat(words));
    read::<Review>(&reply(1_000)).unwrap();
    assert!(read::<Review>(&reply(100_000)).unwrap_err().contains("no JSON"));
}

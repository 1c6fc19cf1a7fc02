//! Full JSON Schema validation.

use jsonschema::json::JsonText;
use jsonschema::paths::LocationSegment;
use serde_json::Value;
use tandem_mcp_core::RawJson;
use tandem_mcp_core::json::without_position;

/// A compiled schema.
pub(crate) struct Validator(jsonschema::Validator<JsonText>);

impl Validator {
    /// Never follows a `$ref` out of the schema, whichever features of jsonschema are on.
    pub(crate) fn new(schema: &RawJson) -> Result<Self, String> {
        let schema = schema.decode().ok().filter(Value::is_object);
        let schema = schema.ok_or("a schema must be a JSON object")?;
        let built = jsonschema::options_for().offline().build(&schema);
        built.map(Self).map_err(|error| format!("the schema is invalid: {error}"))
    }

    /// The error names the place and the rule, never the value.
    pub(crate) fn check(&self, json: &str) -> Result<(), String> {
        let document =
            JsonText::parse(json.as_bytes()).map_err(|error| without_position(&error))?;
        self.0.validate(document.root()).map_err(|error| {
            let steps = error.instance_path().into_iter().map(|step| match step {
                LocationSegment::Property(key) => format!(".{key}"),
                LocationSegment::Index(index) => format!("[{index}]"),
            });
            let place = match String::from_iter(steps) {
                path if path.is_empty() => "the input".to_owned(),
                path => format!("`{:.200}`", path.strip_prefix('.').unwrap_or(&path)),
            };
            format!("{:.1000}", error.masked_with(place).to_string())
        })
    }
}

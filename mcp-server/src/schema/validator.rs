//! Full JSON Schema validation.

use jsonschema::json::JsonText;
use serde_json::Value;
use tandem_mcp_core::RawJson;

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
        let document = JsonText::parse(json.as_bytes()).map_err(|error| error.to_string())?;
        self.0.validate(document.root()).map_err(|error| {
            let place = match error.instance_path().to_string().strip_prefix('/') {
                Some(path) => format!("`{:.200}`", path.replace('/', ".")),
                None => "the input".to_owned(),
            };
            format!("{:.1000}", error.masked_with(place).to_string())
        })
    }
}

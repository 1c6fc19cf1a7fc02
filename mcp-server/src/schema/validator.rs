//! Full JSON Schema validation.

use serde_json::Value;
use tandem_mcp_core::JsonObject;

/// A compiled schema.
pub(crate) struct Validator(jsonschema::Validator);

impl Validator {
    /// Never follows a `$ref` out of the schema, whichever features of jsonschema are on.
    pub(crate) fn new(schema: &JsonObject) -> Result<Self, String> {
        let built = jsonschema::options().offline().build(&Value::Object(schema.clone()));
        built.map(Self).map_err(|error| format!("the schema is invalid: {error}"))
    }

    /// The error names the place and the rule, never the value.
    pub(crate) fn check(&self, value: &Value) -> Result<(), String> {
        self.0.validate(value).map_err(|error| {
            let place = match error.instance_path().to_string().strip_prefix('/') {
                Some(path) => format!("`{:.200}`", path.replace('/', ".")),
                None => "the input".to_owned(),
            };
            format!("{:.1000}", error.masked_with(place).to_string())
        })
    }
}

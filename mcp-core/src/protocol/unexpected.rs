/// A result is a tool's error, or has another shape than the one asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnexpectedResult {
    message: String,
    tool_error: bool,
}

impl UnexpectedResult {
    /// Whether the tool said that it failed.
    pub fn is_tool_error(&self) -> bool {
        self.tool_error
    }

    pub(super) fn shape(message: String) -> Self {
        Self { message, tool_error: false }
    }

    pub(super) fn tool_error(text: &str) -> Self {
        Self { message: format!("the tool failed: {text}"), tool_error: true }
    }
}

impl std::fmt::Display for UnexpectedResult {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for UnexpectedResult {}

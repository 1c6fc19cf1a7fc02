//! What tools and views say in `_meta.ui`.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tandem_mcp_core::JsonObject;
use tandem_mcp_core::protocol::{ResourceContents, ToolInfo};

pub(super) const KEY: &str = "ui";
const MODEL: &str = "model";
const APP: &str = "app";

/// A tool's view, and who may call the tool. `#[tool(ui = ..)]` takes this or a view's URI.
///
/// ```
/// use tandem_mcp::apps::Ui;
///
/// let refresh = Ui::from("ui://clock/face").app_only();
/// assert!(refresh.is_for_app() && !refresh.is_for_model());
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Ui {
    /// The URI of the view that shows the tool's results.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_uri: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    visibility: Option<Vec<String>>,
}

impl Ui {
    /// For a tool that has no view of its own.
    pub fn new() -> Self {
        Self::default()
    }

    /// What a listed tool says, if it says anything that can be read.
    pub fn of(tool: &ToolInfo) -> Option<Self> {
        read(tool.meta.as_ref())
    }

    /// Only this server's views call the tool, and the model is not told of it.
    pub fn app_only(self) -> Self {
        Self { visibility: Some(vec![APP.into()]), ..self }
    }

    /// Only the model calls the tool, and views cannot.
    pub fn model_only(self) -> Self {
        Self { visibility: Some(vec![MODEL.into()]), ..self }
    }

    /// Whether a host may offer the tool to the model.
    pub fn is_for_model(&self) -> bool {
        self.is_for(MODEL)
    }

    /// Whether a host may let the same server's views call the tool.
    pub fn is_for_app(&self) -> bool {
        self.is_for(APP)
    }

    fn is_for(&self, caller: &str) -> bool {
        self.visibility.as_ref().is_none_or(|callers| callers.iter().any(|it| it == caller))
    }
}

impl From<&str> for Ui {
    fn from(uri: &str) -> Self {
        Self { resource_uri: Some(with_scheme(uri)), visibility: None }
    }
}

impl From<String> for Ui {
    fn from(uri: String) -> Self {
        Self::from(uri.as_str())
    }
}

/// What a view asks of its host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct ViewMeta {
    /// The origins that it may reach.
    #[serde(skip_serializing_if = "is_default")]
    pub csp: Csp,
    /// The browser's features that it asks for.
    #[serde(skip_serializing_if = "is_default")]
    pub permissions: Permissions,
    /// An origin of its own, in the host's format.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// Whether the host should draw a border and a background.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefers_border: Option<bool>,
}

impl ViewMeta {
    /// What the contents of a view say, if they say anything that can be read.
    pub fn of(contents: &ResourceContents) -> Option<Self> {
        read(contents.meta.as_ref())
    }
}

/// The origins that a view may reach. The host blocks all others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Csp {
    /// For `fetch` and WebSockets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connect_domains: Vec<String>,
    /// For scripts, styles, images, fonts and media.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_domains: Vec<String>,
    /// For nested frames.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub frame_domains: Vec<String>,
    /// For the document's base URI.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub base_uri_domains: Vec<String>,
}

/// The browser's features that a view asks for. A host may refuse them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Permissions {
    /// The camera.
    #[serde(with = "presence", skip_serializing_if = "is_default")]
    pub camera: bool,
    /// The microphone.
    #[serde(with = "presence", skip_serializing_if = "is_default")]
    pub microphone: bool,
    /// The device's location.
    #[serde(with = "presence", skip_serializing_if = "is_default")]
    pub geolocation: bool,
    /// Writing to the clipboard.
    #[serde(with = "presence", skip_serializing_if = "is_default")]
    pub clipboard_write: bool,
}

/// The wire asks for a permission with an empty object.
mod presence {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use tandem_mcp_core::JsonObject;

    pub(super) fn serialize<S: Serializer>(_: &bool, to: S) -> Result<S::Ok, S::Error> {
        JsonObject::new().serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
        Option::<JsonObject>::deserialize(from).map(|asked| asked.is_some())
    }
}

/// A view's URI must have this scheme, so it is supplied rather than checked.
pub(super) fn with_scheme(uri: &str) -> String {
    format!("ui://{}", uri.strip_prefix("ui://").unwrap_or(uri))
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn read<T: DeserializeOwned>(meta: Option<&JsonObject>) -> Option<T> {
    T::deserialize(meta?.get(KEY)?).ok()
}

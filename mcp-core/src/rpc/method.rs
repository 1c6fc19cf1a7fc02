use crate::Revision;
use crate::protocol::open_enum;

open_enum! {
    /// The method of a request or a notification.
    pub enum Method {
        CallTool = "tools/call",
        ListTools = "tools/list",
        ReadResource = "resources/read",
        ListResources = "resources/list",
        ListResourceTemplates = "resources/templates/list",
        Subscribe = "resources/subscribe",
        Unsubscribe = "resources/unsubscribe",
        GetPrompt = "prompts/get",
        ListPrompts = "prompts/list",
        Complete = "completion/complete",
        Discover = "server/discover",
        Listen = "subscriptions/listen",
        Initialize = "initialize",
        Ping = "ping",
        SetLevel = "logging/setLevel",
        Elicit = "elicitation/create",
        Sample = "sampling/createMessage",
        ListRoots = "roots/list",
        Initialized = "notifications/initialized",
        Cancelled = "notifications/cancelled",
        Progress = "notifications/progress",
        Log = "notifications/message",
        ToolsChanged = "notifications/tools/list_changed",
        PromptsChanged = "notifications/prompts/list_changed",
        ResourcesChanged = "notifications/resources/list_changed",
        ResourceUpdated = "notifications/resources/updated",
        RootsChanged = "notifications/roots/list_changed",
        ElicitationComplete = "notifications/elicitation/complete",
        Acknowledged = "notifications/subscriptions/acknowledged",
    }
}

impl Method {
    /// Whether a client may send this method on `revision`.
    pub fn exists_in(&self, revision: Revision) -> bool {
        match self {
            Self::Discover | Self::Listen => !revision.has_handshake(),
            Self::Initialize
            | Self::Ping
            | Self::SetLevel
            | Self::Subscribe
            | Self::Unsubscribe => revision.has_handshake(),
            _ => true,
        }
    }

    /// The parameter that names what the request acts on, which `Mcp-Name` mirrors.
    pub fn target_key(&self) -> Option<&'static str> {
        match self {
            Self::CallTool | Self::GetPrompt => Some("name"),
            Self::ReadResource => Some("uri"),
            // https://modelcontextprotocol.io/seps/2663-tasks-extension#streamable-http-routing-headers
            Self::Other(name)
                if matches!(&**name, "tasks/get" | "tasks/update" | "tasks/cancel") =>
            {
                Some("taskId")
            }
            _ => None,
        }
    }

    /// Whether a server may answer with `input_required`.
    pub fn has_rounds(&self) -> bool {
        matches!(self, Self::CallTool | Self::GetPrompt | Self::ReadResource)
    }

    /// Whether a complete result carries `ttlMs` and `cacheScope` on 2026-07-28.
    pub fn is_cacheable(&self) -> bool {
        matches!(
            self,
            Self::Discover
                | Self::ListTools
                | Self::ListPrompts
                | Self::ListResources
                | Self::ListResourceTemplates
                | Self::ReadResource
        )
    }
}

use super::object;

object! {
    /// The notifications that a client wants on a `subscriptions/listen` stream.
    pub struct SubscriptionFilter {
        optional {
            /// Changes of the list of tools.
            tools_list_changed: bool,
            /// Changes of the list of prompts.
            prompts_list_changed: bool,
            /// Changes of the list of resources.
            resources_list_changed: bool,
            /// Updates of the resources with these URIs.
            resource_subscriptions: Vec<String>,
        }
    }

    /// The parameters of `subscriptions/listen`, and of its acknowledgement.
    pub struct ListenRequest {
        required {
            /// What the client wants, or what the server will send of it.
            notifications: SubscriptionFilter,
        }
    }
}

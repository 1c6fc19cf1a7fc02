use std::fmt;

use oauth2::{AccessToken, ClientSecret, RefreshToken};
use serde::{Deserialize, Serialize};

use crate::network::Network;

/// What a client got by logging in to one server. A store keeps it through `serde`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    #[serde(flatten)]
    pub(crate) binding: Binding,
    pub(crate) client: Registration,
    /// Those that were asked for, which a step-up adds to.
    pub(crate) scopes: Vec<String>,
    /// PKCS #8, in base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) dpop_key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) tokens: Option<Tokens>,
}

/// Whom credentials are from, and what they are for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Binding {
    pub(crate) issuer: String,
    pub(crate) resource: String,
    pub(crate) token_endpoint: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) revocation_endpoint: Option<String>,
    /// The nearest network that those endpoints may be in.
    pub(crate) network: Network,
}

/// Who the client is to the issuer.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Registration {
    pub(crate) id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) secret: Option<ClientSecret>,
    pub(crate) auth_method: AuthMethod,
    /// Set when the client registered itself, with this URI.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) redirect_uri: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AuthMethod {
    None,
    ClientSecretBasic,
    ClientSecretPost,
    PrivateKeyJwt,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Tokens {
    pub(crate) access_token: AccessToken,
    /// Whether it works only with a proof of the DPoP key.
    pub(crate) dpop_bound: bool,
    /// Seconds since 1970, a little before it expires.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) refresh_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) refresh_token: Option<RefreshToken>,
}

impl Credentials {
    /// The authorization server that they are from.
    pub fn issuer(&self) -> &str {
        &self.binding.issuer
    }

    /// The scopes that were asked for.
    pub fn scopes(&self) -> &[String] {
        &self.scopes
    }

    pub(crate) fn access_token(&self) -> Option<&str> {
        self.tokens.as_ref().map(|tokens| tokens.access_token.secret().as_str())
    }

    pub(crate) fn refresh_token(&self) -> Option<&RefreshToken> {
        self.tokens.as_ref()?.refresh_token.as_ref()
    }

    pub(crate) fn is_due_for_refresh(&self) -> bool {
        let due = self.tokens.as_ref().and_then(|tokens| tokens.refresh_at);
        self.refresh_token().is_some() && due.is_some_and(|due| due <= crate::now())
    }
}

impl fmt::Debug for Credentials {
    /// Without the secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut credentials = f.debug_struct("Credentials");
        credentials.field("issuer", &self.issuer()).field("scopes", &self.scopes);
        credentials.finish_non_exhaustive()
    }
}

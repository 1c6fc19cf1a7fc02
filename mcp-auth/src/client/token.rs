//! Requests to a token endpoint, for any grant.

use std::error::Error as StdError;
use std::fmt;

use bytes::Bytes;
use http::{Method, Response};
use jsonwebtoken::Header;
use oauth2::{AccessToken, RefreshToken};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tandem_mcp_transport::{Error, ErrorKind, random};
use url::Url;

use super::{OAuth, dpop};
use crate::store::{AuthMethod, Tokens};
use crate::web::{Form, Web, excerpt, parse_url, shown};
use crate::{Credentials, misuse, now, unauthorized};

#[derive(Deserialize)]
pub(super) struct Issued {
    pub(super) access_token: AccessToken,
    token_type: Option<String>,
    /// Some issuers write it as text, or as a float.
    expires_in: Option<Value>,
    refresh_token: Option<RefreshToken>,
}

/// An authorization server's own account of a refusal.
#[derive(Debug, Deserialize)]
pub(super) struct OAuthError {
    pub(super) error: String,
    pub(super) error_description: Option<String>,
}

impl OAuth {
    pub(super) async fn request_tokens(
        &self,
        credentials: &Credentials,
        form: Form,
    ) -> Result<Tokens, Error> {
        let form = form.field("resource", &credentials.binding.resource);
        let issued = match self.post_grant(credentials, form.clone()).await {
            Err(error) if OAuthError::code_of(&error) == Some(dpop::NONCE_WANTED) => {
                self.post_grant(credentials, form).await?
            }
            issued => issued?,
        };
        let dpop_bound = match issued.token_type.map(|kind| kind.to_lowercase()).as_deref() {
            None | Some("bearer") => false,
            Some("dpop") if credentials.dpop_key.is_some() => true,
            Some(other) => {
                let other = excerpt(other);
                return Err(unauthorized(format!("a token of the type `{other}` cannot be used")));
            }
        };
        let seconds = |it: Value| it.as_f64().or_else(|| it.as_str()?.parse().ok());
        let lifetime =
            issued.expires_in.and_then(seconds).filter(|it| *it >= 0.0).map(|it| it as u64);
        let usable = |lifetime: u64| lifetime - (lifetime / 10).min(60);
        Ok(Tokens {
            access_token: issued.access_token,
            dpop_bound,
            refresh_at: lifetime.map(|lifetime| now().saturating_add(usable(lifetime))),
            refresh_token: issued.refresh_token.filter(|token| !token.secret().is_empty()),
        })
    }

    async fn post_grant(&self, credentials: &Credentials, form: Form) -> Result<Issued, Error> {
        let (url, nonces) = (parse_url(&credentials.binding.token_endpoint)?, &self.state.nonces);
        let mut form = self.authenticate(credentials, form)?;
        if let Some(key) = &credentials.dpop_key {
            form.headers.insert(dpop::PROOF, dpop::proof(key, &Method::POST, &url, None, nonces)?);
        }
        let response = self.web_of(credentials).post_form(&url, form).await?;
        nonces.note(&url, response.headers());
        read_reply(&url, &response, "a token")
    }

    /// Adds the client's own credentials to a request to its issuer.
    pub(super) fn authenticate(
        &self,
        credentials: &Credentials,
        form: Form,
    ) -> Result<Form, Error> {
        let (client, settings) = (&credentials.client, &self.settings);
        let is_given = client.redirect_uri.is_none();
        let secret =
            settings.client_secret.as_ref().filter(|_| is_given).or(client.secret.as_ref());
        let named = |form: Form| form.field("client_id", &client.id);
        Ok(match (client.auth_method, secret.map(|it| it.secret()), &settings.client_key) {
            (AuthMethod::None, ..) => named(form),
            (AuthMethod::ClientSecretBasic, Some(secret), _) => form.basic_auth(&client.id, secret),
            (AuthMethod::ClientSecretPost, Some(secret), _) => {
                named(form).field("client_secret", secret)
            }
            (AuthMethod::PrivateKeyJwt, _, Some(key)) => {
                const TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
                let claims = json!({
                    "iss": client.id,
                    "sub": client.id,
                    "aud": credentials.issuer(),
                    "jti": random::id(),
                    "iat": now(),
                    "exp": now() + 300,
                });
                let assertion = key.sign(Header::default(), &claims)?;
                named(form)
                    .field("client_assertion_type", TYPE)
                    .field("client_assertion", assertion)
            }
            _ => return Err(misuse("this login needs the client's secret or key; set it again")),
        })
    }

    pub(super) fn web_of(&self, credentials: &Credentials) -> Web {
        Web { client: self.settings.http.clone(), reach: credentials.binding.network }
    }
}

/// What a request for `wanted` got. No error quotes the body, which may hold secrets.
pub(super) fn read_reply<T: DeserializeOwned>(
    url: &Url,
    response: &Response<Bytes>,
    wanted: &str,
) -> Result<T, Error> {
    let (status, body) = (response.status(), response.body());
    if let (true, Ok(reply)) = (status.is_success(), serde_json::from_slice(body)) {
        return Ok(reply);
    }
    let problem = format!("{} did not give {wanted} (HTTP {status})", shown(url));
    Err(match serde_json::from_slice::<OAuthError>(body) {
        _ if status.is_server_error() => Error::new(ErrorKind::Transport, problem),
        Ok(refusal) => Error::caused_by(ErrorKind::Unauthorized, problem, refusal),
        Err(_) => unauthorized(problem),
    })
}

impl OAuthError {
    pub(super) fn code_of(error: &Error) -> Option<&str> {
        error.source()?.downcast_ref::<Self>().map(|refusal| refusal.error.as_str())
    }
}

impl fmt::Display for OAuthError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        excerpt(&self.error).fmt(f)?;
        self.error_description.iter().try_for_each(|text| write!(f, " ({})", excerpt(text)))
    }
}

impl StdError for OAuthError {}

//! Using a refresh token, which may work only once.

use tandem_mcp_transport::{Error, ErrorKind};

use super::OAuth;
use super::authorizer::Source;
use super::token::OAuthError;
use crate::Credentials;
use crate::web::Form;

impl OAuth {
    /// Replaces the access token of `old`. False if only a new login can.
    pub(super) async fn refresh(&self, old: &Credentials) -> Result<bool, Error> {
        if old.refresh_token().is_none() {
            return Ok(false);
        }
        // In a task of its own: a call that is dropped midway must not lose the next refresh token.
        let (oauth, old) = (self.clone(), old.clone());
        tokio::spawn(async move { oauth.refresh_and_save(&old).await }).await.map_err(|cause| {
            Error::caused_by(ErrorKind::Cancelled, "refreshing a token was cut short", cause)
        })?
    }

    async fn refresh_and_save(&self, old: &Credentials) -> Result<bool, Error> {
        let _lock = self.settings.store.lock(&self.store_key()?).await?;
        self.reload().await?;
        let Some(current) = self.current() else { return Ok(false) };
        let mut credentials = current.credentials.clone();
        if credentials.access_token() != old.access_token() {
            return Ok(credentials.tokens.is_some());
        }
        let Some(token) = credentials.refresh_token().cloned() else { return Ok(false) };
        let form = Form::default().field("grant_type", "refresh_token");
        let form = form.field("refresh_token", token.secret());
        credentials.tokens = match self.request_tokens(&credentials, form).await {
            Ok(mut tokens) => {
                tokens.refresh_token.get_or_insert(token);
                Some(tokens)
            }
            Err(error) => match OAuthError::code_of(&error) {
                Some("invalid_grant") => None,
                // The issuer has forgotten a client that registered itself, which can do so again.
                Some("invalid_client") if credentials.client.redirect_uri.is_some() => {
                    return Ok(false);
                }
                _ => return Err(error),
            },
        };
        let is_renewed = credentials.tokens.is_some();
        self.keep(Some(credentials), Source::Refresh).await?;
        Ok(is_renewed)
    }
}

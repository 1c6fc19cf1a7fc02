//! The authorization code flow: the user logs in, and comes back with a code.

use oauth2::basic::BasicClient;
use oauth2::{AuthUrl, ClientId, CsrfToken, PkceCodeChallenge, RedirectUrl, Scope};
use tandem_mcp_transport::{Error, ErrorKind};
use url::Url;

use super::OAuth;
use super::browser::{Trip, parameter};
use super::discovery::Discovered;
use super::token::OAuthError;
use crate::issuer::{Issuer, lists};
use crate::network::look_up;
use crate::store::Registration;
use crate::web::{Form, excerpt, parse_url};
use crate::{misuse, unauthorized};

const OFFLINE_ACCESS: &str = "offline_access";

impl OAuth {
    pub(super) async fn ask_user(
        &self,
        found: &Discovered,
        scopes: &[String],
        registered: Option<&Registration>,
    ) -> Result<(Registration, Form), Error> {
        let (issuer, settings) = (&found.issuer, &self.settings);
        // https://modelcontextprotocol.io/specification/2026-07-28/basic/authorization/security-considerations#authorization-code-protection
        if !lists(&issuer.code_challenge_methods_supported, "S256") {
            let issuer = excerpt(&issuer.id);
            let problem = format!("{issuer} does not offer PKCE with S256, so a login is not safe");
            return Err(unauthorized(problem));
        }
        let page =
            parse_url(issuer.needs("authorization_endpoint", &issuer.authorization_endpoint)?)?;
        found.web.reach.admit(&page, look_up).await?;

        let earlier_uri = registered.and_then(|client| client.redirect_uri.as_deref());
        let trip = Trip::prepare(settings, earlier_uri).await?;
        let registered = registered.filter(|_| earlier_uri == Some(&trip.redirect_uri));
        let client = match self.given_client(issuer).or(registered.cloned()) {
            Some(client) => client,
            None => self.register(found, &trip.redirect_uri).await?,
        };

        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let redirect = RedirectUrl::new(trip.redirect_uri.clone())
            .map_err(|_| misuse("the redirect URI is no URL"))?;
        let requester = BasicClient::new(ClientId::new(client.id.clone()))
            .set_auth_uri(AuthUrl::from_url(page))
            .set_redirect_uri(redirect);
        let mut request = (requester.authorize_url(CsrfToken::new_random))
            .set_pkce_challenge(challenge)
            .add_extra_param("resource", &found.resource.id)
            .add_scopes(scopes.iter().filter(|it| *it != OFFLINE_ACCESS).cloned().map(Scope::new));
        // Alone it would displace the issuer's default scopes. OpenID grants it only with consent.
        let is_offered = !scopes.is_empty() && lists(&issuer.scopes_supported, OFFLINE_ACCESS);
        if is_offered || settings.scopes.iter().any(|scope| scope == OFFLINE_ACCESS) {
            request = request.add_scope(Scope::new(OFFLINE_ACCESS.to_owned()));
            request = request.add_extra_param("prompt", "consent");
        }
        let (url, state) = request.url();

        let timeout = settings.login_timeout;
        let back = tokio::time::timeout(timeout, trip.make(&url, state.secret())).await;
        let back = back.map_err(|_| {
            unauthorized(format!("nobody logged in within the login_timeout of {timeout:?}"))
        })??;
        let form = Form::default()
            .field("grant_type", "authorization_code")
            .field("code", code_in(&back, issuer)?)
            .field("code_verifier", verifier.into_secret())
            .field("redirect_uri", trip.redirect_uri);
        Ok((client, form))
    }
}

/// [Validates](https://modelcontextprotocol.io/specification/2026-07-28/basic/authorization#authorization-response-validation)
/// the issuer first, since not even an error may be shown if it is another's.
fn code_in(back: &Url, issuer: &Issuer) -> Result<String, Error> {
    let is_theirs = match parameter(back, "iss") {
        Some(named) => named == issuer.id,
        None => issuer.authorization_response_iss_parameter_supported != Some(true),
    };
    if !is_theirs {
        let issuer = excerpt(&issuer.id);
        let problem = format!("the answer to the login does not have {issuer} as its `iss`");
        return Err(unauthorized(problem));
    }
    if let Some(error) = parameter(back, "error") {
        let refusal = OAuthError { error, error_description: parameter(back, "error_description") };
        return Err(Error::caused_by(ErrorKind::Unauthorized, "the login was refused", refusal));
    }
    parameter(back, "code").ok_or_else(|| unauthorized("the answer to the login has no code"))
}

//! What a server's `WWW-Authenticate` headers ask for.

use http::HeaderMap;
use http::header::WWW_AUTHENTICATE;
use http_auth::ChallengeParser;

#[derive(Default)]
pub(super) struct Demand {
    pub(super) error: Option<String>,
    pub(super) scopes: Vec<String>,
    pub(super) metadata_url: Option<String>,
    pub(super) only_dpop: bool,
}

impl Demand {
    pub(super) fn of(headers: &HeaderMap) -> Self {
        let values = headers.get_all(WWW_AUTHENTICATE).iter();
        let values: Vec<_> = values.map(|it| String::from_utf8_lossy(it.as_bytes())).collect();
        // The grammar allows other characters in a description, but the parser does not.
        let values: Vec<_> = values.iter().map(|it| it.replace(|c| c > '~', "?")).collect();
        let challenges: Vec<_> = (values.iter())
            .flat_map(|value| ChallengeParser::new(value).map_while(Result::ok))
            .filter(|challenge| ["bearer", "dpop"].contains(&&*challenge.scheme.to_lowercase()))
            .collect();
        let parameter = |wanted: &str| {
            let mut all = challenges.iter().flat_map(|challenge| &challenge.params);
            all.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|it| it.1.to_unescaped())
        };
        let scopes = parameter("scope").unwrap_or_default();
        Self {
            error: parameter("error"),
            scopes: crate::strings(scopes.split_whitespace()),
            metadata_url: parameter("resource_metadata"),
            only_dpop: !challenges.is_empty()
                && challenges.iter().all(|challenge| challenge.scheme.eq_ignore_ascii_case("dpop")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn demand(values: &[&str]) -> Demand {
        let value = |text: &&str| http::HeaderValue::from_bytes(text.as_bytes()).unwrap();
        Demand::of(&values.iter().map(|text| (WWW_AUTHENTICATE, value(text))).collect())
    }

    #[test]
    fn only_the_parameters_of_oauth_challenges_count() {
        let demand = demand(&[
            r#"Basic realm="a, scope=\"no\"", scope="no", bearer error_description="café, scope=no", Scope="a b""#,
            "DPoP error=use_dpop_nonce",
        ]);
        assert_eq!(demand.scopes, ["a", "b"]);
        assert_eq!(demand.error.as_deref(), Some("use_dpop_nonce"));
        assert!(!demand.only_dpop);
    }
}

//! Bearer tokens, as a registry's token server hands them out.

use reqwest::{
    Method, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue, WWW_AUTHENTICATE},
};
use serde::Deserialize;
use url::{Url, form_urlencoded};

use super::{
    Error,
    credentials::{Credential, sensitive},
    transport::{Request, Transport},
};

const FORM: HeaderValue = HeaderValue::from_static("application/x-www-form-urlencoded");

#[derive(Default, Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

/// Where to get a token, if the registry asks for one. Only pull access is ever requested.
pub fn url(headers: &HeaderMap, repository: &str) -> Option<Url> {
    let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|it| it.to_str().ok());
    let mut challenges = values.flat_map(|it| http_auth::parse_challenges(it).unwrap_or_default());
    let bearer = challenges.find(|it| it.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |name| {
        let (_, value) = bearer.params.iter().find(|it| it.0.eq_ignore_ascii_case(name))?;
        Some(value.to_unescaped())
    };
    let service = parameter("service").map(|it| ("service", it));
    let scope = ("scope", format!("repository:{repository}:pull"));
    Url::parse_with_params(&parameter("realm")?, service.into_iter().chain([scope])).ok()
}

/// Takes a GET of [`url()`], adds its credential, and returns an `Authorization` header.
pub(super) async fn fetch(
    transport: &Transport,
    mut request: Request<'_>,
) -> Result<HeaderValue, Error> {
    let refresh_token = request.credential.and_then(Credential::identity_token);
    if let Some(refresh_token) = refresh_token {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(request.url.query_pairs()).extend_pairs([
            ("grant_type", "refresh_token"),
            ("client_id", "tollgate"),
            ("refresh_token", refresh_token),
        ]);
        (request.method, request.form) = (Method::POST, Some(form.finish()));
        request.url.set_query(None);
        request.headers.insert(CONTENT_TYPE, FORM);
    } else if let Some(basic) = request.credential.and_then(Credential::basic) {
        request.headers.insert(AUTHORIZATION, basic);
    }
    let mut answer = transport.send(request).await?;
    // OAuth 2 refuses an expired refresh token with 400, and the next credential must get its turn.
    if refresh_token.is_some() && answer.status == StatusCode::BAD_REQUEST {
        answer.status = StatusCode::UNAUTHORIZED;
    }
    let grant: Grant = serde_json::from_slice(&answer.successful()?.body).unwrap_or_default();
    let token = [grant.token, grant.access_token].into_iter().flatten().find(|it| !it.is_empty());
    let header = token.and_then(|it| sensitive(format!("Bearer {it}")));
    header.ok_or(Error::BadAnswer("no usable token"))
}

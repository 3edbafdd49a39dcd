//! AWS Signature Version 4. The sandbox signs with made-up keys; this signs the same request anew.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{
        PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
        UriPathNormalizationMode, sign,
    },
    sign::v4::SigningParams,
};
use http::{HeaderName, header, request::Parts};
use secrecy::ExposeSecret;

use super::{encode::header_value, location::AwsKeys};
use crate::policy::{Aws, Reason, Refusal};

const CONTENT_SHA256: &str = "x-amz-content-sha256";
/// The signer panics if escaping, which can triple a URL, takes it past 64 KiB.
const MAX_TARGET: usize = 16 << 10;
/// These sign a path as it is sent. Others that are named after S3, such as `s3tables`, do not.
const OBJECT_STORES: [&str; 4] = ["s3", "s3-object-lambda", "s3-outposts", "s3express"];
/// Set by the signer, whatever the client sent.
const OURS: [&str; 3] = ["authorization", "x-amz-date", "x-amz-security-token"];

/// What the client's own signature covered.
#[derive(Debug)]
pub struct Signing {
    region: String,
    service: String,
    headers: Vec<String>,
    /// The payload's hash or a word for none, where the client states it.
    payload: Option<String>,
}

impl Signing {
    pub fn read(head: &Parts, aws: &Aws) -> Result<Self, Refusal> {
        let authorization =
            head.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let fields = authorization.and_then(|value| value.strip_prefix("AWS4-HMAC-SHA256 ")).ok_or_else(|| {
            refuse("only SigV4 can be signed anew: set AWS_AUTH_SCHEME_PREFERENCE=sigv4, and use no multi-region access point")
        })?;
        let field =
            |name: &str| fields.split(',').find_map(|field| field.trim().strip_prefix(name));
        let scope: Vec<_> = field("Credential=").unwrap_or_default().split('/').collect();
        let (&[_, _, region, service, "aws4_request"], Some(headers)) =
            (&scope[..], field("SignedHeaders="))
        else {
            return Err(refuse("its AWS signature is malformed"));
        };
        if !aws.services.iter().any(|allowed| allowed == service) {
            let refusal = refuse(&format!("the AWS service {service:?} is not allowed"));
            return Err(refusal.fix(format!("add {service:?} to `aws.services`")));
        }
        if head.uri.path_and_query().is_some_and(|target| target.as_str().len() > MAX_TARGET) {
            return Err(refuse("a URL over 16 KiB cannot be signed anew"));
        }
        let payload =
            head.headers.get(CONTENT_SHA256).map(|value| String::from_utf8_lossy(value.as_bytes()));
        if payload.as_ref().is_some_and(|payload| payload.starts_with("STREAMING-AWS4-")) {
            return Err(refuse(
                "a payload signed chunk by chunk cannot be signed anew. Turn that off in the client: \
                 chunkedEncodingEnabled(false) in Java, UseChunkEncoding = false in .NET, \
                 DisableContentSha256 in MinIO's",
            ));
        }
        Ok(Self {
            region: region.to_owned(),
            service: service.to_owned(),
            headers: headers.split(';').map(str::to_owned).collect(),
            payload: payload.map(Into::into),
        })
    }

    /// Whether the whole body must be read to hash it. S3's clients state the hash themselves.
    pub fn needs_body(&self) -> bool {
        self.payload.is_none()
    }

    /// `head` has an absolute URL and no Host header.
    pub fn apply(
        &self,
        head: &mut Parts,
        keys: &AwsKeys,
        body: &[u8],
        now: SystemTime,
    ) -> Result<(), Refusal> {
        for name in OURS {
            head.headers.remove(name);
        }
        let token = keys.session_token.as_ref().map(|token| token.expose_secret().to_owned());
        let (id, key) =
            (keys.access_key_id.expose_secret(), keys.secret_access_key.expose_secret());
        let identity = Credentials::new(id, key, token, None, "standin").into();
        let mut settings = SigningSettings::default();
        if OBJECT_STORES.contains(&self.service.as_str()) {
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        }
        let parameters = (SigningParams::builder().identity(&identity).time(now))
            .region(&self.region)
            .name(&self.service)
            .settings(settings)
            .build();
        let is_signed =
            |name: &HeaderName| self.headers.iter().any(|signed| signed == name.as_str());
        let headers = (head.headers.iter().filter(|(name, _)| is_signed(name))).filter_map(
            |(name, value)| Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?)),
        );
        // Left to itself the signer drops `:443`, which the origin is sent.
        let headers = headers.chain(head.uri.authority().map(|host| ("host", host.as_str())));
        let payload =
            self.payload.clone().map_or(SignableBody::Bytes(body), SignableBody::Precomputed);
        let request =
            SignableRequest::new(head.method.as_str(), head.uri.to_string(), headers, payload);
        let signed = parameters
            .ok()
            .zip(request.ok())
            .and_then(|(with, request)| sign(request, &with.into()).ok());
        let cannot = || refuse("it cannot be signed");
        for (name, value) in signed.ok_or_else(cannot)?.output().headers() {
            let name = HeaderName::try_from(name).map_err(|_| cannot())?;
            head.headers.insert(name, header_value(&[value.as_bytes()]).map_err(|_| cannot())?);
        }
        Ok(())
    }
}

fn refuse(why: &str) -> Refusal {
    Reason::RequestNotAllowed.because(why)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signed(url: &str) -> Result<http::HeaderValue, Refusal> {
        signed_for("s3", url)
    }

    fn signed_for(service: &str, url: &str) -> Result<http::HeaderValue, Refusal> {
        let sent =
            format!("AWS4-HMAC-SHA256 Credential=a/b/c/{service}/aws4_request, SignedHeaders=host");
        let request = http::Request::get(url).header(header::AUTHORIZATION, sent);
        let mut head = request.body(()).unwrap().into_parts().0;
        let keys = serde_json::from_str(r#"{"AccessKeyId":"a","SecretAccessKey":"b"}"#).unwrap();
        let signing = Signing::read(&head, &Aws { services: vec![service.to_owned()] })?;
        signing.apply(&mut head, &keys, b"", SystemTime::UNIX_EPOCH)?;
        Ok(head.headers[header::AUTHORIZATION].clone())
    }

    #[test]
    fn the_host_is_signed_as_it_is_sent() {
        assert_ne!(
            signed("https://a.example/").unwrap(),
            signed("https://a.example:443/").unwrap()
        );
    }

    /// The signatures were worked out apart from the signer: for the canonical path `/x//arn%3Aaws`
    /// in the first four rows, and `/x/arn%253Aaws` in the rest.
    #[test]
    fn only_the_object_stores_sign_a_path_as_it_is_sent() {
        for (service, start) in [
            ("s3", "96f8cd32e5b29ba1"),
            ("s3-object-lambda", "601411b083a06109"),
            ("s3-outposts", "96895e123f5cbbf4"),
            ("s3express", "38e77d2b4575db52"),
            ("s3tables", "1dec4d70c77ce7f1"),
            ("s3vectors", "bb658d054e4645ef"),
            ("s3files", "e20139d7ec045408"),
        ] {
            let signed = signed_for(service, "https://a.example/x//arn%3Aaws").unwrap();
            assert!(signed.to_str().unwrap().contains(&format!("Signature={start}")), "{service}");
        }
    }

    #[test]
    fn a_url_that_escaping_would_make_too_long_is_refused() {
        let url = |length| format!("https://a.example/?{}", "!".repeat(length));
        assert!(signed(&url(MAX_TARGET - 2)).is_ok());
        assert_eq!(signed(&url(30_000)).unwrap_err().reason, Reason::RequestNotAllowed);
    }
}

//! A token service that docker-registry accepts.

use std::fs;
use std::path::Path;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};

use crate::docker_registry::LOGIN;
use crate::lookup::Scripted;

/// Grants `LOGIN` what it asks for, and anybody the repository `public`. Gives the registry's
/// `auth` section too.
pub fn token_service(dir: &Path) -> (Scripted, Value) {
    let signer = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let certificate = rcgen::CertificateParams::default().self_signed(&signer).unwrap();
    let bundle = dir.join("tokens.crt");
    fs::write(&bundle, certificate.pem()).expect("a writable directory");
    let random = SystemRandom::new();
    let key = EcdsaKeyPair::from_pkcs8(
        &ECDSA_P256_SHA256_FIXED_SIGNING,
        signer.serialized_der(),
        &random,
    );
    let key = key.unwrap();

    let service = Scripted::start(move |head| {
        let is_known = head.contains(&BASE64_STANDARD.encode(LOGIN));
        if !is_known && head.to_lowercase().contains("authorization:") {
            return ("401 Unauthorized".into(), String::new());
        }
        let query = head.split([' ', '?']).nth(2).unwrap_or_default();
        let asked = |name| {
            url::form_urlencoded::parse(query.as_bytes()).filter(move |(key, _)| key == name)
        };
        let access: Value = (asked("scope").filter_map(|(_, scope)| Some(scope.split(':').nth(1)?.to_owned())))
            .filter(|repository| is_known || repository == "public")
            .map(|repository| json!({"type": "repository", "name": repository, "actions": ["pull", "push"]}))
            .collect();
        let audience = asked("service").next().map(|(_, service)| service);
        let header = json!({"typ": "JWT", "alg": "ES256", "x5c": [BASE64_STANDARD.encode(certificate.der())]});
        let claims = json!({"iss": "test", "aud": audience, "exp": u32::MAX, "access": access});
        let signed =
            [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let signature = BASE64_URL_SAFE_NO_PAD
            .encode(key.sign(&random, signed.as_bytes()).expect("a signature"));
        ("200 OK".into(), json!({"token": format!("{signed}.{signature}")}).to_string())
    });
    let realm = format!("http://{}/token", service.host);
    (
        service,
        json!({"token": {"realm": realm, "service": "registry", "issuer": "test", "rootcertbundle": bundle}}),
    )
}

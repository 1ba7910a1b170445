//! Making and reading certificates.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use time::OffsetDateTime;
use trialtap_core::text::decoded;
use x509_parser::extensions::GeneralName;
use x509_parser::parse_x509_certificate;
use x509_parser::time::ASN1Time;

pub const CA_FILE: &str = "ca.crt";
pub const CERT_FILE: &str = "tls.crt";
pub const KEY_FILE: &str = "tls.key";

/// A new certificate starts this much in the past, for clients whose clocks are behind.
pub const BACKDATE: SignedDuration = SignedDuration::from_hours(1);

/// The cryptography for all of this program's TLS.
#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but is light to build")]
pub fn crypto() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// A certificate with the key that belongs to it.
#[derive(Clone, Debug)]
pub struct CertPair {
    pub key: Arc<CertifiedKey>,
    pub validity: Range<Timestamp>,
    pub dns_names: Vec<String>,
}

impl CertPair {
    /// Reads a chain and a key from PEM text, and checks that they belong together.
    pub fn parse(cert: &[u8], key: &[u8]) -> Result<Self> {
        let chain = certificates(cert).context(CERT_FILE)?;
        let key = PrivateKeyDer::from_pem_slice(&clean_pem(key))
            .map_err(|_| anyhow!("{KEY_FILE} holds no unencrypted private key in PEM form"))?;
        let (_, leaf) = parse_x509_certificate(&chain[0]).context(CERT_FILE)?;
        let timestamp = |time: ASN1Time| Timestamp::from_second(time.timestamp());
        let start = timestamp(leaf.validity.not_before)?;
        // The year 9999, which stands for "never", is past the end of `Timestamp`.
        let end = timestamp(leaf.validity.not_after).unwrap_or(Timestamp::MAX);

        let mut dns_names = Vec::new();
        if let Some(extension) = leaf.subject_alternative_name().context(CERT_FILE)? {
            for name in &extension.value.general_names {
                if let GeneralName::DNSName(name) = name {
                    dns_names.push((*name).to_owned());
                }
            }
        }
        let key = CertifiedKey::from_der(chain, key, &crypto())
            .with_context(|| format!("{KEY_FILE} can't serve as the key of {CERT_FILE}"))?;
        Ok(Self { key: Arc::new(key), validity: start..end, dns_names })
    }

    pub fn is_signed_by(&self, ca: &CertificateDer<'_>) -> bool {
        let Ok((_, leaf)) = parse_x509_certificate(&self.key.cert[0]) else { return false };
        let Ok((_, ca)) = parse_x509_certificate(ca) else { return false };
        leaf.verify_signature(Some(ca.public_key())).is_ok()
    }
}

/// Makes a CA and one pair signed by it, and returns each file's name and PEM text. The CA's key is
/// thrown away, so nobody can steal it.
pub fn issue(
    names: &[&str],
    now: Timestamp,
    lifetime: Duration,
) -> Result<[(&'static str, String); 3]> {
    let params = |names: &[&str], common_name: &str| -> Result<CertificateParams> {
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name.push(DnType::CommonName, common_name);
        params.not_before =
            OffsetDateTime::from_unix_timestamp(now.checked_sub(BACKDATE)?.as_second())?;
        params.not_after =
            OffsetDateTime::from_unix_timestamp(now.checked_add(lifetime)?.as_second())?;
        Ok(params)
    };
    let mut ca = params(&[], &format!("trialtap CA {now}"))?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)?;

    let mut leaf = params(names, "trialtap")?;
    leaf.use_authority_key_identifier_extension = true;
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
    Ok([
        (CA_FILE, ca.pem()),
        (CERT_FILE, leaf.signed_by(&key, &ca)?.pem()),
        (KEY_FILE, key.serialize_pem()),
    ])
}

/// The certificates in PEM text. It is an error if there is none.
pub fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&clean_pem(pem)).collect();
    let found = found.map_err(|_| anyhow!("its PEM text is damaged"))?;
    ensure!(
        !found.is_empty(),
        "it holds no certificate in PEM form (-----BEGIN CERTIFICATE-----, as UTF-8 text)"
    );
    Ok(found)
}

/// The CAs in a file.
pub fn trust_anchors(path: &Path) -> Result<RootCertStore> {
    let read = || -> Result<RootCertStore> {
        let mut roots = RootCertStore::empty();
        for ca in certificates(&read_file(path)?)? {
            roots.add(ca)?;
        }
        Ok(roots)
    };
    read().with_context(|| format!("can't read the CAs in {}", path.display()))
}

/// Reads a PEM file that a person has saved.
pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    decoded(File::open(path)?).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Trims the lines of PEM text of all that is not visible ASCII. Pasting indents them, and the parser
/// would pass over a block whose first line has anything in front.
fn clean_pem(pem: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(pem);
    let lines = text.split(['\r', '\n']).map(|it| it.trim_matches(|c: char| !c.is_ascii_graphic()));
    Vec::from_iter(lines).join("\n").into_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn issued() -> [String; 3] {
        issue(&["a.b.svc"], Timestamp::UNIX_EPOCH + BACKDATE, Duration::from_secs(60))
            .unwrap()
            .map(|(_, text)| text)
    }

    #[test]
    fn a_pair_knows_its_names_its_times_and_its_ca() {
        let ([ca, cert, key], [other_ca, _, other_key]) = (issued(), issued());
        let pair = CertPair::parse(cert.as_bytes(), key.as_bytes()).unwrap();
        assert_eq!(pair.dns_names, ["a.b.svc"]);
        assert_eq!((pair.validity.start.as_second(), pair.validity.end.as_second()), (0, 3660));
        assert!(pair.is_signed_by(&certificates(ca.as_bytes()).unwrap()[0]));
        assert!(!pair.is_signed_by(&certificates(other_ca.as_bytes()).unwrap()[0]));
        assert!(CertPair::parse(cert.as_bytes(), other_key.as_bytes()).is_err());
    }

    #[test]
    fn pem_is_read_as_people_save_it() {
        let [ca, ..] = issued();
        let clean = certificates(ca.as_bytes()).unwrap();
        for saved in [
            format!("\u{feff}{ca}"),
            format!("# joined with cat\n\u{feff}{ca}"),
            ca.replace('\n', " \r\n\r\n    "),
            format!("# ours\n{}", ca.trim()),
        ] {
            assert_eq!(certificates(saved.as_bytes()).unwrap(), clean, "{saved}");
        }
        assert!(certificates(&ca.as_bytes()[..100]).is_err());
        assert!(certificates(b"").is_err());
    }
}

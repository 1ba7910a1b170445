//! The contents of the certificate's Secret, and the rules for when to renew it and whom to trust.

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use rustls::pki_types::CertificateDer;

use super::pair::{self, BACKDATE, CA_FILE, CERT_FILE, CertPair, KEY_FILE};

/// How long the earlier CAs stay trusted, for a replica that is slow to learn of the new pair.
const OVERLAP: SignedDuration = SignedDuration::from_hours(1);
const MAX_TRUSTED_CAS: usize = 8;

/// The certificate of a certificate authority.
pub type Ca = CertificateDer<'static>;

/// A pair from the Secret, with the CA that signed it.
#[derive(Clone)]
pub struct IssuedCert {
    pub ca: Ca,
    pub pair: CertPair,
}

impl IssuedCert {
    /// Reads a Secret, and refuses one that API servers would not accept for `dns_name`.
    pub fn read(secret: &Secret, dns_name: &str) -> Result<Self> {
        let file = |name| match secret.data.as_ref().and_then(|data| data.get(name)) {
            Some(bytes) => bytes.0.as_slice(),
            None => &[],
        };
        let pair = CertPair::parse(file(CERT_FILE), file(KEY_FILE))?;
        ensure!(
            pair.dns_names.iter().any(|name| name == dns_name),
            "{CERT_FILE} is not for {dns_name}"
        );
        let cas = pair::certificates(file(CA_FILE)).context(CA_FILE)?;
        let signer = cas.into_iter().find(|ca| pair.is_signed_by(ca));
        let ca = signer.with_context(|| format!("{CA_FILE} didn't sign {CERT_FILE}"))?;
        Ok(Self { ca, pair })
    }

    /// The time since the pair was made.
    fn age(&self, now: Timestamp) -> SignedDuration {
        now.duration_since(self.pair.validity.start) - BACKDATE
    }

    /// The time from when the pair was made to its end.
    fn lifetime(&self) -> SignedDuration {
        self.pair.validity.end.duration_since(self.pair.validity.start) - BACKDATE
    }

    pub fn is_due_for_renewal(&self, now: Timestamp) -> bool {
        self.age(now) >= self.lifetime() / 3 * 2
    }

    /// The CAs that API servers should trust now. This pair's own comes first. The `earlier` ones
    /// stay until this pair is in use and the overlap is over.
    pub fn ca_bundle<'a>(
        &self,
        earlier: impl Iterator<Item = &'a Ca>,
        is_in_use: bool,
        now: Timestamp,
    ) -> Vec<Ca> {
        let mut bundle = vec![self.ca.clone()];
        let overlap = OVERLAP.min(self.lifetime() / 2);
        if !is_in_use || self.age(now) < overlap {
            for ca in earlier {
                if bundle.len() < MAX_TRUSTED_CAS && !bundle.contains(ca) {
                    bundle.push(ca.clone());
                }
            }
        }
        bundle
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use k8s_openapi::ByteString;

    use super::*;

    fn at(hours: i64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_hours(100 + hours)
    }

    fn secret() -> Secret {
        let files = pair::issue(&["a.b.svc"], at(0), Duration::from_hours(300)).unwrap();
        let data = files.map(|(name, text)| (name.to_owned(), ByteString(text.into_bytes())));
        Secret { data: Some(data.into()), ..Secret::default() }
    }

    fn issued() -> IssuedCert {
        IssuedCert::read(&secret(), "a.b.svc").unwrap()
    }

    #[test]
    fn renewal_comes_after_two_thirds_of_the_lifetime() {
        assert_eq!(
            [0, 199, 200, 400].map(|hours| issued().is_due_for_renewal(at(hours))),
            [false, false, true, true]
        );
    }

    #[test]
    fn earlier_cas_are_trusted_during_the_overlap_only() {
        let (old, new) = (issued(), issued());
        let published = [old.ca.clone(), new.ca.clone(), old.ca.clone()];
        assert_eq!(new.ca_bundle(published.iter(), true, at(0)), [new.ca.clone(), old.ca.clone()]);
        // As when a Secret comes back from a backup.
        assert_eq!(new.ca_bundle(published.iter(), false, at(1)), [new.ca.clone(), old.ca]);
        assert_eq!(new.ca_bundle(published.iter(), true, at(1)), [new.ca]);
    }

    #[test]
    fn a_secret_that_api_servers_would_reject_is_not_valid() {
        assert!(IssuedCert::read(&secret(), "other.b.svc").is_err());
        for name in [CA_FILE, CERT_FILE, KEY_FILE] {
            let mut mixed = secret();
            mixed
                .data
                .as_mut()
                .unwrap()
                .insert(name.into(), secret().data.unwrap().remove(name).unwrap());
            assert!(IssuedCert::read(&mixed, "a.b.svc").is_err(), "{name}");
        }
    }
}

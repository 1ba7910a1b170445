//! A CA for tests, and pairs from it.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// Writes `ca.crt` of a new CA, and its `tls.crt` and `tls.key` for these names, valid until the
/// start of `year`.
pub fn write_pair(dir: &Path, names: &[&str], year: i32) -> PathBuf {
    let write = || -> anyhow::Result<()> {
        let mut ca = CertificateParams::default();
        ca.distinguished_name.push(DnType::CommonName, "test CA");
        ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
        let mut leaf =
            CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>())?;
        leaf.not_after = rcgen::date_time_ymd(year, 1, 1);
        let key = KeyPair::generate()?;
        fs::create_dir_all(dir)?;
        fs::write(dir.join("ca.crt"), ca.pem())?;
        fs::write(dir.join("tls.crt"), leaf.signed_by(&key, &ca)?.pem())?;
        Ok(fs::write(dir.join("tls.key"), key.serialize_pem())?)
    };
    write().expect("a pair can be made");
    dir.to_owned()
}

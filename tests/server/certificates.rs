use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::pki::write_pair;
use crate::server::{Server, reply};
use crate::support::{run, trialtap};

const LOCAL: &[&str] = &["127.0.0.1"];

fn start_in(dir: &Path) -> Server {
    let mut server = Server::start(&["--cert-dir", dir.to_str().unwrap()]);
    server.ca = dir.join("ca.crt");
    server
}

fn shakes_hands(server: &Server) -> bool {
    reply(&mut server.curl("/"), b"").status != 0
}

#[test]
fn an_empty_directory_gets_a_pair_for_localhost_with_a_private_key() {
    let server = Server::start(&["--listen", "localhost:0"]);
    let by_name = format!("https://localhost:{}/", server.address.port());
    run(server.curl("/").arg(by_name)).success();
    let key = fs::metadata(server.ca.with_file_name("tls.key")).unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);
}

#[test]
fn servers_that_start_together_share_one_ca_and_a_restart_keeps_it() {
    let dir = tempfile::tempdir().unwrap();
    let servers = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| start_in(dir.path())))
            .map(|started| started.join().unwrap())
    });
    assert!(servers.iter().all(shakes_hands));
    let ca = fs::read(&servers[0].ca).unwrap();
    assert_eq!(fs::read(start_in(dir.path()).ca).unwrap(), ca);
}

#[test]
fn a_symlink_swap_is_used_by_the_next_handshake_and_a_broken_pair_keeps_the_old_one() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name: &str| dir.path().join(name);
    // As the kubelet updates a mounted Secret.
    let swap = |version: &str| {
        symlink(version, at("..next")).unwrap();
        fs::rename(at("..next"), at("..data")).unwrap();
    };
    for (version, year) in
        [("first", 2100), ("second", 2200), ("mismatched", 2300), ("cut", 2300), ("expired", 2000)]
    {
        write_pair(&at(version), LOCAL, year);
    }
    fs::copy(at("first/tls.key"), at("mismatched/tls.key")).unwrap();
    fs::write(at("cut/tls.crt"), &fs::read(at("cut/tls.crt")).unwrap()[..200]).unwrap();
    swap("first");
    for name in ["ca.crt", "tls.crt", "tls.key"] {
        symlink(format!("..data/{name}"), at(name)).unwrap();
    }
    let mut server = start_in(dir.path());
    let expiry = "trialtap_certificate_expiry_timestamp_seconds";
    assert!(server.ops("/metrics").body.contains(&format!("{expiry} 4102444800\n")));

    server.ca = at("second/ca.crt");
    assert!(!shakes_hands(&server));
    for version in ["second", "mismatched", "cut", "expired", "missing"] {
        swap(version);
        assert!(shakes_hands(&server), "{version}");
        assert!(
            server.ops("/metrics").body.contains(&format!("{expiry} 7258118400\n")),
            "{version}"
        );
    }
    let warning = server.logged("message", "keeping the old certificate");
    assert!(
        warning["error"].as_str().unwrap().contains("tls.key can't serve as the key of tls.crt"),
        "{warning}"
    );
}

#[test]
fn a_pair_that_cannot_serve_is_named_at_the_start_and_left_as_it_is() {
    for (year, removed, cause) in
        [(2100, "tls.key", "can't read tls.key"), (2000, "ca.crt", "expired at 2000-01-01")]
    {
        let dir = tempfile::tempdir().unwrap();
        write_pair(dir.path(), LOCAL, year);
        fs::remove_file(dir.path().join(removed)).unwrap();
        let before = fs::read(dir.path().join("tls.crt")).unwrap();
        let objects = tempfile::tempdir().unwrap();
        let ran = run(trialtap(&["serve", "--objects"])
            .arg(objects.path())
            .arg("--cert-dir")
            .arg(dir.path()));
        assert!(
            ran.code == 1 && ran.stderr.contains(cause) && ran.stderr.contains("delete"),
            "{ran:?}"
        );
        assert_eq!(fs::read(dir.path().join("tls.crt")).unwrap(), before);
    }
}

#[test]
fn with_a_client_ca_only_its_clients_are_served() {
    let dir = tempfile::tempdir().unwrap();
    let [ours, theirs] =
        ["ours", "theirs"].map(|name| write_pair(&dir.path().join(name), &["api-server"], 2100));
    let server = Server::start(&["--client-ca", ours.join("ca.crt").to_str().unwrap()]);
    let is_served = |pair: &Path| {
        let mut curl = server.curl("/");
        reply(
            curl.arg("--cert").arg(pair.join("tls.crt")).arg("--key").arg(pair.join("tls.key")),
            b"",
        )
        .status
            != 0
    };
    assert_eq!((is_served(&ours), is_served(&theirs), shakes_hands(&server)), (true, false, false));
    server.logged("message", "TLS handshake failed");
    assert_eq!(server.ops("/readyz").status, 200);
}

//! Certificates that are renewed on disk, and probes that have none.

use std::fs;

use rustix::process::Signal;

use crate::harness::*;

fn serving(Certificates { ca, cert, key, .. }: &Certificates) -> String {
    format!("--tls-cert {cert} --tls-key {key} --tls-client-ca {ca}")
}

fn calling(Certificates { ca, cert, key, .. }: &Certificates) -> String {
    format!("--ca {ca} --cert {cert} --key {key}")
}

#[tokio::test]
async fn both_ends_take_up_a_renewal_by_themselves() {
    let files = certificates();
    let new = certificates();
    let mut node = Node::start(&serving(&files)).await;
    let executor = Process::spawn(node.command(&format!("register app a {}", calling(&files))));
    executor.prints("registered").await;
    let list = format!("list {}", calling(&new));
    node.cli(&list).await.fails_with("cannot reach");

    files.replace_by(&new);
    eventually("the new certificate", async || node.cli(&list).await.code == Some(0)).await;
    node.stop().await;
    node.up().await;
    eventually("the executor to return", async || {
        executor.output().matches("registered").count() == 2
    })
    .await;
}

#[tokio::test]
async fn a_bad_renewal_is_logged_and_the_old_certificate_kept() {
    let files = certificates();
    let old = certificates();
    files.replace_by(&old);
    let mut node = Node::start(&serving(&files)).await;
    let steps: [(&dyn Fn(), _); 4] = [
        (&|| drop(fs::copy(&certificates().key, &files.key)), "do not make a pair"),
        (&|| fs::write(&files.cert, "-----BEGIN").unwrap(), "cannot use"),
        (&|| fs::write(&files.ca, "").unwrap(), "holds no PEM certificate"),
        (&|| files.replace_identity_by(&expired_certificates()), "it expired at 2001-"),
    ];
    for (spoil, logged) in steps {
        spoil();
        node.process().signal(Signal::HUP);
        node.process().prints(logged).await;
        node.cli(&format!("list {}", calling(&old))).await.ok();
    }
}

#[tokio::test]
async fn an_expired_certificate_is_named_as_the_cause() {
    let expired = expired_certificates();
    let good = certificates();
    let mut node = Node::start(&serving(&expired)).await;
    node.process().prints("it expired at 2001-").await;
    node.cli(&format!("list --ca {}", expired.ca)).await.fails_with("expired");

    let mut node = Node::start(&serving(&good).replace(&good.ca, &expired.ca)).await;
    let flags = calling(&expired).replace(&expired.ca, &good.ca);
    node.cli(&format!("list {flags}")).await.fails_with("it expired at 2001-");
    node.process().prints("certificate expired").await;
}

#[cfg(feature = "etcd")]
#[tokio::test]
async fn a_replica_shows_etcd_its_renewed_certificate() {
    let etcds = certificates();
    let ours = certificates();
    let new = certificates();
    ours.replace_by(&etcds);
    let Certificates { ca, cert, key, .. } = &etcds;
    let flags =
        format!("--cert-file {cert} --key-file {key} --trusted-ca-file {ca} --client-cert-auth");
    let (mut etcd, Certificates { ca, cert, key, .. }) = (Etcd::spawn(1, &flags), &ours);
    let url = format!("https://{}", etcd.addresses[0]);
    let node =
        Node::start(&format!("--etcd {url} --etcd-ca {ca} --etcd-cert {cert} --etcd-key {key}"))
            .await;
    etcd.members[0] = None;
    [&etcds, &ours].into_iter().for_each(|files| files.replace_by(&new));
    etcd.up(0);
    eventually("a write", async || node.register(instance("app", A)).await.is_ok()).await;
}

#[tokio::test]
async fn the_health_listener_needs_no_certificate_and_serves_nothing_else() {
    let files = certificates();
    let probes = free_address();
    let node = Node::start(&format!("{} --health-listen {probes}", serving(&files))).await;
    assert_eq!(node.cli(&format!("health --server {probes}")).await.ok(), "SERVING\n");
    assert_eq!(node.cli(&format!("list --server {probes}")).await.code, Some(1));
    for (path, status) in [("/healthz", 200), ("/metrics", 404), ("/", 404)] {
        let request = http_client().build().unwrap().get(format!("http://{probes}{path}"));
        assert_eq!(request.send().await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn a_key_of_an_unsupported_kind_is_named_as_the_cause() {
    let files = certificates();
    let node = Node::new("").await;
    // rcgen cannot make one. This is the PKCS #8 form of a P-521 key whose secret number is 1.
    let key = format!("MGACAQAwEAYHKoZIzj0CAQYFK4EEACMESTBHAgEBBEI{}E=", "A".repeat(87));
    let [begin, end] = ["BEGIN", "END"].map(|word| format!("-----{word} PRIVATE KEY-----"));
    fs::write(&files.key, format!("{begin}\n{key}\n{end}\n")).unwrap();
    for args in
        [format!("{} {}", node.serve_args(), serving(&files)), format!("list {}", calling(&files))]
    {
        node.cli(&args).await.fails_with("kind of key is not supported (P-521");
    }
}

#[tokio::test]
async fn an_xds_bootstrap_names_a_link_and_not_what_it_points_to() {
    let files = certificates();
    let node = Node::new("").await;
    let dir = node.dir.path().canonicalize().unwrap();
    std::os::unix::fs::symlink(&files.ca, dir.join("link")).unwrap();
    let mut bootstrap = node.command("xds-bootstrap --ca link");
    bootstrap.current_dir(&dir);
    assert!(run(bootstrap).await.ok().contains(&format!("{:?}", dir.join("link"))));
}

//! A real etcd and kube-apiserver on loopback, with Fission's CRDs and no Fission.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{LazyLock, Once},
};

use fission_gitops::cluster::{Api, collection_path};
use kube::config::Kubeconfig;
use planner::render::Kind;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    block_on,
    process::{Daemon, Watchdog, free_port},
    tools, wait_until,
};

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

pub struct Cluster {
    /// An admin's.
    pub kubeconfig: PathBuf,
    pub api: Api,
    pub local: Option<Local>,
    pub(super) has_policy: Once,
}

/// The processes of a cluster that was started here.
pub struct Local {
    pub api_server: Daemon,
    /// Starts the API server again, on the same port and data.
    pub command: Command,
    pub etcd_url: String,
    pub etcd: Daemon,
    _cleanup: Watchdog,
    pub dir: TempDir,
}

impl Cluster {
    /// One for all tests, which keep apart by their namespaces.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Cluster> = LazyLock::new(Cluster::start);
        &SHARED
    }

    /// The cluster that `FISSION_KUBECONFIG` names, if it is set. A developer's own `KUBECONFIG` is never used.
    pub fn with_real_fission() -> Option<&'static Self> {
        static GIVEN: LazyLock<Option<Cluster>> = LazyLock::new(|| {
            let kubeconfig = std::path::absolute(std::env::var_os("FISSION_KUBECONFIG")?).unwrap();
            Some(Cluster { api: connect(&kubeconfig), kubeconfig, local: None, has_policy: Once::new() })
        });
        GIVEN.as_ref()
    }

    pub fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let file = |name: &str| dir.path().join(name);
        let [etcd_url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
        let mut etcd = Command::new(tools::program("etcd"));
        etcd.args([
            "--unsafe-no-fsync",
            "--log-level=error",
            "--listen-client-urls",
            &etcd_url,
            "--advertise-client-urls",
            &etcd_url,
        ]);
        let etcd = Daemon::start(
            etcd.args(["--quota-backend-bytes=8000000000", "--listen-peer-urls", &peer_url, "--data-dir"])
                .arg(file("etcd")),
            &file("etcd.log"),
        );

        let (port, token) = (free_port(), format!("{:032x}", fastrand::u128(..)));
        fs::write(file("tokens.csv"), format!("{token},admin,admin,system:masters\n")).unwrap();
        fs::write(file("accounts.key"), signing_key()).unwrap();
        let mut command = Command::new(tools::program("kube-apiserver"));
        command.current_dir(&dir).args([&format!("--secure-port={port}"), &format!("--etcd-servers={etcd_url}")]).args(
            [
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--cert-dir=certs",
                "--token-auth-file=tokens.csv",
                "--authorization-mode=RBAC",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-account-key-file=accounts.key",
                "--service-account-signing-key-file=accounts.key",
                "--service-cluster-ip-range=10.96.0.0/16",
                // No controller manager runs to make each namespace's default account.
                "--disable-admission-plugins=ServiceAccount",
            ],
        );
        let mut api_server = Daemon::start(&mut command, &file("api-server.log"));
        api_server.wait_until_up(|| std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
        let cluster = json!({ "server": format!("https://127.0.0.1:{port}"), "certificate-authority": file("certs/apiserver.crt") });
        let kubeconfig = file("kubeconfig");
        write_kubeconfig(&kubeconfig, &cluster, &json!({ "token": token }));
        let api = connect(&kubeconfig);
        api_server
            .wait_until_up(|| block_on(api.text(http::Method::GET, "/readyz", "text/plain", String::new())).is_ok());
        let local = Local { api_server, command, etcd_url, etcd, _cleanup: Watchdog::removing(dir.path()), dir };
        let cluster = Self { kubeconfig, api, local: Some(local), has_policy: Once::new() };
        cluster.install_crds();
        cluster
    }

    /// Fission's own from the folder `FISSION_CRDS`, or else small ones for the kinds that we write.
    fn install_crds(&self) {
        let crds: Vec<Value> = match std::env::var_os("FISSION_CRDS") {
            Some(folder) => {
                let files =
                    fs::read_dir(folder).expect("FISSION_CRDS must name a folder").map(|entry| entry.unwrap().path());
                let crds = files.filter(|file| file.file_name().unwrap().to_string_lossy().starts_with("fission.io_"));
                crds.map(|file| serde_yaml::from_slice(&fs::read(file).unwrap()).unwrap()).collect()
            }
            None => Kind::ALL.iter().copied().filter(|kind| kind.is_fission()).map(small_crd).collect(),
        };
        crds.iter().for_each(|crd| drop(self.create(CRDS, crd)));
        for crd in &crds {
            let path = format!("/apis/fission.io/v1/{}", crd["spec"]["names"]["plural"].as_str().unwrap());
            wait_until("the CRDs are served", || block_on(self.api.get::<Value>(&path)).is_ok());
        }
    }

    /// A small CRD for a kind that is not Fission's.
    pub fn install_crd(&self, kind: Kind) {
        let mut crd = small_crd(kind);
        // The API server asks this of every group of the Kubernetes project.
        crd["metadata"]["annotations"] = json!({ "api-approved.kubernetes.io": "unapproved, for tests" });
        self.create(CRDS, &crd);
        let is_served = |path: &str| block_on(self.api.get::<Value>(path)).is_ok();
        wait_until("the CRD is served", || is_served(&format!("/apis/{}", kind.api_version())));
    }

    #[track_caller]
    pub fn create(&self, collection: &str, object: &Value) -> Value {
        block_on(self.api.create(collection, object.to_string())).unwrap()
    }

    #[track_caller]
    pub fn list(&self, kind: Kind, namespace: &str) -> Vec<Value> {
        block_on(self.api.list::<Value>(&path(kind, namespace, ""), "")).unwrap()
    }

    pub fn names(&self, kind: Kind, namespace: &str) -> Vec<String> {
        self.list(kind, namespace).iter().map(|object| name(object).to_owned()).collect()
    }

    #[track_caller]
    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Value> {
        block_on(self.api.find::<Value>(&path(kind, namespace, name))).unwrap()
    }

    /// A merge patch, by the field manager `an-admin`.
    #[track_caller]
    pub fn patch(&self, kind: Kind, namespace: &str, name: &str, patch: &Value) {
        let path = format!("{}?fieldManager=an-admin", path(kind, namespace, name));
        block_on(self.api.text(http::Method::PATCH, &path, "application/merge-patch+json", patch.to_string())).unwrap();
    }

    #[track_caller]
    pub fn delete(&self, kind: Kind, namespace: &str, name: &str) {
        block_on(self.api.delete(&path(kind, namespace, name), None)).unwrap();
    }
}

/// Of a collection if `name` is empty. `namespace` is passed over for a kind that has none.
pub fn path(kind: Kind, namespace: &str, name: &str) -> String {
    let namespace = (!kind.is_cluster_wide()).then(|| namespace.parse().unwrap());
    format!("{}/{name}", collection_path(kind, namespace.as_ref())).trim_end_matches('/').to_owned()
}

pub fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn write_kubeconfig(file: &Path, cluster: &Value, user: &Value) {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "local", "cluster": cluster }],
        "users": [{ "name": "local", "user": user }],
        "contexts": [{ "name": "local", "context": { "cluster": "local", "user": "local" } }],
        "current-context": "local",
    });
    fs::write(file, config.to_string()).unwrap();
}

pub fn connect(kubeconfig: &Path) -> Api {
    block_on(async {
        let config =
            kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(kubeconfig).unwrap(), &Default::default()).await;
        Api::new(config.unwrap()).unwrap()
    })
}

/// For service account tokens.
fn signing_key() -> String {
    use base64::Engine;
    use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
    let key = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_ASN1_SIGNING, &ring::rand::SystemRandom::new()).unwrap();
    // The API server finds the public half only in the bare form of the key, which is inside the PKCS#8 wrapping,
    // and which then has to name its curve itself.
    let (scalar, public) = (&key.as_ref()[36..68], &key.as_ref()[68..]);
    let curve = b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";
    let bare = [b"\x30\x77\x02\x01\x01\x04\x20", scalar, curve, public].concat();
    format!(
        "-----BEGIN EC PRIVATE KEY-----\n{}\n-----END EC PRIVATE KEY-----\n",
        base64::prelude::BASE64_STANDARD.encode(bare)
    )
}

fn small_crd(kind: Kind) -> Value {
    let anything = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let (mut spec, group) = (anything.clone(), kind.api_version().trim_end_matches("/v1"));
    if kind == Kind::HTTPTrigger {
        spec["properties"] = json!({ "corsConfig": anything });
    }
    let schema = json!({ "openAPIV3Schema": { "type": "object", "properties": { "spec": spec, "status": anything } } });
    json!({
        "metadata": { "name": format!("{}.{group}", kind.plural()) },
        "spec": {
            "group": group,
            "scope": if kind.is_cluster_wide() { "Cluster" } else { "Namespaced" },
            "names": { "kind": kind.name(), "plural": kind.plural() },
            "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema, "subresources": { "status": {} } }],
        },
    })
}

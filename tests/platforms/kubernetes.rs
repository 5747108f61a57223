//! A real API server on etcd, with a registry that needs a password and a service to send traffic to.

use std::fs::OpenOptions;
use std::io::Write;
use std::process::Command;

use dripgate_tests::desk::Desk;
use dripgate_tests::process::{Process, listens};
use dripgate_tests::upstream::Upstream;
use dripgate_tests::{eventually, in_repo};
use serde_json::{Value, json};

use crate::NODE;
use crate::container::{Container, Running};

pub const PRIVATE_IMAGE: &str = "127.0.0.1:5000/dripgate:1";
pub const PUBLIC_IMAGE: &str = "127.0.0.1:5001/dripgate:1";

/// The user is `dripgate`, and the password is `letmein`.
const HTPASSWD: &str = "dripgate:$2y$05$JxiCYZHw9mmbmZTQdypfOOApEIyGLKYf304CstuJyNvZiPg7SDGAS";

const KUBECONFIG: &str = "{apiVersion: v1, kind: Config, current-context: test,
  clusters: [{name: test, cluster: {server: 'https://127.0.0.1:6443', insecure-skip-tls-verify: true}}],
  users: [{name: test, user: {token: admin}}], contexts: [{name: test, context: {cluster: test, user: test}}]}";

const API_SERVER: &str = "--etcd-servers=http://127.0.0.1:2379 --cert-dir=. --bind-address=127.0.0.1 \
    --advertise-address=10.0.0.1 --service-cluster-ip-range=10.96.0.0/24 --token-auth-file=tokens.csv \
    --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=accounts.key \
    --service-account-signing-key-file=accounts.key --disable-admission-plugins=ServiceAccount";

pub struct Kubernetes {
    pub desk: Desk,
    pub upstream: Upstream,
    servers: Vec<Process>,
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl Kubernetes {
    pub fn start() -> Self {
        let mut this = Self {
            desk: Desk::new(),
            upstream: Upstream::start_at("0.0.0.0"),
            servers: Vec::new(),
        };
        this.desk
            .write("kubeconfig", KUBECONFIG)
            .write("tokens.csv", "admin,admin,1,system:masters");
        this.desk
            .write("hosts", "127.0.0.1 localhost\n")
            .write("htpasswd", HTPASSWD);
        this.shell("openssl genrsa -out accounts.key 2048");
        this.serve(".tools/kubernetes/bin/etcd", "--unsafe-no-fsync", 2379);
        this.serve(".tools/kubernetes/bin/kube-apiserver", API_SERVER, 6443);
        // Istio 1.30 takes no realm but a URL, even where it is only a label.
        this.start_registry(
            5000,
            &json!({"htpasswd": {"realm": "https://registry.example.com", "path": "htpasswd"}}),
        );
        this.start_registry(5001, &json!({}));
        eventually("the API server is ready", || {
            this.try_shell("kubectl get namespace default").is_ok()
        });
        this.add_service("api", "http", 80, this.upstream.port);
        this
    }

    fn serve(&mut self, program: &str, arguments: &str, port: u16) {
        let mut command = Command::new(if program.contains('/') {
            in_repo(program)
        } else {
            program.into()
        });
        command
            .current_dir(self.desk.path(""))
            .args(arguments.split_whitespace());
        self.servers.push(Process::serve(
            &mut command,
            &self.desk.path(&format!("{port}.log")),
            port,
        ));
    }

    fn start_registry(&mut self, port: u16, auth: &Value) {
        let config = json!({"version": "0.1", "storage": {"inmemory": {}}, "auth": auth, "http": {"addr": format!("127.0.0.1:{port}")}});
        self.desk.write("registry.yaml", config.to_string());
        self.serve("docker-registry", "serve registry.yaml", port);
        self.shell(&format!(
            "skopeo --insecure-policy copy --dest-tls-verify=false --dest-creds dripgate:letmein oci:{} docker://127.0.0.1:{port}/dripgate:1",
            in_repo("dist/image").display()
        ));
    }

    /// Runs a line in which `kubectl` talks to this cluster, and `dripgate` is the built CLI.
    pub fn try_shell(&self, line: &str) -> Result<String, String> {
        let tools = in_repo(".tools/kubernetes/bin");
        self.desk.run(&format!(
            "export HOME=$PWD KUBECONFIG=$PWD/kubeconfig PATH=$PATH:{}; {line}",
            tools.display()
        ))
    }

    #[track_caller]
    pub fn shell(&self, line: &str) -> String {
        self.try_shell(line)
            .unwrap_or_else(|errors| panic!("{line}\n{errors}"))
    }

    #[track_caller]
    pub fn apply(&self, manifests: &str) {
        // Without the first line, kubectl would take a manifest that begins with a brace for JSON.
        self.desk.write("next.yaml", format!("---\n{manifests}"));
        self.shell("kubectl apply --server-side --force-conflicts -f next.yaml");
    }

    pub fn install_crds(&self, paths: &str) {
        self.shell(&format!("kubectl apply --server-side --recursive -f {paths} && kubectl wait --for condition=established crd --all"));
    }

    /// Waits for the one object that these arguments of `kubectl get` name.
    #[track_caller]
    pub fn await_object(&self, arguments: &str) -> Value {
        let mut object = Value::Null;
        eventually(&format!("there is {arguments}"), || {
            let text = self
                .try_shell(&format!("kubectl get -o json {arguments}"))
                .unwrap_or_default();
            object = serde_json::from_str(&text).unwrap_or_default();
            if object["kind"] == "List" {
                object = object["items"][0].clone();
            }
            !object.is_null()
        });
        object
    }

    /// Stands in for the cluster's DNS.
    pub fn add_host(&self, address: &str, name: &str) {
        let mut hosts = OpenOptions::new()
            .append(true)
            .open(self.desk.path("hosts"))
            .unwrap();
        writeln!(hosts, "{address} {name} {name}.").unwrap();
    }

    pub fn add_service(&self, name: &str, port_name: &str, port: u16, target: u16) {
        self.apply(&format!(
            "{{apiVersion: v1, kind: Service, metadata: {{name: {name}}}, spec: {{ports: [{{name: {port_name}, port: {port}, targetPort: {target}}}]}}}}"
        ));
        self.set_endpoint("default", name, (port_name, target), NODE, None);
    }

    /// Stands in for the controller that lists a Service's pods.
    pub fn set_endpoint(
        &self,
        namespace: &str,
        service: &str,
        port: (&str, u16),
        address: &str,
        pod: Option<&str>,
    ) {
        let pod = pod.map(|name| json!({"kind": "Pod", "namespace": namespace, "name": name}));
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": service, "namespace": namespace, "labels": {"kubernetes.io/service-name": service}},
            "ports": [{"name": port.0, "port": port.1}],
            "endpoints": [{"addresses": [address], "conditions": {"ready": true}, "targetRef": pod}],
        });
        self.apply(&slice.to_string());
    }

    pub fn add_pull_secret(&self, namespace: &str) {
        self.shell(&format!(
            "kubectl -n {namespace} create secret docker-registry pull --docker-server 127.0.0.1:5000 --docker-username dripgate --docker-password letmein"
        ));
    }

    /// Runs `dripgate init` with these arguments, and applies what it wrote. `check` must have nothing to say of it.
    #[track_caller]
    pub fn init_and_apply(&self, arguments: &str, config: &str) {
        self.desk.write("limits.yaml", config);
        self.shell(&format!(
            "rm -rf out && dripgate init {arguments} --config limits.yaml --out out"
        ));
        let report = self.shell("dripgate check out/*.yaml");
        assert!(!report.contains("warning"), "{report}");
        self.apply_output();
    }

    #[track_caller]
    pub fn apply_output(&self) {
        let flag = if self.desk.path("out/kustomization.yaml").exists() {
            "-k"
        } else {
            "-f"
        };
        self.shell(&format!("kubectl apply --server-side {flag} out"));
    }

    /// Starts one pod of the adapter's Deployment, and leads its Service there.
    pub fn start_adapter(&self, namespace: &str) -> Running {
        self.add_host(
            NODE,
            &format!("dripgate-adapter.{namespace}.svc.cluster.local"),
        );
        self.set_endpoint(
            namespace,
            "dripgate-adapter",
            ("tcp-store", 6380),
            NODE,
            None,
        );
        let deployment = self.await_object(&format!("-n {namespace} deployment dripgate-adapter"));
        let (container, words) = Container::of_deployment(self, &deployment);
        container.run(&words, || listens(6380))
    }
}

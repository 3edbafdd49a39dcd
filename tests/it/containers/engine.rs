//! A Podman or a Docker with storage of its own, and images made from this machine's programs.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    process::Command,
};

use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::run::machine::{Machine, Running, User, eventually, ran};

pub const BUSYBOX: &str = "localhost/busybox";
pub const SIDECAR: &str = "localhost/sidecar";
pub const PROXY_PASSWORD: &str = "proxy-password";

/// The address at which containers reach the tests' own network.
const OUTSIDE: Ipv4Addr = Ipv4Addr::new(10, 255, 0, 1);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Podman(User),
    /// Docker's client, with root's Podman behind `DOCKER_HOST`.
    PodmanAsDocker,
    /// Root's Docker, used by an ordinary user.
    Docker,
    RootlessDocker,
}

/// A user with an engine that holds [`BUSYBOX`]. In their scripts, `$ENGINE` is its client.
pub struct Engine {
    // First, so that it ends before its folder is removed.
    _service: Option<Running>,
    pub machine: Machine,
}

impl Engine {
    pub fn start(kind: Kind) -> Self {
        println!("on {kind:?}");
        match kind {
            Kind::Podman(user) => Self { _service: None, machine: with_podman(user) },
            Kind::PodmanAsDocker => {
                let machine = with_podman(User::Root);
                Self { _service: Some(serve_docker_api(&machine)), machine }
            }
            Kind::Docker => Self::docker("0 0 65536\n"),
            Kind::RootlessDocker => Self::docker("0 65534 1\n1 200000 65536\n"),
        }
    }

    /// Starts Docker's own engine in a user namespace that has these ids, so that it changes
    /// neither this machine's cgroups nor its network.
    fn docker(ids: &str) -> Self {
        let mut machine = Machine::isolated(User::Ordinary);
        machine.write("../../engine/start", include_str!("dockerd.sh"));
        let folder = machine.path("../../engine").canonicalize().unwrap();
        let socket = format!("unix://{}/api.sock", folder.display());
        machine.variables.extend([("ENGINE", "docker".into()), ("DOCKER_HOST", socket)]);

        let once_mapped = "echo; read _; exec setpriv --reuid 0 --regid 0 --clear-groups \
            unshare --net --mount --pid --ipc --uts --fork --kill-child --mount-proc sh -e start";
        let mut command = Command::new("unshare");
        command.args(["--user", "--keep-caps", "sh", "-c", once_mapped]).current_dir(&folder);
        let mut service = Running::start(command.env_clear().envs(machine.variables.clone()));
        let process = service.child.id();
        service.line();
        for map in ["uid_map", "gid_map"] {
            fs::write(format!("/proc/{process}/{map}"), ids).unwrap();
        }
        service.proceed();
        eventually("Docker is up", || {
            let has_ended = service.child.try_wait().unwrap().is_some();
            assert!(!has_ended, "{:?}", fs::read_to_string(folder.join("log")));
            machine.bare("docker version").status == Some(0)
        });

        // An earlier engine's link may outlast it for a moment.
        let link = format!(
            "ip link delete docker; set -e
             ip link add docker up type veth peer name outside netns {process}
             ip address add 10.255.1.1/30 dev docker
             nsenter --target {process} --net sh -ec 'ip address add 10.255.1.2/30 dev outside
                 ip link set outside up; ip route add {OUTSIDE} via 10.255.1.1'"
        );
        ran(Command::new("sh").args(["-c", &link])).success();
        import(&machine, BUSYBOX, &[]);
        Self { _service: Some(service), machine }
    }
}

/// Gives the machine's user a Podman that holds [`BUSYBOX`].
pub fn with_podman(user: User) -> Machine {
    let mut machine = Machine::isolated(user);
    let folder = machine.path("../..").canonicalize().unwrap().join("engine");
    let folder = folder.display();
    let settings = format!(
        r#"[containers]
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
helper_binaries_dir = ["/usr/bin"]
tmp_dir = "{folder}/tmp"
[network]
network_config_dir = "{folder}/networks"
"#
    );
    let storage = format!(
        "[storage]\ndriver = 'vfs'\ngraphroot = '{folder}/graph'\nrunroot = '{folder}/run'\n"
    );
    machine.write("../../engine/containers.conf", &settings);
    machine.write("../../engine/storage.conf", &storage);
    machine.variables.extend([
        ("ENGINE", "podman".into()),
        ("CONTAINERS_CONF", format!("{folder}/containers.conf")),
        ("CONTAINERS_STORAGE_CONF", format!("{folder}/storage.conf")),
        ("XDG_RUNTIME_DIR", folder.to_string()),
        ("DOCKER_HOST", format!("unix://{folder}/api.sock")),
    ]);
    // Rootless Podman leaves a process behind to hold its namespaces.
    machine.at_exit = Some("podman rm -af -t0; podman system migrate");
    import(&machine, BUSYBOX, &[]);
    machine
}

/// Makes an image of busybox and these programs, with the libraries that they load.
pub fn import(machine: &Machine, name: &str, programs: &[&str]) {
    let programs = programs.join(" ");
    let script = format!(
        "set -e; cd \"$(mktemp -d ../../image.XXXX)\"; chmod 755 .; mkdir bin; mkdir -m 1777 tmp
         cp /bin/busybox bin; for applet in $(busybox --list); do ln -s busybox bin/$applet || true; done
         for program in {programs}; do
             cp --parents -L $program $(ldd $program | grep -o '/[^ ]*') .; ln -sf $program bin
         done
         tar -c --owner 0 --group 0 . | $ENGINE import --change 'ENV PATH=/usr/bin:/bin' - {name}"
    );
    machine.bare(&script).success();
}

/// Makes an image that stands in for standin's own.
pub fn import_standin(machine: &Machine, name: &str) {
    import(machine, name, &["$(command -v standin)"]);
}

/// Gives Docker's client, and Podman if the machine has it, every proxy setting that they pass on.
pub fn set_proxies(machine: &Machine) {
    let url = format!("http://user:{PROXY_PASSWORD}@127.0.0.1:9");
    let proxies = json!({"httpProxy": url, "httpsProxy": url, "ftpProxy": url, "allProxy": url});
    machine.write("../.docker/config.json", &json!({"proxies": {"default": proxies}}).to_string());

    let podmans = "../../engine/containers.conf";
    if let Ok(settings) = fs::read_to_string(machine.path(podmans)) {
        let passed =
            format!("[containers]\nenv_host = true\nenv = ['ftp_proxy={url}', 'ALL_PROXY={url}']");
        machine.write(podmans, &settings.replace("[containers]", &passed));
    }
}

/// Serves Docker's API at `DOCKER_HOST`.
fn serve_docker_api(machine: &Machine) -> Running {
    let serve = "exec podman system service --time 0 $DOCKER_HOST";
    let service = Running::start(machine.command(&["sh", "-c", serve]).env_remove("ACME_API_KEY"));
    eventually("the API is up", || machine.bare("docker version").status == Some(0));
    service
}

/// Offers a loopback port at an address of the tests' own network, which containers can route to.
pub async fn offer_outside(port: u16) -> (SocketAddr, AbortOnDropHandle<()>) {
    let add = ["address", "replace", &OUTSIDE.to_string(), "dev", "lo"];
    ran(Command::new("ip").args(add)).success();
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).await.unwrap();
    let address = (OUTSIDE, listener.local_addr().unwrap().port()).into();
    let joining = tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    (address, AbortOnDropHandle::new(joining))
}

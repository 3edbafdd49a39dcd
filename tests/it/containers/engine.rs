//! A Podman with storage of its own, and images made from this machine's programs.

use std::{
    net::{Ipv4Addr, SocketAddr},
    process::Command,
};

use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::run::machine::{Machine, Running, User, eventually, ran};

pub const BUSYBOX: &str = "localhost/busybox";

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
             cp --parents -L $program $(ldd $program | grep -o '/[^ ]*') .
         done
         tar -c --owner 0 --group 0 . | podman import --change ENV=PATH=/usr/bin:/bin - {name}"
    );
    machine.bare(&script).success();
}

/// Serves Docker's API at `DOCKER_HOST`.
pub fn serve_docker_api(machine: &Machine) -> Running {
    let serve = "exec podman system service --time 0 $DOCKER_HOST";
    let service = Running::start(machine.command(&["sh", "-c", serve]).env_remove("ACME_API_KEY"));
    eventually("the API is up", || machine.bare("docker version").status == Some(0));
    service
}

/// Offers a loopback port at an address of the tests' own network, which containers can route to.
pub async fn offer_outside(port: u16) -> (SocketAddr, AbortOnDropHandle<()>) {
    const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 255, 0, 1);
    let add = ["address", "replace", &ADDRESS.to_string(), "dev", "lo"];
    ran(Command::new("ip").args(add)).success();
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).await.unwrap();
    let address = (ADDRESS, listener.local_addr().unwrap().port()).into();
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

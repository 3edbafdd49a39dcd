# Starts Docker's engine at $DOCKER_HOST, with its data in the working folder. Run it as root of a
# user namespace, with mounts and a network of its own.
exec 2>log
ip link set lo up

# It writes to /run and /opt, and its programs may be in either.
mkdir programs
mount --bind "$(dirname "$(command -v dockerd)")" programs
mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /opt
export PATH="$PWD/programs:$PATH" HOME="$PWD" XDG_RUNTIME_DIR=/run

# Otherwise it writes a key to /etc/docker.
echo '{"deprecated-key-path": "/run/key.json"}' >settings.json
# With --rootless it uses no cgroup.
exec dockerd --rootless --config-file settings.json --data-root "$PWD/data" --exec-root /run/docker \
    --pidfile /run/docker.pid --host "$DOCKER_HOST" --group nogroup

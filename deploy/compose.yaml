# An agent whose only way out is standin:
#   export ANTHROPIC_API_KEY=... AGENT_IMAGE=my-agent WORKSPACE=$PWD
#   export AGENT_USER=$(id -u):$(id -g)    # 0:0 under rootless Docker, where root is you
#   docker compose -f deploy/compose.yaml run --rm agent claude
name: standin

services:
  standin:
    image: standin
    build: { context: .., dockerfile: deploy/Dockerfile }
    command: [serve, --policy, anthropic]
    environment:
      ANTHROPIC_API_KEY_FILE: /run/secrets/anthropic
      # A fixed address, so that the agent needs no resolver and finds the proxy after a restart.
      STANDIN_LISTEN: 172.31.254.250:19998
      STANDIN_PROXY_URL: http://172.31.254.250:19998
      STANDIN_ALLOW_FROM: 172.31.254.0/24
    secrets: [anthropic]
    # Compose copies a secret in once, and replaces a container only when its settings change. This
    # setting changes with the key. It is meant for Swarm, so the engine is sent only a hash of it.
    deploy: { labels: { key: "${ANTHROPIC_API_KEY:-}" } }
    # With no key this path is not absolute, which stops Compose before it removes a working proxy.
    tmpfs: ["${ANTHROPIC_API_KEY:+/}ANTHROPIC_API_KEY_must_be_set"]
    volumes:
      # Keeps the CA and the placeholders, so a running agent survives a restart of this service.
      - state:/var/lib/standin/state
      - share:/var/lib/standin/share
    networks:
      outside:
      sandbox: { ipv4_address: 172.31.254.250 }
    healthcheck: { test: [CMD, standin, health], interval: 2s }
    restart: unless-stopped
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  agent:
    # A required variable would stop `down` too, so a missing one gives a name that cannot be used.
    image: ${AGENT_IMAGE:-set_AGENT_IMAGE_to_an_image_that_has_your_agent}
    # With no capability, even root can write only what it owns.
    user: ${AGENT_USER:-}
    entrypoint:
      - sh
      - -c
      - |
        test -w . || echo "standin: the agent cannot write the workspace. To let it:" \
          "export AGENT_USER=$$(stat -c %u:%g .)" >&2
        test -w "$$HOME" || export HOME=/tmp
        . /run/standin/env.sh && exec "$$@"
      - sh
    command: [sh]
    stdin_open: true
    working_dir: /workspace
    # The engine would fill these in from its own settings, which may hold a password.
    environment:
      [ALL_PROXY=, FTP_PROXY=, HTTP_PROXY=, HTTPS_PROXY=, NO_PROXY=,
       all_proxy=, ftp_proxy=, http_proxy=, https_proxy=, no_proxy=]
    volumes:
      - share:/run/standin:ro
      - type: bind
        source: ${WORKSPACE:-/set_WORKSPACE_to_the_folder_that_the_agent_is_to_work_in}
        target: /workspace
        bind: { create_host_path: false }
    networks: [sandbox]
    # Some engines forward an internal network's queries, which could carry data out.
    dns: [127.0.0.1]
    depends_on:
      standin: { condition: service_healthy }
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

networks:
  outside:
  sandbox:
    internal: true
    # Otherwise Docker gives the host the gateway's address, and the agent can reach its servers.
    driver_opts: { com.docker.network.bridge.inhibit_ipv4: "true" }
    ipam:
      config:
        - { subnet: 172.31.254.0/24, gateway: 172.31.254.1 }

volumes:
  state:
  share:

secrets:
  anthropic: { environment: ANTHROPIC_API_KEY }

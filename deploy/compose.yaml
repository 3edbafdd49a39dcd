# An agent whose only way out is standin:
#   export ANTHROPIC_API_KEY=... AGENT_IMAGE=my-agent WORKSPACE=$PWD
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
    image: ${AGENT_IMAGE:?name an image that has your agent in it}
    entrypoint: [sh, -c, '. /run/standin/env.sh && exec "$$@"', sh]
    command: [sh]
    stdin_open: true
    working_dir: /workspace
    volumes:
      - share:/run/standin:ro
      - ${WORKSPACE:?name the folder that the agent is to work in}:/workspace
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

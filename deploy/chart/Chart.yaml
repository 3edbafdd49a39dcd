apiVersion: v2
name: standin
description: One egress proxy that holds the API keys for a fleet of agent sandboxes
type: application
version: 0.1.0
appVersion: v0.1.0
# Native sidecars, which agents' pods use for `standin join`.
kubeVersion: ">=1.29.0-0"
keywords: [proxy, sandbox, secrets, agents, egress]

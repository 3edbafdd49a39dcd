# syntax=docker/sandbox-kit:3
schemaVersion: "3"
kind: workload
displayName: A coding agent with several providers

args:
  docs:
    default: docs.example
    pattern: '[a-z.]+'
    env: CODER_DOCS

capabilities:
  - type: com.docker.sandbox/sbx@1

  - type: com.docker.sandbox/network-policy@1
    config:
      runtime:
        allow:
          - api.anthropic.com
          - bedrock-runtime.*.amazonaws.com
          - zai.example
          - forge.example
          - "${{ kit.args.docs }}"

  - type: com.docker.sandbox/credential@1
    optional: true
    config:
      service: anthropic
      phase: runtime
      apiKey:
        name: ANTHROPIC_API_KEY
        proxyManaged: true
        inject:
          - { domain: api.anthropic.com, header: x-api-key, format: "%s" }
          - { domain: zai.example, header: x-api-key, format: "%s" }

  - type: com.docker.sandbox/credential@1
    optional: true
    config:
      service: aws
      phase: runtime
      apiKey:
        name: AWS_ACCESS_KEY_ID
        inject:
          - domain: bedrock-runtime.*.amazonaws.com
            header: Authorization
            format: AWS4-HMAC-SHA256 Credential=%s/

  # Not the host that the built-in policy has for this key.
  - type: com.docker.sandbox/credential@1
    optional: true
    config:
      service: zai
      phase: [install, runtime]
      apiKey:
        name: ZAI_API_KEY
        inject:
          - { domain: zai.example, header: Authorization, format: "Bearer %s" }

  # The sandbox has no variable for this one.
  - type: com.docker.sandbox/credential@1
    optional: true
    config:
      service: my-forge
      phase: runtime
      apiKey:
        inject:
          - { domain: forge.example, scheme: basic, username: me }

# Azure OpenAI, at the one endpoint in AZURE_OPENAI_API_ENDPOINT.
# A wildcard would send the key to any customer's resource. Crush calls RESOURCE.openai.azure.com
# whatever form of the endpoint it is given, so give that form.
credentials:
  - service: azure-openai
    env: AZURE_OPENAI_API_KEY
    optional: true
    inject:
      - { host: "${AZURE_OPENAI_API_ENDPOINT}", header: api-key }
      # Model calls, which pass under --read-only.
      - host: "${AZURE_OPENAI_API_ENDPOINT}"
        methods: [POST]
        paths: ["/openai/**/chat/completions", "/openai/**/responses", "/openai/**/embeddings"]
        safe: true

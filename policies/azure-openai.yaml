# Azure OpenAI, at the one endpoint that your variables name.
# A wildcard would send the key to any customer's resource. Crush calls RESOURCE.openai.azure.com
# whatever form of the endpoint it is given, so give that form.
credentials:
  - service: azure-openai
    env: AZURE_OPENAI_API_KEY
    optional: true
    inject:
      - { host: "${AZURE_OPENAI_API_ENDPOINT|AZURE_OPENAI_ENDPOINT}", header: api-key, llm: { api: openai } }
      # Model calls, which pass under --read-only.
      - &azure-call
        host: "${AZURE_OPENAI_API_ENDPOINT|AZURE_OPENAI_ENDPOINT}"
        methods: [POST]
        paths: ["/openai/**/chat/completions", "/openai/**/responses", "/openai/**/embeddings"]
        safe: true
  # The names that Vercel's SDK reads.
  - service: azure-resource
    env: AZURE_API_KEY
    optional: true
    inject:
      - { host: "${AZURE_RESOURCE_NAME}.openai.azure.com", header: api-key, llm: { api: openai } }
      - { <<: *azure-call, host: "${AZURE_RESOURCE_NAME}.openai.azure.com" }

# Amazon Bedrock with an API key, in the commercial regions.
# Each host is named: bedrock-runtime.*.amazonaws.com would also match
# bedrock-runtime.s3.amazonaws.com, which belongs to whoever has the S3 bucket of that name.
credentials:
  - service: bedrock-api-key
    env: AWS_BEARER_TOKEN_BEDROCK
    optional: true
    inject:
      - { host: bedrock-runtime.af-south-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-east-2.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-northeast-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-northeast-2.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-northeast-3.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-south-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-south-2.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-southeast-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-southeast-2.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-southeast-3.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-southeast-4.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-southeast-5.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-southeast-6.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.ap-southeast-7.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.ca-central-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.ca-west-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-central-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-central-2.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-north-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-south-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-south-2.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-west-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-west-2.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.eu-west-3.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.il-central-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.me-central-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.me-south-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.mx-central-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.sa-east-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.us-east-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.us-east-2.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.us-west-1.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-runtime.us-west-2.amazonaws.com, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-mantle.ap-northeast-1.api.aws, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-mantle.ap-south-1.api.aws, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-mantle.ap-southeast-3.api.aws, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-mantle.eu-central-1.api.aws, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-mantle.eu-north-1.api.aws, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-mantle.eu-south-1.api.aws, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-mantle.eu-west-1.api.aws, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-mantle.eu-west-2.api.aws, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-mantle.sa-east-1.api.aws, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-mantle.us-east-1.api.aws, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-mantle.us-east-2.api.aws, header: x-api-key, llm: { api: bedrock } }
      - { host: bedrock-mantle.us-west-2.api.aws, header: x-api-key, llm: { api: bedrock } }
      # Model calls, which pass under --read-only.
      - &key-call
        host: bedrock-runtime.af-south-1.amazonaws.com
        methods: [POST]
        paths:
          - /model/**/invoke*
          - /model/**/converse*
          - /model/**/count-tokens
          - /**/chat/completions
          - /**/v1/responses
          - /anthropic/v1/messages
          - /anthropic/v1/messages/count_tokens
        safe: true
      - { <<: *key-call, host: bedrock-runtime.ap-east-2.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.ap-northeast-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.ap-northeast-2.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.ap-northeast-3.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.ap-south-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.ap-south-2.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.ap-southeast-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.ap-southeast-2.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.ap-southeast-3.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.ap-southeast-4.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.ap-southeast-5.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.ap-southeast-6.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.ap-southeast-7.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.ca-central-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.ca-west-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.eu-central-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.eu-central-2.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.eu-north-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.eu-south-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.eu-south-2.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.eu-west-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.eu-west-2.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.eu-west-3.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.il-central-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.me-central-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.me-south-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.mx-central-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.sa-east-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.us-east-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.us-east-2.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.us-west-1.amazonaws.com }
      - { <<: *key-call, host: bedrock-runtime.us-west-2.amazonaws.com }
      - { <<: *key-call, host: bedrock-mantle.ap-northeast-1.api.aws }
      - { <<: *key-call, host: bedrock-mantle.ap-south-1.api.aws }
      - { <<: *key-call, host: bedrock-mantle.ap-southeast-3.api.aws }
      - { <<: *key-call, host: bedrock-mantle.eu-central-1.api.aws }
      - { <<: *key-call, host: bedrock-mantle.eu-north-1.api.aws }
      - { <<: *key-call, host: bedrock-mantle.eu-south-1.api.aws }
      - { <<: *key-call, host: bedrock-mantle.eu-west-1.api.aws }
      - { <<: *key-call, host: bedrock-mantle.eu-west-2.api.aws }
      - { <<: *key-call, host: bedrock-mantle.sa-east-1.api.aws }
      - { <<: *key-call, host: bedrock-mantle.us-east-1.api.aws }
      - { <<: *key-call, host: bedrock-mantle.us-east-2.api.aws }
      - { <<: *key-call, host: bedrock-mantle.us-west-2.api.aws }
      # The lists of models. The rest of this host manages the account.
      - &key-list
        host: bedrock.af-south-1.amazonaws.com
        methods: [GET]
        paths: ["/inference-profiles/**", "/foundation-models/**"]
      - { <<: *key-list, host: bedrock.ap-east-2.amazonaws.com }
      - { <<: *key-list, host: bedrock.ap-northeast-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.ap-northeast-2.amazonaws.com }
      - { <<: *key-list, host: bedrock.ap-northeast-3.amazonaws.com }
      - { <<: *key-list, host: bedrock.ap-south-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.ap-south-2.amazonaws.com }
      - { <<: *key-list, host: bedrock.ap-southeast-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.ap-southeast-2.amazonaws.com }
      - { <<: *key-list, host: bedrock.ap-southeast-3.amazonaws.com }
      - { <<: *key-list, host: bedrock.ap-southeast-4.amazonaws.com }
      - { <<: *key-list, host: bedrock.ap-southeast-5.amazonaws.com }
      - { <<: *key-list, host: bedrock.ap-southeast-6.amazonaws.com }
      - { <<: *key-list, host: bedrock.ap-southeast-7.amazonaws.com }
      - { <<: *key-list, host: bedrock.ca-central-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.ca-west-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.eu-central-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.eu-central-2.amazonaws.com }
      - { <<: *key-list, host: bedrock.eu-north-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.eu-south-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.eu-south-2.amazonaws.com }
      - { <<: *key-list, host: bedrock.eu-west-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.eu-west-2.amazonaws.com }
      - { <<: *key-list, host: bedrock.eu-west-3.amazonaws.com }
      - { <<: *key-list, host: bedrock.il-central-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.me-central-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.me-south-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.mx-central-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.sa-east-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.us-east-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.us-east-2.amazonaws.com }
      - { <<: *key-list, host: bedrock.us-west-1.amazonaws.com }
      - { <<: *key-list, host: bedrock.us-west-2.amazonaws.com }

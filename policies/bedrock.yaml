# Amazon Bedrock with access keys or an API key, in five regions.
# The sandbox gets made-up access keys, and standin signs each request anew. For another region,
# copy this file and name its host.
include:
  - bedrock-api-key
credentials:
  - service: bedrock
    aws: { services: [bedrock] }
    optional: true
    inject:
      - bedrock-runtime.us-east-1.amazonaws.com
      - bedrock-runtime.us-east-2.amazonaws.com
      - bedrock-runtime.us-west-2.amazonaws.com
      - bedrock-runtime.eu-central-1.amazonaws.com
      - bedrock-runtime.eu-west-1.amazonaws.com
      # Model calls, which pass under --read-only.
      - &model-call
        host: bedrock-runtime.us-east-1.amazonaws.com
        methods: [POST]
        paths: ["/model/**/invoke*", "/model/**/converse*"]
        safe: true
      - { <<: *model-call, host: bedrock-runtime.us-east-2.amazonaws.com }
      - { <<: *model-call, host: bedrock-runtime.us-west-2.amazonaws.com }
      - { <<: *model-call, host: bedrock-runtime.eu-central-1.amazonaws.com }
      - { <<: *model-call, host: bedrock-runtime.eu-west-1.amazonaws.com }

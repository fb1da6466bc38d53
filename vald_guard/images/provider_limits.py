"""The limits of the providers' APIs that a copy could pass although its original didn't.

| provider  | limit                                              | source                                             |
|-----------|----------------------------------------------------|----------------------------------------------------|
| Anthropic | 2,000 px a side once a request has over 20 images  | docs.anthropic.com/en/docs/vision                  |
| Anthropic | 32 MB a request                                    | the same                                           |
| Bedrock   | 20 images a message, each of 3.75 MB               | docs.aws.amazon.com, Bedrock's API: `Message`      |
| Bedrock   | 5 documents a message, each of 4.5 MB              | the same                                           |
| Gemini    | 20 MB a request with inline files                  | firebase.google.com/docs/ai-logic, input files     |
| OpenAI    | 50 MB of images a request                          | platform.openai.com/docs/guides/images-vision      |
| vLLM      | as few as one image a request, as its server is set | docs.vllm.ai, `--limit-mm-per-prompt`             |

The guard can't always tell the provider, so a request that was within any of these limits stays within it.
"""

SIDE_AMONG_MANY = 2000
IMAGE_BYTES = 3_750_000
PDF_BYTES = 4_500_000
REQUEST_BYTES = (20_000_000, 32_000_000, 50_000_000)
"""As they are sent, and so with files in base64."""

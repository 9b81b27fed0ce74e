# MacBERT: characters only, with similar words in place of [MASK].
extends: paper.yaml
channels: [char]

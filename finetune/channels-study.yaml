# Which embedding helps? Put your own files in place of the two corpus paths, then:
#   stylebert ablate finetune/channels-study.yaml --out runs/channels
title: Channels
base:
  corpus: data/news-train.jsonl.gz
  dev: data/news-dev.jsonl.gz
  size: tiny
  steps: 400
  eval_every: 200
  learning_rate: 3.0e-4
  feature_logits: true
  fonts:
    - /usr/share/fonts/truetype/arphic/ukai.ttc
    - /usr/share/fonts/truetype/arphic/uming.ttc
    - /usr/share/fonts/opentype/noto/NotoSansCJK-Regular.ttc
seeds: [0, 1, 2]
variants:
  char only: {channels: [char]}
  with pinyin: {channels: [char, pinyin]}
  with wubi: {channels: [char, wubi]}
  with chaizi: {channels: [char, chaizi]}
  all four: {}
  all four, rnn: {sub_encoder: rnn}
  font for chaizi: {channels: [char, pinyin, wubi, font]}
  all four, input only: {feature_logits: false}

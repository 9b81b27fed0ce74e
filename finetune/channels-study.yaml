# Where do the channels help downstream? docs/studies.md has the results, and where the data comes from.
#   stylebert ablate finetune/channels-study.yaml --out runs/channels
title: Where the channels help
base:
  corpus: data/corpus/news-train.jsonl.gz
  dev: data/corpus/news-dev.jsonl.gz
  size: tiny
  attention_start: local  # this and the next five are the plain recipe at this size
  muon_momentum: 0.95
  muon_iterations: 5
  muon_learning_rate: 0.02
  embedding_learning_rate: 6.0e-3
  learning_rate: 5.0e-4
  pair_task: nsp  # without it, so small a model cannot learn the NSP task
  steps: 1500
  eval_every: 1500
seeds: [0, 1, 2, 3]
variants:
  char only: {channels: [char]}
  all four: {channels: [char, pinyin, wubi, chaizi]}
tune:
  weight_decay: [0.01, 0.1]
  finetune: {muon_learning_rate: [0.002, 0.006]}
finetune:
  noise: {sound: 0.15, shape: 0.15}
tasks:
  titles:
    task: classify
    train: data/classify/thucnews-titles/train.txt
    test: data/classify/thucnews-titles/dev.txt
    columns: text,label
    epochs: 3
  relations:
    task: relation
    train: data/relation/people-tagged/rbert_train.csv
    test: data/relation/people-tagged/rbert_test.csv
    columns: relation,text
    epochs: 6
  NSP:
    task: nsp
    train: data/corpus/news-train.jsonl.gz
    pairs: window
    epochs: 1
  NER:
    task: ner
    train: data/ner/weibo/weiboNER_2nd_conll.train
    dev: data/ner/weibo/weiboNER_2nd_conll.dev
    test: data/ner/weibo/weiboNER_2nd_conll.test
    epochs: 6

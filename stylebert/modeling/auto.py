"""Registers StyleBERT with transformers' Auto classes, and so with its pipelines."""

import transformers

from stylebert.modeling import pretraining_heads, task_heads
from stylebert.modeling.config import StyleBertConfig
from stylebert.modeling.model import StyleBertModel
from stylebert.modeling.tokenizer import StyleBertTokenizer

transformers.AutoConfig.register(StyleBertConfig.model_type, StyleBertConfig)
transformers.AutoTokenizer.register(StyleBertConfig, StyleBertTokenizer)
for auto_class, model_class in {
    transformers.AutoModel: StyleBertModel,
    transformers.AutoModelForMaskedLM: pretraining_heads.StyleBertForMaskedLM,
    transformers.AutoModelForPreTraining: pretraining_heads.StyleBertForPreTraining,
    transformers.AutoModelForSequenceClassification: task_heads.StyleBertForSequenceClassification,
    transformers.AutoModelForNextSentencePrediction: task_heads.StyleBertForNextSentencePrediction,
    transformers.AutoModelForTokenClassification: task_heads.StyleBertForTokenClassification,
    transformers.AutoModelForQuestionAnswering: task_heads.StyleBertForQuestionAnswering,
}.items():
    auto_class.register(StyleBertConfig, model_class)

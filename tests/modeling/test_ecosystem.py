import sys

import peft
import pytest
import torch
import transformers
from conftest import TEXTS, run_command
from torch.testing import assert_close

import stylebert
from stylebert import StyleBertForMaskedLM, StyleBertForSequenceClassification, StyleBertModel, StyleBertTokenizer

LOAD = "print([type(getattr(transformers, a).from_pretrained(sys.argv[1])) for a in ('AutoTokenizer', 'AutoModel')])"


@pytest.mark.slow
@pytest.mark.parametrize(
    "imports",
    [
        "stylebert, transformers",
        "transformers, stylebert",
        "stylebert.modeling.tokenizer, transformers",
        "transformers",
    ],
)
def test_auto_classes_work_exactly_when_the_package_is_imported(pretrained, imports):
    finished = run_command(sys.executable, "-c", f"import sys, {imports}; {LOAD}", pretrained)
    if "stylebert" in imports:
        assert "StyleBertTokenizer" in finished.stdout and "StyleBertModel" in finished.stdout, finished.stderr
    else:
        assert finished.returncode and "stylebert" in finished.stderr


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("fill-mask", "StyleBertForMaskedLM"),
        ("text-classification", "StyleBertForSequenceClassification"),
        ("token-classification", "StyleBertForTokenClassification"),
        ("feature-extraction", "StyleBertModel"),
    ],
)
def test_pipelines_pass_on_the_pinyin_of_the_context(build, tokenizer, encoder, tmp_path, task, name):
    build(getattr(stylebert, name)).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    pipeline, seen = transformers.pipeline(task, tmp_path, device="cpu"), []
    pipeline.model.base_model.embeddings.channels["pinyin"].register_forward_pre_hook(
        lambda _, rows: seen.extend(rows[0].tolist())
    )
    assert len(pipeline(["银行[MASK]", "他去行走了[MASK]"], batch_size=2)) == 2
    assert {"hang2", "xing2"} <= {encoder.lexicon.readings[row] for row in seen}


def test_trainer_with_a_padding_collator_and_lora(build, tokenizer, tmp_path):
    options = peft.LoraConfig(task_type="SEQ_CLS", target_modules=["query", "value"])
    model = peft.get_peft_model(build(StyleBertForSequenceClassification), options)
    rows = [{**tokenizer(text), "label": index % 2} for index, text in enumerate(TEXTS)]
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=30, learning_rate=1e-2, use_cpu=True, save_strategy="no"
    )
    trainer = transformers.Trainer(model, arguments, transformers.DataCollatorWithPadding(tokenizer), rows)
    trainer.train()
    assert trainer.predict(rows).predictions.argmax(axis=1).tolist() == [0, 1, 0, 1]
    assert all(weight.any() for name, weight in model.named_parameters() if "lora_B" in name)


@pytest.mark.parametrize("knows_vocabulary", [True, False])
def test_the_masking_collator_leaks_no_features(build, tokenizer, knows_vocabulary):
    model = build(StyleBertForMaskedLM)
    model = model if knows_vocabulary else StyleBertForMaskedLM(model.config)
    collator = transformers.DataCollatorForLanguageModeling(
        tokenizer, mlm_probability=0.9, mask_replace_prob=0.5, random_replace_prob=0.5, seed=1
    )
    batch = collator([tokenizer(text) for text in TEXTS])
    replaced = (batch["labels"] >= 0) & (batch["labels"] != batch["input_ids"])
    blanked = {name: batch[name].masked_fill(replaced, 0) for name in ("pinyin_ids", "glyph_ids")}
    assert batch["glyph_ids"][replaced].any()
    assert torch.equal(model(**batch).logits, model(**dict(batch) | blanked).logits)


def test_resizing_the_vocabulary(bert_folder, tmp_path):
    tokenizer, model = (
        StyleBertTokenizer.from_pretrained(bert_folder),
        StyleBertForMaskedLM.from_pretrained(bert_folder),
    )
    tokenizer.add_tokens(["新冠"])
    model.resize_token_embeddings(len(tokenizer))
    model.save_pretrained(tmp_path)
    inputs = tokenizer("新冠好", return_tensors="pt")
    assert model(**inputs).logits.shape == (1, 4, len(tokenizer))
    assert_close(StyleBertForMaskedLM.from_pretrained(tmp_path)(**inputs).logits, model(**inputs).logits)


def test_attention_weights_equal_berts(bert_folder, tokenizer):
    inputs = tokenizer(TEXTS, padding=True, return_tensors="pt")
    bert = transformers.BertModel.from_pretrained(bert_folder, attn_implementation="eager")
    expected = bert(inputs["input_ids"], inputs["attention_mask"], output_attentions=True).attentions
    real = inputs["attention_mask"][:, None, :, None]
    got = StyleBertModel.from_pretrained(bert_folder)(**inputs, output_attentions=True).attentions
    assert_close([layer * real for layer in got], [layer * real for layer in expected])


def test_sentence_transformers_gives_our_vectors(pretrained):
    from sentence_transformers import SentenceTransformer

    encoded = SentenceTransformer(str(pretrained), device="cpu").encode(TEXTS[:3])
    assert_close(encoded, stylebert.embed(pretrained, TEXTS[:3], precision="fp32"), atol=1e-4, rtol=0)


def test_a_warm_start_prints_one_line(bert_folder, capfd):
    capfd.readouterr()
    StyleBertForSequenceClassification.from_pretrained(bert_folder)
    (line,) = capfd.readouterr().err.splitlines()
    assert line.endswith("new channels, silent until trained: pinyin, wubi, chaizi; starting at random: classifier.")

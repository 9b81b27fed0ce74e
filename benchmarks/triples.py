"""Finding triples, from raw text to the answer, against a bare pass of the encoder over batches that are ready.

python benchmarks/triples.py --model runs/duie --data dev.jsonl
"""

import argparse
from functools import partial
from itertools import islice

import torch
import transformers
from harness import BERT, compare

from stylebert import Predictor
from stylebert.settings.shared import DeviceSettings
from stylebert.tasks.reading import read_records
from stylebert.tasks.triples import Triples
from stylebert.training.runtime import Runtime

BATCH = 32


def bare(texts: list[str]):
    runtime, tokenizer = Runtime(DeviceSettings()), transformers.AutoTokenizer.from_pretrained(BERT)
    model = transformers.BertModel.from_pretrained(BERT, dtype=runtime.dtype).to(runtime.device).eval()
    options = {"padding": True, "truncation": True, "return_tensors": "pt"}
    batches = [tokenizer(texts[at : at + BATCH], **options).to(runtime.device) for at in range(0, len(texts), BATCH)]

    @torch.inference_mode()
    def work() -> int:
        return sum(len(model(**batch).last_hidden_state) for batch in batches)

    work()
    return work


def ours(model: str, texts: list[str]):
    (predictor := Predictor(model))(texts)
    return lambda: len(predictor(texts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True, help="fine-tuned from bert-base-chinese")
    parser.add_argument("--data", required=True)
    parser.add_argument("--sentences", type=int, default=256)
    options = parser.parse_args()
    records = islice(read_records(Triples(Triples.Settings()), options.data, labelled=False), options.sentences)
    texts = [record.texts[0] for record in records]
    contenders = {
        f"`BertModel`, batches of {BATCH}": partial(bare, texts),
        "StyleBERT": partial(ours, options.model, texts),
    }
    compare(f"Triples, {len(texts)} sentences", "sentences/s", contenders, 3, cpu=not torch.cuda.is_available())


if __name__ == "__main__":
    main()

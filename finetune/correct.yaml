# Your own settings for `finetune/run.sh correct`, one on each line, such as `epochs: 3`.
# Whatever is left out is fitted to the model and the data: see docs/correction.md.

# Gives bert-base-chinese a speller, counted on your corpus. Fine-tune the result with --typos 0.3.
init: google-bert/bert-base-chinese
speller: true
objective: none

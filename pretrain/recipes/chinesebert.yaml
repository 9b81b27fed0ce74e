# ChineseBERT's embedding: characters, pinyin and three font images. Name your own fonts with --fonts.
extends: paper.yaml
channels: [char, pinyin, font]
masking: wwm
pair_task: none
fonts:  # Debian's fonts-arphic-ukai, fonts-arphic-uming and fonts-noto-cjk
  - /usr/share/fonts/truetype/arphic/ukai.ttc
  - /usr/share/fonts/truetype/arphic/uming.ttc
  - /usr/share/fonts/opentype/noto/NotoSansCJK-Regular.ttc
